"""The model is on the CPU, though the machine has a GPU."""

from collections.abc import Iterator

from ..common import frameworks
from ..common.case import Case
from ..common.frameworks import Suggestion
from ..fix import Allowance, Change, Fix


def detect(case: Case) -> Iterator[Change]:
    environment = case.report.environment
    if not environment.machine.gpus or environment.devices != ["cpu"]:
        return
    plain = Suggestion('model.to("cuda")\nx, y = x.to("cuda"), y.to("cuda")  # each batch')
    suggestion = frameworks.turn_on(case, "gpu") or plain
    if (environment.torch or "").endswith("+cpu"):
        note = "# This torch is a CPU-only build: install a CUDA build first."
        suggestion = Suggestion(f"{note}\n{suggestion.snippet}")
    yield Change(
        title="The model is on the CPU, though there is a GPU",
        place=case.hottest_compute_line,
        evidence=f"The machine has {environment.machine.gpus[0]}, and compute on the CPU takes "
        f"{case.share('compute'):.0%} of the run.",
        action="Move the model and its batches to the GPU.",
        snippet=suggestion.snippet,
        trade_off="A very small model can be slower there, and results differ in the last digits.",
        allows=frozenset({Allowance.PRECISION}),
        affected_share=case.share("compute"),
        edit=suggestion.edit,
    )


FIX = Fix("unused-gpu", "the GPU", "compute", detect, alters_numbers=True)
