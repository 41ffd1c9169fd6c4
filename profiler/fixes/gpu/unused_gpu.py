"""A model on the CPU of a machine that has a GPU."""

from collections.abc import Iterator

from ...changes.edits import NO_EDIT
from ..common import frameworks
from ..common.case import Case
from ..fix import Allowance, Change, Fix


def detect(case: Case) -> Iterator[Change]:
    environment = case.report.environment
    if not environment.machine.gpus or environment.devices != ["cpu"]:
        return
    setting = frameworks.switch(case, "gpu")
    fix = 'model.to("cuda")\nx, y = x.to("cuda"), y.to("cuda")  # each batch'
    fix, edit = (setting.snippet, setting.edit) if setting else (fix, NO_EDIT)
    if (environment.torch or "").endswith("+cpu"):
        edit = NO_EDIT
        fix = f"# This torch is a CPU-only build: install a CUDA build first.\n{fix}"
    yield Change(
        title="The model is on the CPU, though there is a GPU",
        place=case.hottest_frame(case.samples("compute")),
        evidence=f"The machine has {environment.machine.gpus[0]}, and compute on the CPU takes "
        f"{case.share('compute'):.0%} of the run.",
        action="Move the model and its batches to the GPU.",
        snippet=fix,
        trade_off="A very small model can be slower there, and results differ in the last digits.",
        allows=frozenset({Allowance.PRECISION}),
        stake=case.share("compute"),
        edit=edit,
    )


FIX = Fix("unused-gpu", "the GPU", "compute", detect, alters_numbers=True)
