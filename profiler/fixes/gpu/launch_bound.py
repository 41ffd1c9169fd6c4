"""Kernels are so short that the GPU finishes them faster than the host launches them."""

from collections.abc import Iterator

from ... import units
from ...traces import measure_launches
from ..common.case import Case
from ..common.device_trace import device_busy_share, find_device_trace, idle_in_compute, replay
from ..common.loop import insert_before_training
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_SHORT_KERNEL_SECONDS = 30e-6  # about what it costs the host to launch one
_FURTHER_GAIN = 1.2  # for which the harder capture of the whole step is worth naming
_LEAST_IDLE_SHARE = 0.3  # of the run


def detect(case: Case) -> Iterator[Change]:
    traced = find_device_trace(case)
    launches = measure_launches(traced.work) if traced else None
    if launches is None or launches.median_kernel_seconds is None:
        return
    share = idle_in_compute(case)
    if share < _LEAST_IDLE_SHARE or launches.median_kernel_seconds > _SHORT_KERNEL_SECONDS:
        return
    effect, whole = replay(case, "graph-model"), replay(case, "graph-step")
    further = ""
    if whole and whole.gain.value >= _FURTHER_GAIN * (effect.gain.value if effect else 1):
        further = (
            " Captured whole with `torch.cuda.graph`, optimizer included, a step would be "
            f"{units.factor(whole.gain.value)}x as fast."
        )
    if effect and not is_worthwhile(case, effect):
        if not further:
            return
        effect = None
    yield Change(
        title="The GPU finishes kernels faster than the host launches them",
        place=case.hottest_compute_line,
        evidence=f"Half of the {launches.kernels} kernels traced take under "
        f"{int(launches.median_kernel_seconds * 1e6) + 1} µs. The GPU works for "
        f"{device_busy_share(case):.0%} of the run, and idles within compute for "
        f"{share:.0%}.{further}",
        action="Launch fewer, larger kernels: compile the model, or use a larger batch.",
        snippet='model = torch.compile(model, mode="reduce-overhead")\n'
        "optimizer = torch.optim.AdamW(model.parameters(), fused=True)  # or your own, fused",
        trade_off="Compiling takes time at the start, and CUDA graphs need fixed shapes.",
        edit=insert_before_training(case, '{model}.compile(mode="reduce-overhead")'),
        effect=effect,
        affected_share=share,
    )


FIX = Fix("launch-bound", "CUDA graphs", "compute", detect, alters_numbers=True)
