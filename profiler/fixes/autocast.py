"""The forward pass in bfloat16."""

import math

from ..changes.origins import find_named, turn
from ..store.rates import read_rates
from . import frameworks
from .common.case import Case
from .common.loop import wrap_forward
from .fix import Allowance, Change, Fix


def experiment(case: Case) -> Change:
    trade_off = "The numbers change, so check that the model still converges."
    rates = None if case.is_on_device else read_rates(case.measured.process.stem.parent)
    peaks = rates.peak.flops_per_second if rates else {}
    is_slower = peaks.get("bf16", math.inf) < peaks.get("fp32", 0.0)
    return Change(
        title="autocast to bfloat16",
        edit=use_bfloat16(case).edit,
        trade_off=trade_off,
        allows=frozenset({Allowance.PRECISION}),
        skip_reason="this processor is slower in bfloat16" if is_slower else None,
    )


def use_bfloat16(case: Case) -> frameworks.Setting:
    header = f'with torch.autocast("{"cuda" if case.is_on_device else "cpu"}", torch.bfloat16):'
    snippet = f"{header}\n    loss = loss_fn(model(x), y)"
    if setting := frameworks.switch(case, "bfloat16"):
        return setting
    own = turn(case.project, r"(use_)?(amp|bf16|autocast|mixed_precision)", True)
    if own and (
        kind := find_named(case.project, r"(amp|autocast)_dtype", lambda x: x == "float16")
    ):
        own += kind.set("bfloat16")
    return frameworks.Setting(snippet, own or wrap_forward(case, header))


FIX = Fix("autocast", "autocast to bfloat16", "compute", experiment=experiment, alters_numbers=True)
