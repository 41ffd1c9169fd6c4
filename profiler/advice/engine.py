"""Runs every rule, ranks what they find, and plans the findings that can be followed together."""

import dataclasses

import msgspec

from ..analysis.assemble import Analysis
from ..analysis.findings import Finding, Plan
from ..store.records import Caution
from .case import Case
from .prediction import predict
from .proposal import Proposal
from .registry import RULES
from .verdict import reach_verdict

# Ranks a fix that has no prediction as if it saved this much of the time that it concerns.
_ASSUMED_SAVING = 0.3


def advise(analysis: Analysis) -> Analysis:
    """The analysis with its report's findings, plan and verdict."""
    case = Case(analysis)
    proposals: dict[str, Proposal] = {}
    findings, warnings = [], list(analysis.report.warnings)
    for name, rule in RULES.items() if case.seconds > 0 else ():
        try:
            if (proposal := rule(case)) is not None:
                findings.append(_describe(case, name, proposal))
                proposals[name] = proposal
        except Exception as error:  # One rule's fault must not cost the user the whole report.
            message = f"The check for {name} failed ({error!r}), so that cause is not ruled out."
            warnings.append(Caution("advice-fault", message))
    findings.sort(key=lambda finding: -_weigh(case, finding, proposals[finding.id]))
    report = msgspec.structs.replace(
        analysis.report,
        findings=findings,
        plan=_plan(case, findings, proposals),
        verdict=reach_verdict(case, findings),
        warnings=warnings,
    )
    return dataclasses.replace(analysis, report=report)


def _describe(case: Case, name: str, proposal: Proposal) -> Finding:
    return Finding(
        id=name,
        title=proposal.title,
        where=proposal.where,
        evidence=proposal.evidence,
        fix=proposal.fix,
        params=proposal.params,
        speedup=predict(case, [proposal.change]) if proposal.change else None,
        action=proposal.action,
        trade_off=proposal.trade_off,
        seconds_per_start=proposal.seconds_per_start,
        saved_bytes=proposal.saved_bytes,
    )


def _weigh(case: Case, finding: Finding, proposal: Proposal) -> float:
    """The seconds gained over the whole run."""
    saved = 1 - 1 / finding.speedup.value if finding.speedup else proposal.stake * _ASSUMED_SAVING
    return saved * case.seconds + (finding.seconds_per_start or 0.0)


def _plan(case: Case, findings: list[Finding], proposals: dict[str, Proposal]) -> Plan | None:
    chosen: dict[str, Proposal] = {}
    for finding in findings:
        proposal = proposals[finding.id]
        clashes = any(
            name in proposal.excludes or finding.id in other.excludes
            for name, other in chosen.items()
        )
        is_predicted = proposal.change is not None or proposal.seconds_per_start is not None
        if is_predicted and proposal.is_planned and not clashes:
            chosen[finding.id] = proposal
    changes = [each.change for name, each in proposals.items() if name in chosen and each.change]
    if not changes:
        return None
    per_start = sum(each.seconds_per_start or 0.0 for each in chosen.values())
    return Plan(list(chosen), predict(case, changes), per_start or None)
