"""Matrix products and convolutions that a GPU runs in 32 bits."""

from collections.abc import Iterator

from .. import units
from ..traces import measure_precision
from .autocast import use_16_bits
from .common.case import Case
from .device import find_device_trace, replay, share_of_run
from .fix import Allowance, Change, Fix
from .prediction import is_worthwhile

_LEAST_LATER_GAIN = 1.1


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
    effect, stake = replay(case, "mixed-precision"), share
    if effect and not is_worthwhile(case, effect):
        # Where the host sets the pace, shorter kernels gain nothing, and their casts cost it time.
        graphs, both = replay(case, "graph-model"), replay(case, "graph-model", "mixed-precision")
        later = both.gain.value / graphs.gain.value if graphs and both else 1.0
        if later < _LEAST_LATER_GAIN:
            return
        evidence += (
            " The host sets the pace, so 16 bits gain nothing yet. After CUDA graphs they would "
            f"make a step a further {units.factor(later)}x as fast."
        )
        effect, stake = None, 0.0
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
        stake=stake,
        edit=setting.edit,
    )


FIX = Fix("mixed-precision", "mixed precision", "compute", detect, alters_numbers=True)
