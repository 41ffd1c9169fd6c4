"""Matrix products and convolutions that a GPU runs in 32 bits."""

from collections.abc import Iterator

from ...traces import measure_precision
from ..common.case import Case
from ..common.trace_gains import find_device_trace, replay, share_of_run
from ..compute.autocast import use_16_bits
from ..fix import Allowance, Change, Fix
from ..prediction import is_worthwhile


def detect(case: Case) -> Iterator[Change]:
    """A card whose rates are not published gets no prediction."""
    traced = find_device_trace(case)
    precision = measure_precision(traced.work) if traced else None
    if precision is None:
        return
    share = share_of_run(case, precision.fp32_seconds + precision.tf32_seconds)
    if share < 0.2 or precision.half_seconds > precision.fp32_seconds + precision.tf32_seconds:
        return
    evidence = f"Their fp32 and TF32 kernels take {share:.0%} of the run."
    effect = replay(case, "mixed-precision")
    if effect and not is_worthwhile(case, effect):
        return  # Where the host sets the pace, the casts cost more than shorter kernels gain.
    setting = use_16_bits(case)
    fix = setting.snippet
    lacks_tf32 = precision.fp32_seconds > precision.tf32_seconds and case.has_bfloat16
    if lacks_tf32:
        fix += '\n# Or just TF32: torch.set_float32_matmul_precision("high")'
    yield Change(
        title="Matrix products and convolutions run in 32 bits",
        place=case.hottest_frame(case.samples("compute")),
        evidence=evidence,
        action="Run the forward pass in mixed precision.",
        snippet=fix,
        trade_off="The numbers change, so check that the model still converges.",
        allows=frozenset({Allowance.PRECISION}),
        params={"tf32": lacks_tf32, "dtype": "bfloat16" if case.has_bfloat16 else "float16"},
        effect=effect,
        stake=share,
        edit=setting.edit,
    )


FIX = Fix("mixed-precision", "mixed precision", "compute", detect, alters_numbers=True)
