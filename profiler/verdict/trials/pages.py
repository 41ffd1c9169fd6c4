"""Writes what `try` and `tune` leave: the profile's report, the before/after page, the result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...analysis.assemble import Analysis
from ...errors import ProfilerError
from ...inside.hiding.messages import describe_error
from ...store.folder import encode_json, write_atomically
from ...store.records import ReportWarning
from ..comparison.comparison_result import Comparison
from .judge import TrialPair
from .runner import PROFILE, TrialSetup

COMPARISON = "comparison.html"


@dataclass(frozen=True)
class Pages:
    """The functions that render. They are passed in, since this layer may not import them."""

    write_reports: Callable[[Path, Analysis], None]
    compare: Callable[[Path, Path, Path], Comparison]  # before, after, and the page to write


def write_result(path: Path, result: msgspec.Struct) -> None:
    write_atomically(path, msgspec.json.format(encode_json(result)))


def write_pages(
    job: TrialSetup,
    profile: Analysis,
    duel: TrialPair | None,
    pages: Pages,
    warnings: list[ReportWarning],
) -> Comparison | None:
    """A fault is added to `warnings`, since the measurements took too long to lose."""
    try:
        pages.write_reports(job.folder / PROFILE, profile)
        if duel is not None:
            before = duel.before.folder.rename(job.folder / "before")
            after = duel.after.folder.rename(job.folder / "after")
            return pages.compare(before, after, job.folder / COMPARISON)
    except (Exception, KeyboardInterrupt) as error:
        is_plain = isinstance(error, ProfilerError | KeyboardInterrupt)
        cause = error if is_plain or job.keep_text else describe_error(error)
        warnings.append(
            ReportWarning("no-report", f"The reports are not complete. {cause}".strip())
        )
    return None
