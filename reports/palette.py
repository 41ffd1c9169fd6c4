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
