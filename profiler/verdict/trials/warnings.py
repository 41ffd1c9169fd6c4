"""Says where the verdict on a change may mislead."""

from ...analysis.schema import Report
from ...store.records import ReportWarning
from ...units import count, duration
from ..comparison.statistics import ENOUGH_RUNS
from .judge import Duel

# The profile's warnings that hold for the trials too.
_INHERITED = ("no-loader",)
_COLD_READS = 2.0
_NOTABLE_SHARE = 0.1


def list_inherited(profile: Report) -> list[ReportWarning]:
    return [each for each in profile.warnings if each.id in _INHERITED]


def doubt_result(duel: Duel, profile: Report) -> list[ReportWarning]:
    speed, warnings = duel.speed, []
    if speed.runs < ENOUGH_RUNS:
        message = (
            f"The speed-up rests on {count(speed.runs, 'run')} a side. Give a larger --budget."
        )
        warnings.append(ReportWarning("few-runs", message))
    if speed.later_seconds > _NOTABLE_SHARE * speed.after_seconds:
        message = (
            f"The setup and the warm-up take {duration(speed.later_seconds)} longer. The speed-up "
            "pays for that."
        )
        warnings.append(ReportWarning("slower-start", message))
    window, runs = profile.window, (*duel.before.runs, *duel.after.runs)
    cold = (window.phases["data"].seconds or 0) / window.iterations
    warm = max(each.phases["data"] / each.timing.iterations for each in runs)
    if (
        cold > _COLD_READS * warm
        and cold - warm > _NOTABLE_SHARE * window.seconds / window.iterations
    ):
        message = (
            f"Loading took {duration(cold)} an iteration in the first run and {duration(warm)} at "
            "most after it: trials read the same files, from the page cache. If the data set does "
            "not fit in memory, faster loading gains more."
        )
        warnings.append(ReportWarning("page-cache", message))
    return warnings
