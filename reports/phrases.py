"""Short pieces of text that several reports share: figures, shares and names."""

from collections.abc import Mapping

from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.units import count, factor, percent

LEAST_SHOWN_SHARE = 0.005  # Less would be written as <1%.
LEAST_SHOWN_MS = 0.005  # Less would be written as <0.01.

_LEAST_MAIN_SHARE = 0.05
_MOST_PATH_CHARACTERS = 28
_OPERATOR_NAMES = {
    "record_param_comms": "a collective between ranks",
    "torch::autograd::AccumulateGrad": "storing a gradient",
    "torch::distributed::reducer::mul_out": "scaling a gradient for DDP",
    "torch.distributed.ddp.reducer::copy_bucket_to_grad": "copying a gradient from DDP's bucket",
    "aten::_local_scalar_dense": "reading a tensor's value",
}


def describe_shares(seconds: Mapping[str, float | None], least: float = _LEAST_MAIN_SHARE) -> str:
    """As in `50% data, 30% compute`: the largest first, and none below the share `least`."""
    timed = {name: each for name, each in seconds.items() if each}
    total = sum(timed.values())
    shares = ((name, timed[name] / total) for name in sorted(timed, key=lambda x: -timed[x]))
    return ", ".join(f"{percent(share)} {name}" for name, share in shares if share >= least)


def describe_ratio(ratio: Ratio) -> str:
    return f"{factor(ratio.value)}x ({describe_bounds(ratio)})"


def describe_bounds(ratio: Ratio) -> str:
    return f"{factor(ratio.low)} to {factor(ratio.high)}"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_flops(value: float | None) -> str:
    if value is None:
        return ""
    for power, prefix in ((15, "P"), (12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if value >= 10**power:
            return f"{format_number(value / 10**power)} {prefix}FLOP"
    return format_number(value)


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


def name_operator(name: str) -> str:
    """Put torch's internal names in words."""
    name = name.removeprefix("autograd::engine::evaluate_function: ")
    return _OPERATOR_NAMES.get(name, name)


def shorten_path(where: str) -> str:
    """Of a long path, keep only the file's name."""
    return (
        where
        if len(where) <= _MOST_PATH_CHARACTERS
        else where.replace("\\", "/").rpartition("/")[2]
    )
