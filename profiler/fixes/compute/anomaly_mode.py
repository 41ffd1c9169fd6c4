"""Debugging modes that were left on: anomaly detection, and blocking CUDA launches."""

import ast
from collections.abc import Iterator

import numpy as np

from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, import_module, remove, replace, require_all
from ...changes.project import frame_of
from ...changes.tree import SourceFile, find, find_argument, last_name
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, keep, save
from ..fix import Change, Fix

_NAN_CHECKS = ("aten::isnan", "aten::any", "aten::_is_any_true", "aten::item", "aten::is_nonzero")
_LEAST_SAMPLES = 20
# Asking for a traceback, storing it and freeing it are done in C++, and show in no stack. That
# may cost as much again as formatting it.
_UNSEEN_FACTOR = 2

_BLOCKING = "CUDA_LAUNCH_BLOCKING"


def detect(case: Case) -> Iterator[Change]:
    if case.fact("anomaly_mode", bool):
        yield _on_anomaly_detection(case)
    if case.report.environment.variables.get(_BLOCKING) == "1" and case.is_on_device:
        yield _on_blocking_launches(case)


def _on_anomaly_detection(case: Case) -> Change:
    effect, share = _drop_anomaly_checks(case)
    evidence = "Every operator stores a Python traceback, and every gradient is searched for NaN."
    if effect is not None:
        evidence += f" That takes {share:.0%} of the run."
    made = (
        case.project.call_in((x.frame,), r"\w*detect_anomaly")
        for x in case.calls_of("detect_anomaly")
    )
    calls = [
        found for found in made if found and "False" not in map(ast.unparse, found[1].args[:1])
    ]
    setting = None if calls else frameworks.switch(case, "no anomaly detection")
    recorded = [each.frame for each in case.calls_of("detect_anomaly")]
    places = [*(frame_of(*found) for found in calls), *recorded[:1]]
    return Change(
        title="Anomaly detection is on",
        place=next(iter(places), None) or case.hottest_frame(case.samples("compute")),
        evidence=evidence,
        action="Turn it off until you are hunting a NaN.",
        snippet=setting.snippet
        if setting
        else "torch.autograd.set_detect_anomaly(False)  # and drop any `with detect_anomaly():`",
        trade_off="A NaN gradient no longer stops the run at the operator that made it.",
        effect=effect,
        stake=case.share("compute"),
        explains=lambda sample: sample.phase == "compute",
        edit=setting.edit if setting else require_all(*(_turn_off(*x) for x in calls)),
    )


def _turn_off(file: SourceFile, call: ast.Call) -> Edit:
    if last_name(call.func) == "set_detect_anomaly":
        # Its flag may switch more than this, and this edit gets no proof.
        mode = find_argument(call, "mode", 0)
        return replace(file, mode, "False") if mode else NO_EDIT
    owner = file.text(call.func).rpartition(".")[0]
    needed = NO_EDIT if owner else import_module(file, "torch")
    return needed + replace(file, call, f"{owner or 'torch.autograd'}.set_detect_anomaly(False)")


def _on_blocking_launches(case: Case) -> Change:
    settings = [
        (file, node)
        for file in case.project.files
        for node in find(file.tree, ast.Assign)
        if last_name(node.targets[0]) == _BLOCKING
    ]
    return Change(
        key="launch-blocking",
        title=f"{_BLOCKING} is set",
        place=frame_of(*settings[0]) if settings else None,
        evidence="The host waits for every kernel before it prepares the next.",
        action="Unset it until you are hunting a CUDA error.",
        snippet=f"unset {_BLOCKING}",
        trade_off="A CUDA error may be raised some lines after its cause.",
        stake=case.share("compute"),
        edit=require_all(*(remove(*x) for x in settings)) or Edit(variables=((_BLOCKING, None),)),
    )


def _drop_anomaly_checks(case: Case) -> tuple[Effect | None, float]:
    """Tracebacks show in the samples, and the searches for NaN in the trace."""
    sampled = case.measured.sampled
    if sampled.count < _LEAST_SAMPLES:
        return None, 0.0
    spent: dict[Label, float] = {}
    whole: dict[Label, float] = {}
    for sample in sampled.loop:
        label = Label(sample.phase, sample.part)
        whole[label] = whole.get(label, 0.0) + sample.seconds
        if any(file.endswith("traceback.py") for file, _, _ in sample.stack):
            spent[label] = spent.get(label, 0.0) + sample.seconds
    # A stack is read wrongly when it changes meanwhile, and only formatting changes it that fast.
    torn = sampled.dropped / sampled.count * sum(whole.values()) / (sum(spent.values()) or 1.0)
    error = sampled.count**-0.5
    saved = {}
    for label, seconds in spent.items():
        share = seconds * (1 + torn) / (whole[label] + seconds * torn) if seconds else 0.0
        cost = case.costs.get(label, 0.0)
        most = min(1, _UNSEEN_FACTOR * (share + error))
        saved[label] = Estimate(cost * share, cost * (share - error), cost * most)

    backward, calls = Label("compute", "backward"), case.operators
    checks = Estimate(0.0, 0.0, 0.5)
    if calls is not None and (rows := calls.within(*backward)).any():
        total = calls.seconds[rows].sum()
        share = float(calls.seconds[rows & np.isin(calls.names, _NAN_CHECKS)].sum() / total)
        checks = Estimate(share, share / 2, min(0.9, share * 1.5))
    share = sum(each.likely for each in saved.values()) + checks.likely * case.costs.get(
        backward, 0
    )
    drop_checks = keep({backward: Estimate(*(1 - each for each in checks))})
    return chain([save(case.costs, saved), drop_checks]), share / case.seconds


FIX = Fix("anomaly-mode", "debugging modes off", "compute", detect, is_harmless=True)
