"""Most of a result is computed and then never used."""

import ast
from collections.abc import Iterator

from ... import units
from ...analysis.waste.wasted_calls import Waste, WastedCall
from ...changes.project import Frame
from ...changes.tree import find, list_names
from ..common.case import Case
from ..common.effects import Estimate
from ..fix import Change, EarlierFindings, Fix, under_lines
from ..prediction import is_worthwhile
from .wastes import LEAST_GAIN, describe_share, list_wastes, make_sample, name_call, remove_waste

_SAVED = Estimate(0.9, 0.6, 1.1)  # A smaller operator runs further from the peak.
_SAME = "None, but the last digits may change."


def detect(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    for waste in list_wastes(case, "part", "unread", "reduced", "copied", "sampled", "decoded"):
        effect = remove_waste(case, waste, Estimate(*(waste.saving * each for each in _SAVED)))
        if earlier.explains(make_sample(waste)) or not is_worthwhile(case, effect, LEAST_GAIN):
            continue
        piece = max(waste.pieces, key=lambda x: (x.site.place != x.reader, x.bytes * x.net_ns))
        piece = waste.main if waste.kind in ("unread", "sampled", "decoded") else piece
        place = piece.site.place
        reader, is_indexed = (piece.reader, True) if piece.reader else _find_reader(case, place)
        if waste.kind == "sampled" and not is_indexed:
            continue
        title, seen, action, trade_off = _describe(waste, piece)
        where = f", at {case.locate(reader)}" if reader and reader[:2] != place[:2] else ""
        yield Change(
            title=title,
            key=f"{place[2]}:{piece.site.name}",
            place=place,
            evidence=f"{name_call(case, piece)} {seen}{where}. {describe_share(case, waste)}",
            action=action,
            trade_off=trade_off,
            params={"kind": waste.kind, "used": piece.needed, "used_at": case.locate(reader)},
            effect=effect,
            phase=waste.label.phase,
            explains=under_lines(waste.shares),
        )


def _describe(waste: Waste, piece: WastedCall) -> tuple[str, ...]:
    """The title, what was seen, the cure and its trade-off."""
    needed, size, shape = piece.needed, piece.bytes, piece.shape
    made = units.size(size)
    if waste.kind == "part":
        return (
            "Most of a result is computed and never used",
            f"makes {made}, of which only {units.percent(needed)} is used",
            "Pick out the rows or the values that are needed first, and compute only those.",
            _SAME,
        )
    if waste.kind == "unread":
        return (
            "A result is computed and never used",
            f"makes {made} that nothing reads, and that no loss depends on",
            "Leave it out, or compute it only when it is needed.",
            "Random numbers and batch statistics that it drew or updated would change.",
        )
    if waste.kind == "reduced":
        return (
            "A large tensor is made only to be summed",
            f"makes {made} from inputs {1 / needed:,.0f} times smaller, and that is only summed",
            "Use a matrix product, `torch.einsum` or `torch.cdist`, which never make it.",
            _SAME,
        )
    if waste.kind == "copied":
        total = units.size(sum(each.bytes for each in waste.pieces) / max(1, waste.turns - 1))
        return (
            "New tensors are made only to be copied into old ones",
            f"and the operators around it make {total} an iteration that is only copied over "
            "tensors that exist",
            "Update those in place, as with `old.lerp_(new, rate)` or `old.mul_(a).add_(new)`.",
            _SAME,
        )
    if waste.kind == "sampled":
        return (
            "A large array is made only to take a few values from it",
            f"makes {made}, and its function returns {units.size(size * needed)} that is picked "
            "from that",
            "Pick the entries that are needed first, and copy or compute only those.",
            "None.",
        )
    dimensions = "x".join(map(str, shape))
    seen = f"decodes {made} for each sample of {units.size(size * needed)}"
    if waste.main.site.name == "chunk":
        return (
            "A whole chunk is decoded for each sample",
            f"{seen}: the file is compressed in chunks of {dimensions}",
            "Write the file with one sample in each chunk, or read it into memory once.",
            "Small chunks compress less well.",
        )
    return (
        "Far more is read than a sample needs",
        f"{seen} (its shape is {dimensions})" if shape else seen,
        "Read only the part that is needed, or store the data at the size that is used.",
        "It may take a second copy of the data.",
    )


def _find_reader(case: Case, place: Frame) -> tuple[Frame | None, bool]:
    """The next line that names what this one assigns, and whether all such lines only index it."""
    if (found := case.project.statement_at(place)) is None:
        return None, False
    file, statement = found
    names = list_names([statement], ast.Store)
    later = (x for x in find(file.scope_of(statement), ast.Name) if x.lineno > statement.lineno)
    uses = [each for each in later if each.id in names]
    if not uses:
        return None, False
    is_indexed = all(isinstance(file.parent(each), ast.Subscript) for each in uses)
    return (place[0], min(each.lineno for each in uses), place[2]), is_indexed


FIX = Fix("unused-work", "only what is used", "compute", detect_rest=detect)
