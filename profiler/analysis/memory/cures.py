"""After running out of memory: the lines that held it, and what each cure would save."""

from collections import Counter

from ...store.facts import Held, convert_fact
from ..measured import MeasuredProcess
from ..schema import Footprint, MemoryCure, MemorySplit, PeakLine
from .blocks import GRADIENT, SAVED, STATE, WEIGHT

_MOST_LINES = 30
_MOST_LAYERS = 3
_CHUNKS = 8
_LEAST_SHARE = 0.05  # of what the best cure saves


def list_held(measured: MeasuredProcess, split: MemorySplit) -> list[PeakLine]:
    """As the error was raised. With no trace, a layer goes by the line of its `forward`."""
    held = convert_fact(measured.process.facts.get("held"), list[Held]) or []
    lines = [
        PeakLine(
            x.place and measured.code.where(x.place), x.kind, x.bytes, x.layer, x.shape, x.dtype
        )
        for x in held
    ]
    sizes = split.parameters_bytes, split.gradients_bytes, split.optimizer_bytes
    kinds = zip((WEIGHT, GRADIENT, STATE), sizes, strict=True)
    lines += [PeakLine(None, kind, size) for kind, size in kinds if size and held]
    return sorted(lines, key=lambda each: -each.bytes)[:_MOST_LINES]


def list_cures(
    measured: MeasuredProcess, requested: int, is_at_loss: bool, workers: Footprint | None
) -> list[MemoryCure]:
    """Those that cost the training least come first. What was asked for counts as held."""
    held = convert_fact(measured.process.facts.get("held"), list[Held]) or []
    whole = sum(each.bytes for each in held) + requested
    layers = Counter[str]()
    for each in (each for each in held if each.kind == SAVED and each.layer and not each.is_loss):
        layers[str(each.layer)] += each.bytes
    top = dict(layers.most_common(_MOST_LAYERS))
    at_loss = sum(each.bytes for each in held if each.is_loss) + requested * is_at_loss
    wide = sum(each.bytes for each in held if each.dtype == "float32")
    cures = [
        ("workers", "Use half as many loader workers", workers.peak_bytes // 2 if workers else 0),
        ("accumulation", "Halve the batch, and accumulate two for an update", whole // 2),
        ("chunked-loss", f"Compute the loss in {_CHUNKS} chunks", at_loss - at_loss // _CHUNKS),
        ("checkpointing", f"Checkpoint {', '.join(top)}", sum(top.values())),
        ("16-bits", "Run the forward pass under autocast", (wide + requested * bool(wide)) // 2),
    ]
    least = max(1, _LEAST_SHARE * max(size for _, _, size in cures))
    return [MemoryCure(*each) for each in cures if each[2] >= least]
