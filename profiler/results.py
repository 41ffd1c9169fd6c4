"""From a run folder to its analysed run, and to the files that are written beside its records."""

import os
from pathlib import Path

from .advice import advise
from .analysis.assemble import Analysis, analyse
from .analysis.report import Report
from .errors import ProfilerError
from .store import folder as layout
from .store.records import CAPTURED
from .store.run import open_run


def load_report(folder: str | os.PathLike[str]) -> Report:
    """The report of a run folder, with the fields of `trainprof report --json`."""
    return analyse_folder(Path(folder)).report


def analyse_folder(folder: Path) -> Analysis:
    """The analysis of the folder's latest run."""
    return advise(analyse(open_run(folder).repeats[-1]))


def write_reports(folder: Path, analysis: Analysis) -> None:
    from trainprof.reports import chrome_trace, html, speedscope

    try:
        layout.write_whole(folder / layout.SPEEDSCOPE, speedscope.render(analysis))
        layout.write_whole(folder / layout.REPORT, html.render(analysis).encode())
        if analysis.subject.traced is not None and analysis.report.origin == CAPTURED:
            layout.write_whole(folder / layout.TRACE, chrome_trace.render(analysis.subject.traced))
    except OSError as error:
        raise ProfilerError(
            f"Cannot write the reports in {folder}: {error.strerror}. Mend that or copy the "
            "folder, then use `trainprof report` on it."
        ) from error


def are_reports_current(folder: Path) -> bool:
    reports = [folder / layout.REPORT, folder / layout.SPEEDSCOPE]
    if not all(path.exists() for path in reports):
        return False
    records = (folder / layout.LAUNCHES).glob("*/[!.]*")
    newest = max((path.stat().st_mtime for path in records if path.exists()), default=0)
    return newest <= min(path.stat().st_mtime for path in reports)
