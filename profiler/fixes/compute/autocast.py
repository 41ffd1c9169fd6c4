"""The forward pass in 16 bits."""

import math

from ...changes.origins import find_named, turn
from ...store.rates import read_rates
from ..common import frameworks
from ..common.case import Case
from ..common.loop import wrap_forward
from ..fix import Allowance, Change, Fix

# float16's small gradients would round to zero, so the loss is scaled.
FLOAT16 = """\
scaler = torch.amp.GradScaler("{device}")  # before the loop
with torch.autocast("{device}", torch.float16):
    loss = loss_fn(model(x), y)
scaler.scale(loss).backward()
scaler.step(optimizer)  # If you clip gradients, call scaler.unscale_(optimizer) before that.
scaler.update()"""


def experiment(case: Case) -> Change:
    trade_off = "The numbers change, so check that the model still converges."
    rates = None if case.is_on_device else read_rates(case.measured.process.stem.parent)
    peaks = rates.peak.flops_per_second if rates else {}
    is_slower = peaks.get("bf16", math.inf) < peaks.get("fp32", 0.0)
    return Change(
        title=f"autocast to {'bfloat16' if case.has_bfloat16 else 'float16'}",
        edit=use_16_bits(case).edit,
        trade_off=trade_off,
        allows=frozenset({Allowance.PRECISION}),
        skip_reason="this processor is slower in bfloat16" if is_slower else None,
    )


def use_16_bits(case: Case) -> frameworks.Setting:
    if not case.has_bfloat16:
        own = turn(case.project, r"(use_)?(amp|fp16)", True)
        plain = frameworks.Setting(FLOAT16.format(device=case.device_type), own)
        return frameworks.switch(case, "float16") or plain
    header = f'with torch.autocast("{case.device_type}", torch.bfloat16):'
    snippet = f"{header}\n    loss = loss_fn(model(x), y)"
    if setting := frameworks.switch(case, "bfloat16"):
        return setting
    own = turn(case.project, r"(use_)?(amp|bf16|autocast|mixed_precision)", True)
    if own and (
        kind := find_named(case.project, r"(amp|autocast)_dtype", lambda x: x == "float16")
    ):
        own += kind.set("bfloat16")
    return frameworks.Setting(snippet, own or wrap_forward(case, header))


FIX = Fix("autocast", "autocast", "compute", experiment=experiment, alters_numbers=True)
