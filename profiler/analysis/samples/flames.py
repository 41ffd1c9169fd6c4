"""Sampled stacks merged into trees, whose first level is the phases."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...inside.phases import PHASES
from ...inside.protocol import Stack
from .job_placement import ENDING
from .lines import Code, Frame
from .placement import Sample
from .sampled import SETUP, Sampled

NOT_SAMPLED = "(not sampled)"

# Frames that only pass a call on, by the end of their file's name. They triple a graph's height.
_FORWARDING_FRAMES = {
    "torch/nn/modules/module.py": ("_wrapped_call_impl", "_call_impl", "inner"),
    "torch/utils/_contextlib.py": ("decorate_context",),
    "torch/_jit_internal.py": ("fn",),
    "matplotlib/artist.py": ("draw_wrapper",),
}
_FORWARDING_FILES = ("<frozen importlib", "<frozen runpy")
# The trunk is the outer frames that every phase shares. It is hidden if it is long.
_TRUNK_SHARE = 0.95  # of a phase, through one function; the rest may be stacks that were misread
_LONGEST_SHOWN_TRUNK = 3  # frames
_LEAST_PHASE_SHARE = 0.01  # of the whole tree. A smaller phase has no say in the trunk.
_LEAST_NODE_SHARE = 0.0002  # of the whole tree
_MOST_NODES = 5000


@dataclass
class Flame:
    """A function as reached by one chain of calls, or else a phase or the root."""

    name: str
    file: str = ""  # shortened; empty where this is no function
    phase: str = ""
    is_users: bool = False
    seconds: float = 0.0
    before_seconds: float = 0.0  # in a differential tree, where `seconds` is the later run's
    folded: int = 0  # of the root: how many outer frames, the same in every phase, are left out
    children: dict[tuple[str, str], "Flame"] = field(default_factory=dict)

    @property
    def weight(self) -> float:
        return max(self.seconds, self.before_seconds)


def gather_scopes(sampled: Sampled) -> dict[str, list[Sample]]:
    """The loop, all of its workers together, the setup and the ending, if they have a stack."""
    workers = [sample for samples in sampled.workers.values() for sample in samples]
    loop = {"window" if sampled.job is None else "job": sampled.loop}
    scopes = loop | {"workers": workers, SETUP: sampled.setup, ENDING: sampled.ending}
    return {name: each for name, each in scopes.items() if any(sample.stack for sample in each)}


def build_flame(samples: Iterable[Sample], code: Code, most_nodes: int = _MOST_NODES) -> Flame:
    root = Flame("all")
    for sample in samples:
        for node in _find_nodes(root, sample, code):
            node.seconds += sample.seconds
    return _sort_and_prune(root, most_nodes)


def build_differential(
    before: Iterable[Sample], before_code: Code, after: Iterable[Sample], after_code: Code
) -> Flame:
    """Both runs in one tree, so that code which one of them never ran is there too.

    The samples of both sides must be scaled to the same amount of work.
    """
    root = Flame("all")
    for sample in after:
        for node in _find_nodes(root, sample, after_code):
            node.seconds += sample.seconds
    for sample in before:
        for node in _find_nodes(root, sample, before_code):
            node.before_seconds += sample.seconds
    return _sort_and_prune(root, _MOST_NODES)


def _find_nodes(root: Flame, sample: Sample, code: Code) -> list[Flame]:
    """The nodes along the sample's stack, made where they are new."""
    phase = sample.phase
    node = root.children.setdefault(("", phase), Flame(phase, phase=phase))
    chain = [root, node]
    for path, _, name in _drop_forwarding(sample.stack) or [("", 0, NOT_SAMPLED)]:
        file = code.shorten(path)
        # A script that was edited under another name is still the script.
        key = ("__main__" if path == code.process.about.main_file else file, name)
        if key not in node.children:
            node.children[key] = Flame(name, file, phase, bool(path) and code.is_users(path))
        node = node.children[key]
        chain.append(node)
    return chain


def _drop_forwarding(stack: Stack) -> list[Frame]:
    """The innermost frame stays, since the table of functions gives it its own time."""
    return [*(frame for frame in stack[:-1] if not _only_forwards(frame)), *stack[-1:]]


def _only_forwards(frame: Frame) -> bool:
    file, name = frame[0].replace("\\", "/"), frame[2].rpartition(".")[2]
    return file.startswith(_FORWARDING_FILES) or any(
        name in names and file.endswith(end) for end, names in _FORWARDING_FRAMES.items()
    )


def _fold_trunk(root: Flame) -> None:
    """Start each phase at the loop itself, below the launchers and frameworks that lead to it."""
    large = (x for x in root.children.values() if x.weight > _LEAST_PHASE_SHARE * root.weight)
    phases = [phase for phase in large if any(file for file, _ in phase.children)]
    levels = [phases]
    while len(phases) > 1 and all(node.children for node in levels[-1]):
        widest = [max(x.children.items(), key=lambda item: item[1].weight) for x in levels[-1]]
        below = [child for _, child in widest]
        if len({key for key, _ in widest}) > 1 or not all(map(_fills, below, phases)):
            break
        levels.append(below)
        key = widest[0][0]
    if len(levels) - 1 > _LONGEST_SHOWN_TRUNK:
        root.folded = len(levels) - 2
        for phase, loop in zip(phases, levels[-1], strict=True):
            phase.children = {key: loop}


def _fills(node: Flame, phase: Flame) -> bool:
    return (
        node.seconds >= _TRUNK_SHARE * phase.seconds
        and node.before_seconds >= _TRUNK_SHARE * phase.before_seconds
    )


def _sort_and_prune(root: Flame, most_nodes: int) -> Flame:
    """Put the widest first, and drop tiny nodes. Their time stays with their callers."""
    _fold_trunk(root)
    nodes = [root]
    for node in nodes:  # The list grows. A stack may be too deep for recursion.
        nodes += node.children.values()
    weights = sorted((node.weight for node in nodes), reverse=True)
    floor = max([root.weight * _LEAST_NODE_SHARE, *weights[most_nodes : most_nodes + 1]])
    for node in nodes:
        ranked = sorted(node.children.items(), key=lambda item: -item[1].weight)
        node.children = {key: child for key, child in ranked if child.weight > floor}
    in_order = {("", phase): root.children.get(("", phase)) for phase in PHASES} | root.children
    root.children = {key: child for key, child in in_order.items() if child is not None}
    return root
