"""Says where the verdict of `tune` or `try` may mislead.

Each check returns its warning's message, or None. Its docstring is its row in docs/warnings.md.
"""

from collections.abc import Callable

from ...analysis.schema import Report
from ...store.records import ReportWarning
from ...units import count, duration
from ..comparison.statistics import ENOUGH_RUNS
from .judge import TrialPair

# The first run's warnings that hold for the trials too.
INHERITED = ("no-loader",)
_COLD_READ_RATIO = 2.0  # far more than identical runs differ by
_NOTABLE_SHARE = 0.1  # of the loop's time


def list_inherited(profile: Report) -> list[ReportWarning]:
    return [each for each in profile.warnings if each.id in INHERITED]


def list_trial_warnings(duel: TrialPair, profile: Report) -> list[ReportWarning]:
    messages = {id: check(duel, profile) for id, check in CHECKS.items()}
    return [ReportWarning(id, message) for id, message in messages.items() if message]


def _few_runs(duel: TrialPair, profile: Report) -> str | None:
    """The speed-up rests on too few runs."""
    if duel.speed.runs >= ENOUGH_RUNS:
        return None
    return f"The speed-up rests on {count(duel.speed.runs, 'run')} a side. Give a larger --budget."


def _slower_start(duel: TrialPair, profile: Report) -> str | None:
    """The setup or the warm-up takes longer with the change."""
    speed = duel.speed
    if speed.later_seconds <= _NOTABLE_SHARE * speed.after_seconds:
        return None
    return (
        f"The setup and the warm-up take {duration(speed.later_seconds)} longer. The speed-up "
        "pays for that."
    )


def _page_cache(duel: TrialPair, profile: Report) -> str | None:
    """The trials read from the page cache, and the first run did not."""
    window, runs = profile.window, (*duel.before.runs, *duel.after.runs)
    cold = (window.phases["data"].seconds or 0) / window.iterations
    warm = max(each.phases["data"] / each.timing.iterations for each in runs)
    is_notable = cold - warm > _NOTABLE_SHARE * window.seconds / window.iterations
    if cold <= _COLD_READ_RATIO * warm or not is_notable:
        return None
    return (
        f"Loading took {duration(cold)} an iteration in the first run and {duration(warm)} at "
        "most after it: trials read the same files, from the page cache. If the data set does "
        "not fit in memory, faster loading gains more."
    )


CHECKS: dict[str, Callable[[TrialPair, Report], str | None]] = {
    "few-runs": _few_runs,
    "slower-start": _slower_start,
    "page-cache": _page_cache,
}
