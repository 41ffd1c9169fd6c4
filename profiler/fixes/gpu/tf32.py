"""Matrix products may be faster in TF32, on an NVIDIA GPU from Ampere on."""

from ...changes.origins import flip_switch
from ..common.case import Case
from ..common.loop import insert_before_training
from ..fix import Allowance, Change, Fix


def experiment(case: Case) -> Change:
    return Change(
        title="TF32 matrix products",
        edit=flip_switch(case.project, r"(use_|allow_)?tf32", True)
        or insert_before_training(case, 'torch.set_float32_matmul_precision("high")'),
        trade_off="Products keep 10 bits of precision, not 23.",
        allows=frozenset({Allowance.PRECISION}),
        skip_reason=None if case.is_on_cuda else "TF32 needs a CUDA device.",
    )


FIX = Fix("tf32", "TF32 matrix products", "compute", experiment=experiment, alters_numbers=True)
