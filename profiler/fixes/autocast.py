"""The forward pass in bfloat16."""

import math

from ..inside.tweaks import names as tweak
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
        tweaks={tweak.AUTOCAST: True},
        trade_off=trade_off,
        allows=frozenset({Allowance.PRECISION}),
        skip_reason="this processor is slower in bfloat16" if is_slower else None,
    )


def use_bfloat16(case: Case) -> frameworks.Setting:
    header = f'with torch.autocast("{"cuda" if case.is_on_device else "cpu"}", torch.bfloat16):'
    snippet = f"{header}\n    loss = loss_fn(model(x), y)"
    return frameworks.switch(case, "bfloat16") or frameworks.Setting(
        snippet, wrap_forward(case, header)
    )


FIX = Fix("autocast", "autocast to bfloat16", "compute", experiment=experiment, alters_numbers=True)
