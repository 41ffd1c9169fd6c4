"""The reports' colours. Most are Okabe and Ito's, which colour-blind readers can tell apart."""

from trainprof.profiler.analysis.memory.blocks import KINDS

PHASE_COLOURS = {
    "data": "#e69f00",
    "compute": "#0072b2",
    "validation": "#009e73",
    "plotting": "#cc79a7",
    "logging": "#56b4e9",
    "checkpoint": "#d55e00",
    "other": "#999999",
}
PAGE_COLOURS = {
    **PHASE_COLOURS,
    "setup": "#999999",
    "ending": "#999999",
    "communication": "#e3d534",
}
# For the critical path. Compute's parts are shades of its colour.
WORK_COLOURS = {
    **PAGE_COLOURS,
    "forward": "#7fb8d8",
    "backward": "#3f95c5",
    "optimizer": "#b5d6e9",
    "to device": "#8e7cc3",
    "kernel": PAGE_COLOURS["compute"],
    "compute": "#5f7f92",
    "memcpy": "#8e7cc3",
}
MEMORY_COLOURS = dict(
    zip(KINDS, ("#999999", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00"), strict=True)
)
_DARK_PHASES = ("compute",)  # Black would be hard to read on these.


def write_css() -> str:
    """A class for each phase, which sets its colour and that of text on it."""
    return "".join(
        f".{phase} {{ --phase: {colour}; "
        f"--on-phase: {'#fff' if phase in _DARK_PHASES else '#000'}; }}\n"
        for phase, colour in PAGE_COLOURS.items()
    )
