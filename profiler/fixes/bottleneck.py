"""Says what bounds the loop, and what its compute consists of."""

import re
from collections.abc import Iterable, Iterator

from ..analysis.assemble import Analysis
from ..analysis.schema import Efficiency, Finding, ModuleTime, Verdict
from ..inside.phases import PHASES
from ..units import percent
from .common.case import Case
from .common.device_trace import idle_share
from .common.effects import sum_by_key
from .common.operator_kinds import FAMILIES, name_family

_ATTENTION = re.compile(r"attention|attn", re.IGNORECASE)
_OPTIMIZER = "the optimizer"
_OTHERS = "other operators"
_LEAST_NAMED_SHARE = 0.05  # for a part to be named in the summary
_MOST_NAMED = 4
_LEAST_OWN_SHARE = 0.02  # for an operator of no family to be listed by its own name
_BOUND_SHARE = 2 / 3  # of the loop in compute, for it to be called compute-bound
# Past these limits, compute is not called healthy.
_MOST_IDLE_SHARE = 0.3
_MOST_SHARE_OUTSIDE_OPERATORS = 0.5
_LEAST_SHARE_OF_ROOFLINE = 0.08


def describe_bottleneck(case: Case, findings: list[Finding]) -> Verdict | None:
    if not case.seconds:
        return None
    phases = (case.report.job or case.report.whole_run).phases
    seconds = {name: phases[name].seconds or 0.0 for name in PHASES}
    if case.report.is_preview and not case.report.job:
        # A preview's record has the periodic work cut short, so the costs are used in its place.
        seconds = {name: case.share(name) for name in PHASES}
    if not any(seconds.values()):
        return None
    bound = max(PHASES, key=seconds.__getitem__)
    parts = _to_shares(phases["compute"].parts.items())
    operators = _gather_small(_to_shares(_name_operators(case.analysis)))
    share = seconds[bound] / sum(seconds.values())
    is_compute_bound = bound == "compute" and share >= _BOUND_SHARE
    doubt = _describe_doubt(case) if is_compute_bound else ""
    is_healthy = is_compute_bound and not (findings or doubt) and case.report.complete
    # The headline is about the window, unless there is a job.
    is_wider = (
        not case.report.job and case.report.whole_run.iterations != case.report.window.iterations
    )
    subject = "Over the whole run, the loop" if is_wider else "The loop"
    if is_compute_bound:
        summary = f"{subject} is compute-bound: compute takes {share:.0%} of it"
        summary += ", and nothing was found to fix." if is_healthy else "."
        if doubt:
            summary += f" {'But' if findings else 'No cause was found, though'} {doubt}."
        summary += f" Compute is {_describe_shares(parts)}." if parts else ""
        summary += (
            f" In the trace, its operators' time is {_describe_shares(operators)}."
            if operators
            else ""
        )
    else:
        shares = _to_shares(seconds.items())
        summary = f"{subject} is not compute-bound: it is {_describe_shares(shares)}."
    if not findings:
        summary += _describe_rate(case.report.efficiency, case.is_on_device)
    return Verdict(bound, is_healthy, summary, parts, operators)


def _describe_doubt(case: Case) -> str:
    """Why compute may not be arithmetic at a healthy rate. Empty if it is."""
    device, ledger = case.report.device, case.analysis.compute.ledger
    if device and device.span_seconds and (idle := idle_share(case)) > _MOST_IDLE_SHARE:
        return f"the device idles for {idle:.0%} of the time"
    if ledger is None:
        return "" if device else "no operators were traced"
    usage = ledger.summarise(ledger.rows, ledger.seconds / len(ledger.iterations), 1)
    if (
        outside := 1 - usage.operator_seconds / (usage.seconds or 1)
    ) > _MOST_SHARE_OUTSIDE_OPERATORS:
        return f"{outside:.0%} of compute is spent outside torch's operators"
    if (
        rate := usage.share_of_roofline or 1.0
    ) < _LEAST_SHARE_OF_ROOFLINE and not ledger.is_on_device:
        return f"its operators run at {percent(rate)} of the rate that this machine could reach"
    return ""


def _describe_rate(efficiency: Efficiency | None, is_on_device: bool) -> str:
    if efficiency is None or efficiency.share_of_peak is None:
        return ""
    whose = "the device's" if is_on_device else "this machine's"
    return f" Its arithmetic runs at {percent(efficiency.share_of_peak)} of {whose} peak."


def _name_operators(analysis: Analysis) -> Iterator[tuple[str, float]]:
    """Each operator's seconds, under the call that it serves, in the backward pass too."""
    compute = analysis.compute
    if compute.ledger is None:
        for row in analysis.report.operators or []:
            seconds = row.self_seconds if row.device_seconds is None else row.device_seconds
            if row.phase == "compute":
                yield name_family(row.name), seconds
        return
    kinds = {module.name: module.kind for module in compute.modules or []}
    columns = (compute.ledger.rows[name].tolist() for name in ("name", "call", "part", "seconds"))
    for name, call, part, seconds, module in zip(*columns, compute.owners, strict=True):
        family = name_family(call)
        # A graph's operators have names of their own, and a copy is no part of a product.
        is_apart = name_family(name) in ("copies", "communication")
        if family == "compiled code" or (family != "attention" and is_apart):
            family = name_family(name)
        if part == "optimizer":
            family = _OPTIMIZER
        elif module and call != "aten::linear" and _is_attention(module, family, kinds):
            family = "attention"
        yield family, seconds


def _is_attention(module: ModuleTime, family: str, kinds: dict[str, str]) -> bool:
    """Attention that is written out by hand is products, a softmax and a dropout."""
    is_helper = family in ("dropout", "losses and softmax")
    caller = kinds.get(module.caller or "", "") if is_helper else ""
    return bool(_ATTENTION.search(module.kind) or _ATTENTION.search(caller))


def _gather_small(shares: dict[str, float]) -> dict[str, float]:
    """Sum the smallest operators as one row, which stays too small to be named in the summary."""
    families = {family for family, _ in FAMILIES} | {_OPTIMIZER}
    rest, small = 0.0, set()
    for name, share in reversed(shares.items()):
        if name not in families and share < _LEAST_OWN_SHARE and rest + share < _LEAST_NAMED_SHARE:
            rest += share
            small.add(name)
    gathered = _to_shares((_OTHERS if name in small else name, x) for name, x in shares.items())
    return gathered and gathered | {_OTHERS: rest}


def _to_shares(rows: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums = sum_by_key(rows)
    return {name: seconds / sum(sums.values()) for name, seconds in sums.items() if seconds > 0}


def _describe_shares(shares: dict[str, float]) -> str:
    named = [(name, share) for name, share in shares.items() if share >= _LEAST_NAMED_SHARE]
    return ", ".join(f"{share:.0%} {name}" for name, share in named[:_MOST_NAMED])
