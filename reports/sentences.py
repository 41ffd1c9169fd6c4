"""The sentences that the terminal and the HTML report share."""

from trainprof.profiler.analysis.report import Report, Split

from .units import duration, percent

_OCCASIONAL = {
    "validation": "Validation",
    "plotting": "Plotting",
    "logging": "Logging",
    "checkpoint": "Checkpointing",
}


def headline(report: Report) -> str:
    window = report.window
    if not window.iterations:
        return "The run ended before its first iteration did."
    shares = {name: phase.share or 0 for name, phase in window.phases.items()}
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    named = [f"{percent(shares[name])} {name}" for name in ranked if shares[name] >= 0.05]
    return f"An iteration takes {duration(window.seconds / window.iterations)}: {', '.join(named)}."


def occurrences(split: Split) -> list[str]:
    """How often each occasional phase happened, and what it cost each time."""
    sentences = []
    for name, subject in _OCCASIONAL.items():
        phase = split.phases[name]
        if not phase.occurrences or not phase.seconds:
            continue
        cost = duration(phase.seconds / phase.occurrences)
        interval = round(split.iterations / phase.occurrences)
        if phase.occurrences == 1:
            sentences.append(f"{subject} happened once and took {cost}.")
        else:
            pace = f"every {interval} iterations" if interval > 1 else "every iteration"
            pace = pace if split.iterations % phase.occurrences == 0 else f"about {pace}"
            sentences.append(
                f"{subject} happened {phase.occurrences} times, {pace}, at {cost} each."
            )
    return sentences
