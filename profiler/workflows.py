"""Joins the steps: from run folders to their analysis or comparison, and to the report files."""

import os
import shlex
from pathlib import Path

from .analysis.assemble import Analysis, NoTrainingError, analyse
from .analysis.schema import Report
from .changes.patches import apply_to_command, write_diff
from .errors import ProfilerError
from .fixes.plan import advise, review_run
from .store import folder as layout
from .store.records import CAPTURED
from .store.run import open_run
from .verdict.comparison.assemble import ComparedRuns, assemble
from .verdict.comparison.comparison_result import Comparison
from .verdict.trials.pages import Pages


def load_report(folder: str | os.PathLike[str]) -> Report:
    """The report of a run folder, with the fields of `trainprof report --json`."""
    return analyse_folder(Path(folder)).report


def analyse_folder(folder: Path) -> Analysis:
    """The analysis of the folder's latest run."""
    return advise(analyse(open_run(folder).repeats[-1]))


def make_patch(folder: Path) -> tuple[str, list[str]]:
    """The plan's edits that need no proof, and what else the user has to do or know."""
    review = review_run(analyse(open_run(folder).repeats[-1]))
    (edit, clashes), project = review.make_safe_edit(), review.case.project
    patch = write_diff(edit, project.directory, hides_text=False)
    if edit.splices and patch is None:
        changed = sorted({each.file.path for each in edit.splices if not each.file.is_real})
        raise ProfilerError(
            f"{changed[0]} is not here as it was when the run was made, so no patch can be made "
            "for it. Profile it again, or follow the findings by hand."
        )
    notices = [f"Apply the patch in {project.directory}, with git apply -p0."] if patch else []
    if (command := apply_to_command(edit, project.command)) != project.command:
        notices.append(f"Then run: {shlex.join(project.launched.show(command))}")
    withheld: dict[str, list[str]] = {}
    for finding in (each.finding for each in review.found):
        if finding.tune:
            line = f"Needs proof: {finding.title}. {finding.action} ({finding.id})"
            withheld.setdefault(shlex.join(finding.tune), []).append(line)
    if not edit:
        notices = ["No edit is safe without a proof." if withheld else "There is no edit to make."]
    notices += [each.message for each in clashes]
    for proof, lines in withheld.items():
        pronoun = "them" if len(lines) > 1 else "it"
        notices += [*lines, f"Prove {pronoun}, and get the patch: {proof}"]
    left = [each.finding for each in review.planned if not each.change.edit]
    return patch or "", notices + [f"Left to you: {each.action} ({each.id})" for each in left]


def write_reports(folder: Path, analysis: Analysis) -> None:
    from trainprof.reports import chrome_trace, speedscope
    from trainprof.reports.pages import html

    try:
        layout.write_atomically(folder / layout.SPEEDSCOPE, speedscope.render(analysis))
        layout.write_atomically(folder / layout.REPORT, html.render(analysis).encode())
        if analysis.measured.traced is not None and analysis.report.origin == CAPTURED:
            layout.write_atomically(
                folder / layout.TRACE, chrome_trace.render(analysis.measured.traced)
            )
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


def compare_folders(before: Path, after: Path) -> ComparedRuns:
    return assemble(_analyse_repeats(before), _analyse_repeats(after), (str(before), str(after)))


def _analyse_repeats(folder: Path) -> list[Analysis]:
    analyses = []
    for repeat in open_run(folder).repeats:
        try:
            analyses.append(advise(analyse(repeat)))
        except NoTrainingError:
            continue  # One mistyped command must not spoil the runs that it was appended to.
    return analyses


def write_html(path: Path, compared: ComparedRuns) -> None:
    from trainprof.reports.pages.html import render_comparison

    _write(path, render_comparison(compared))


def write_markdown(path: Path, compared: ComparedRuns) -> None:
    from trainprof.reports.markdown import render_comparison

    _write(path, render_comparison(compared.comparison))


def _write(path: Path, text: str) -> None:
    data = text.encode(errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(data)  # Such as /dev/stdout, which must not be replaced by a file.
        else:
            layout.write_atomically(path, data)
    except OSError as error:
        raise ProfilerError(f"Cannot write {path}: {error.strerror}. Name another file.") from error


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


PAGES = Pages(write_reports, lambda before, after, page: compare(before, after, html=page))
