"""From two run folders to their comparison, and to the files that show it."""

from pathlib import Path

from ..advice import advise
from ..analysis.assemble import Analysis, NoTrainingError, analyse
from ..errors import ProfilerError
from ..store.folder import write_whole
from ..store.run import open_run
from .assemble import Compared, assemble


def compare_folders(before: Path, after: Path) -> Compared:
    return assemble(analyse_repeats(before), analyse_repeats(after), (str(before), str(after)))


def analyse_repeats(folder: Path) -> list[Analysis]:
    analyses = []
    for repeat in open_run(folder).repeats:
        try:
            analyses.append(advise(analyse(repeat)))
        except NoTrainingError:
            continue  # One mistyped command must not spoil the runs that it was appended to.
    return analyses


def write_html(path: Path, compared: Compared) -> None:
    from trainprof.reports.html import render_comparison

    _write(path, render_comparison(compared.comparison, compared.before, compared.after))


def write_markdown(path: Path, compared: Compared) -> None:
    from trainprof.reports.markdown import render_comparison

    _write(path, render_comparison(compared.comparison))


def _write(path: Path, text: str) -> None:
    data = text.encode(errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(data)  # Such as /dev/stdout, which must not be replaced by a file.
        else:
            write_whole(path, data)
    except OSError as error:
        raise ProfilerError(f"Cannot write {path}: {error.strerror}. Name another file.") from error
