"""Says whether a change helped, and why."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..analysis.assemble import Analysis
from .assemble import assemble
from .folders import compare_folders, write_html, write_markdown
from .records import Comparison

__all__ = ["Comparison", "compare", "compare_runs"]


def compare(
    before: str | os.PathLike[str],
    after: str | os.PathLike[str],
    *,
    html: str | os.PathLike[str] | None = None,
    markdown: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Compare two run folders, with the fields of `trainprof compare --json`.

    `html` and `markdown` name files to write the comparison to.
    """
    compared = compare_folders(Path(before), Path(after))
    if html is not None:
        write_html(Path(html), compared)
    if markdown is not None:
        write_markdown(Path(markdown), compared)
    return compared.comparison


def compare_runs(before: Sequence[Analysis], after: Sequence[Analysis]) -> Comparison:
    return assemble(before, after, ("before", "after")).comparison
