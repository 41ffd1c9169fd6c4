"""The forecast in words."""

from trainprof.profiler.analysis.schema import Forecast, Range, Report
from trainprof.profiler.units import count

from .phrases import LEAST_SHOWN_SHARE, describe_shares, rough_duration

_USUAL_PHASES = ("validation", "checkpoint")


def describe_forecast(report: Report) -> list[str]:
    forecast = report.forecast
    if forecast is None:
        return []
    iterations = count(forecast.epoch_iterations, "iteration")
    subject = f"An epoch of {iterations} takes" if forecast.has_epochs else f"{iterations} take"
    seconds = {name: phase.seconds for name, phase in forecast.phases.items()}
    shares = describe_shares(seconds, LEAST_SHOWN_SHARE)
    lines = [
        f"{subject} about {_describe_range(forecast.epoch_seconds)}: {shares}.",
    ]
    if forecast.total_seconds is not None:
        total = f"about {_describe_range(forecast.total_seconds)}"
        if forecast.is_lower_bound:
            total = f"at least {rough_duration(forecast.total_seconds.low)}"
        lines.append(f"{_name_job(forecast)}: {total}.")
    if forecast.not_reached:
        opening = "Not seen" if report.rehearsal else "Not reached, so not counted"
        lines.append(f"{opening}: {'; '.join(forecast.not_reached)}.")
    elif unseen := [name for name in _USUAL_PHASES if forecast.phases[name].seconds is None]:
        lines.append(f"No {' or '.join(unseen)} was seen, so none is counted.")
    return lines


def describe_failure(report: Report) -> list[str]:
    failure = report.rehearsal and report.rehearsal.failure
    if not failure:
        return []
    parts = [f"in epoch {failure.epoch:,}"] if failure.epoch else []
    parts.append(f"after about {rough_duration(failure.after_seconds)}")
    parts += [f"at {failure.where}"] if failure.where else []
    return [f"Your job will fail {', '.join(parts)}: {failure.message}"]


def _describe_range(seconds: Range) -> str:
    low, high = rough_duration(seconds.low), rough_duration(seconds.high)
    return f"{rough_duration(seconds.value)} ({low} to {high})"


def _name_job(forecast: Forecast) -> str:
    total = forecast.total_iterations or 0
    epochs, excess = divmod(total, forecast.epoch_iterations)
    length = (
        count(epochs, "epoch") if forecast.has_epochs and not excess else count(total, "iteration")
    )
    if forecast.is_lower_bound:
        length = f"at least {length}"
    return f"The whole job, {length} and the setup"
