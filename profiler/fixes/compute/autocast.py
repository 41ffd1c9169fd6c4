"""The forward pass may be faster in 16 bits."""

import math

from ...changes.origins import equal_to, find_named, flip_switch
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
TRADE_OFF = "The numbers change, so check that the model still converges."


def experiment(case: Case) -> Change:
    rates = None if case.is_on_device else read_rates(case.measured.process.stem.parent)
    peaks = rates.peak.flops_per_second if rates else {}
    is_slower = peaks.get("bf16", math.inf) < peaks.get("fp32", 0.0)
    return Change(
        title=f"autocast to {'bfloat16' if case.has_bfloat16 else 'float16'}",
        edit=use_16_bits(case).edit,
        trade_off=TRADE_OFF,
        allows=frozenset({Allowance.PRECISION}),
        skip_reason="this processor is slower in bfloat16" if is_slower else None,
    )


def use_16_bits(case: Case) -> frameworks.Suggestion:
    if not case.has_bfloat16:
        own = flip_switch(case.project, r"(use_)?(amp|fp16)", True)
        plain = frameworks.Suggestion(FLOAT16.format(device=case.device_type), own)
        return frameworks.turn_on(case, "float16") or plain
    header = f'with torch.autocast("{case.device_type}", torch.bfloat16):'
    snippet = f"{header}\n    loss = loss_fn(model(x), y)"
    if suggestion := frameworks.turn_on(case, "bfloat16"):
        return suggestion
    own = flip_switch(case.project, r"(use_)?(amp|bf16|autocast|mixed_precision)", True)
    kind = find_named(case.project, r"(amp|autocast)_dtype", equal_to("float16"))
    if own and kind:
        own += kind.set("bfloat16")
    return frameworks.Suggestion(snippet, own or wrap_forward(case, header))


FIX = Fix("autocast", "autocast", "compute", experiment=experiment, alters_numbers=True)
