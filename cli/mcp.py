"""`trainprof mcp`"""

import click

from trainprof.profiler.errors import ProfilerError


@click.command("mcp")
def command() -> None:
    """Serve preview, brief and try by MCP, on stdin and stdout."""
    try:
        from .mcp_server import server
    except ImportError as error:
        raise ProfilerError(
            "The MCP server needs the mcp package, on Python 3.11 or later. "
            "In trainprof's clone, run: pip install '.[mcp]'"
        ) from error
    server.run("stdio")
