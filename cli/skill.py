"""`trainprof skill`"""

import hashlib
from pathlib import Path

import click

from trainprof.profiler.errors import ProfilerError

_NAME, _FILE = "trainprof", "SKILL.md"
_STAMP = b"\n<!-- Written by `trainprof skill`: "


@click.command("skill")
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
def command(folder: Path) -> None:
    """Install the Agent Skill in DIR.

    DIR is the agent's folder of skills, such as .claude/skills or .agents/skills.
    """
    path = (folder if folder.absolute().name == _NAME else folder / _NAME) / _FILE
    skill = _stamp(Path(__file__).with_name(_FILE).read_bytes())
    try:
        if path.exists() and not _is_unedited(path.read_bytes()):
            raise ProfilerError(
                f"{path} was edited, or is not trainprof's. Move it away, or name another folder."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(skill)
    except OSError as error:
        raise ProfilerError(
            f"Cannot write {path}: {error.strerror}. Name another folder."
        ) from error
    click.echo(path)


def _stamp(text: bytes) -> bytes:
    """The hash lets a later version tell its own file from one that the user has edited."""
    return text + _STAMP + hashlib.sha256(text).hexdigest()[:12].encode() + b" -->\n"


def _is_unedited(data: bytes) -> bool:
    return data == _stamp(data.rpartition(_STAMP)[0])
