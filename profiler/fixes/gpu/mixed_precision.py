"""The GPU runs matrix products and convolutions in 32 bits."""

from collections.abc import Iterator

from ...traces import measure_precision
from ..common.case import Case
from ..common.device_trace import find_device_trace, replay, share_of_run
from ..compute.autocast import TRADE_OFF, use_16_bits
from ..fix import Allowance, Change, Fix
from ..prediction import is_worthwhile

_LEAST_SHARE = 0.2  # of the run, in such kernels


def detect(case: Case) -> Iterator[Change]:
    """A card whose rates are not published gets no prediction."""
    traced = find_device_trace(case)
    precision = measure_precision(traced.work) if traced else None
    if precision is None:
        return
    seconds = precision.fp32_seconds + precision.tf32_seconds
    share = share_of_run(case, seconds)
    if share < _LEAST_SHARE or precision.half_seconds > seconds:
        return
    effect = replay(case, "mixed-precision")
    if effect and not is_worthwhile(case, effect):
        return  # Where the host sets the pace, the casts cost more than shorter kernels gain.
    suggestion = use_16_bits(case)
    snippet = suggestion.snippet
    lacks_tf32 = precision.fp32_seconds > precision.tf32_seconds and case.has_bfloat16
    if lacks_tf32:
        snippet += '\n# Or just TF32: torch.set_float32_matmul_precision("high")'
    yield Change(
        title="Matrix products and convolutions run in 32 bits",
        place=case.hottest_compute_line,
        evidence=f"Their fp32 and TF32 kernels take {share:.0%} of the run.",
        action="Run the forward pass in mixed precision.",
        snippet=snippet,
        trade_off=TRADE_OFF,
        allows=frozenset({Allowance.PRECISION}),
        params={"tf32": lacks_tf32, "dtype": "bfloat16" if case.has_bfloat16 else "float16"},
        effect=effect,
        affected_share=share,
        edit=suggestion.edit,
    )


FIX = Fix("mixed-precision", "mixed precision", "compute", detect, alters_numbers=True)
