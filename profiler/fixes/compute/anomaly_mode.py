"""A debugging mode was left on: anomaly detection, or blocking CUDA launches."""

import ast
from collections.abc import Iterator

import numpy as np

from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, import_module, remove, replace, require_all
from ...changes.project import frame_of
from ...changes.tree import SourceFile, find_argument, last_name
from ..common import frameworks
from ..common.case import Case
from ..common.effects import BACKWARD, Effect, Estimate, chain, keep_share, save_seconds, sum_by_key
from ..fix import Change, Fix, is_compute

_NAN_CHECKS = ("aten::isnan", "aten::any", "aten::_is_any_true", "aten::item", "aten::is_nonzero")
_LEAST_SAMPLES = 20
# Asking for a traceback, storing it and freeing it are done in C++, and show in no stack. That
# may cost as much again as formatting it.
_UNSEEN_FACTOR = 2

_BLOCKING = "CUDA_LAUNCH_BLOCKING"


def detect(case: Case) -> Iterator[Change]:
    if case.fact("anomaly_mode", bool):
        yield _detect_anomaly_detection(case)
    if case.report.environment.variables.get(_BLOCKING) == "1" and case.is_on_device:
        yield _detect_blocking_launches(case)


def _detect_anomaly_detection(case: Case) -> Change:
    effect, share = _predict_without_checks(case)
    evidence = "Every operator stores a Python traceback, and every gradient is searched for NaN."
    if effect is not None:
        evidence += f" That takes {share:.0%} of the run."
    recorded = [each.frame for each in case.calls_of("detect_anomaly")]
    made = filter(None, (case.project.call_in((x,), r"\w*detect_anomaly") for x in recorded))
    calls = [(file, call) for file, call in made if "False" not in map(ast.unparse, call.args[:1])]
    suggestion = None if calls else frameworks.turn_on(case, "no anomaly detection")
    places = [*(frame_of(*found) for found in calls), *recorded[:1]]
    return Change(
        title="Anomaly detection is on",
        place=next(iter(places), None) or case.hottest_compute_line,
        evidence=evidence,
        action="Turn it off until you are hunting a NaN.",
        snippet=suggestion.snippet
        if suggestion
        else "torch.autograd.set_detect_anomaly(False)  # and drop any `with detect_anomaly():`",
        trade_off="A NaN gradient no longer stops the run at the operator that made it.",
        effect=effect,
        affected_share=case.share("compute"),
        explains=is_compute,
        edit=suggestion.edit if suggestion else require_all(*(_turn_off(*x) for x in calls)),
    )


def _turn_off(file: SourceFile, call: ast.Call) -> Edit:
    if last_name(call.func) == "set_detect_anomaly":
        # The user's flag may switch other things too, so only the argument is replaced.
        mode = find_argument(call, "mode", 0)
        return replace(file, mode, "False") if mode else NO_EDIT
    owner = file.text(call.func).rpartition(".")[0]
    needed = NO_EDIT if owner else import_module(file, "torch")
    return needed + replace(file, call, f"{owner or 'torch.autograd'}.set_detect_anomaly(False)")


def _detect_blocking_launches(case: Case) -> Change:
    settings = [x for x in case.project.find(ast.Assign) if last_name(x[1].targets[0]) == _BLOCKING]
    return Change(
        key="launch-blocking",
        title=f"{_BLOCKING} is set",
        place=frame_of(*settings[0]) if settings else None,
        evidence="The host waits for every kernel before it prepares the next.",
        action="Unset it until you are hunting a CUDA error.",
        snippet=f"unset {_BLOCKING}",
        trade_off="A CUDA error may be raised some lines after its cause.",
        affected_share=case.share("compute"),
        edit=require_all(*(remove(*x) for x in settings)) or Edit(variables=((_BLOCKING, None),)),
    )


def _predict_without_checks(case: Case) -> tuple[Effect | None, float]:
    """Tracebacks show in the samples, and the searches for NaN in the trace."""
    sampled = case.measured.sampled
    if sampled.count < _LEAST_SAMPLES:
        return None, 0.0
    formatting = [x for x in sampled.loop if any(at[0].endswith("traceback.py") for at in x.stack)]
    spent = sum_by_key((Label(x.phase, x.part), x.seconds) for x in formatting)
    whole = sum_by_key((Label(x.phase, x.part), x.seconds) for x in sampled.loop)
    # Stacks that change while they are read get dropped, and only tracebacks change so fast.
    dropped = sampled.dropped / sampled.count * sum(whole.values()) / (sum(spent.values()) or 1.0)
    error = sampled.count**-0.5
    saved = {}
    for label, seconds in spent.items():
        share = seconds * (1 + dropped) / (whole[label] + seconds * dropped) if seconds else 0.0
        cost = case.costs.get(label, 0.0)
        most = min(1, _UNSEEN_FACTOR * (share + error))
        saved[label] = Estimate(cost * share, cost * (share - error), cost * most)

    calls = case.operators
    checks = Estimate(0.0, 0.0, 0.5)  # their share of the backward pass, if it was not traced
    if calls is not None and (rows := calls.within(*BACKWARD)).any():
        total = calls.seconds[rows].sum()
        share = float(calls.seconds[rows & np.isin(calls.names, _NAN_CHECKS)].sum() / total)
        checks = Estimate(share, share / 2, min(0.9, share * 1.5))
    share = sum(x.likely for x in saved.values()) / case.seconds + checks.likely * case.share(
        BACKWARD
    )
    drop_checks = keep_share({BACKWARD: checks.map(lambda each: 1 - each)})
    return chain([save_seconds(case.costs, saved), drop_checks]), share


FIX = Fix("anomaly-mode", "debugging modes off", "compute", detect, is_harmless=True)
