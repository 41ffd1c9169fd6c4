"""The forecast in words."""

from trainprof.profiler.analysis.schema import Forecast, Range, Report
from trainprof.profiler.units import count, percent

_LEAST_SHARE = 0.005
_EXPECTED = ("validation", "checkpoint")


def describe_forecast(report: Report) -> list[str]:
    forecast = report.forecast
    if forecast is None:
        return []
    iterations = count(forecast.epoch_iterations, "iteration")
    subject = f"An epoch of {iterations} takes" if forecast.has_epochs else f"{iterations} take"
    ranked = sorted(forecast.phases.items(), key=lambda each: -(each[1].share or 0))
    shares = [f"{percent(x.share)} {name}" for name, x in ranked if (x.share or 0) >= _LEAST_SHARE]
    lines = [
        f"{subject} about {_describe_range(forecast.epoch_seconds)}: {', '.join(shares)}.",
    ]
    if forecast.total_seconds is not None:
        total = f"about {_describe_range(forecast.total_seconds)}"
        if forecast.is_lower_bound:
            total = f"at least {rough_duration(forecast.total_seconds.low)}"
        lines.append(f"{_name_job(forecast)}: {total}.")
    if forecast.not_reached:
        opening = "Not seen" if report.rehearsal else "Not reached, so not counted"
        lines.append(f"{opening}: {'; '.join(forecast.not_reached)}.")
    elif unseen := [name for name in _EXPECTED if forecast.phases[name].seconds is None]:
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


def rough_duration(seconds: float) -> str:
    """As one would say it: `41 min`, `2 days 13 h`."""
    if seconds < 9.95:
        return f"{seconds:.2g} s" if seconds >= 0.001 else "0 s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    if seconds < 597:
        return f"{seconds / 60:.1f} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    if not hours:
        return f"{minutes} min"
    if hours < 10:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    days, hours = divmod(round(seconds / 3600), 24)
    if not days:
        return f"{hours} h"
    return f"{count(days, 'day')} {hours} h" if hours else count(days, "day")


def _describe_range(seconds: Range) -> str:
    low, high = rough_duration(seconds.low), rough_duration(seconds.high)
    return f"{rough_duration(seconds.value)} ({low} to {high})"


def _name_job(forecast: Forecast) -> str:
    total = forecast.total_iterations or 0
    epochs, excess = divmod(total, forecast.epoch_iterations)
    length = (
        count(epochs, "epoch") if forecast.has_epochs and not excess else count(total, "iteration")
    )
    return f"The whole job, {'at least ' * forecast.is_lower_bound}{length} and the setup"
