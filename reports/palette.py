"""The phases' colours: Okabe and Ito's, which colour-blind readers can tell apart."""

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
_DARK_PHASES = ("compute",)  # Black would be hard to read on these.


def write_css() -> str:
    """A class for each phase, which sets its colour and that of text on it."""
    return "".join(
        f".{phase} {{ --phase: {colour}; "
        f"--on-phase: {'#fff' if phase in _DARK_PHASES else '#000'}; }}\n"
        for phase, colour in PAGE_COLOURS.items()
    )
