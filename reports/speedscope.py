"""The sampled stacks in speedscope's format: https://www.speedscope.app/file-format-schema.json"""

import shlex
from collections.abc import Iterable

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.samples.placement import Sample
from trainprof.profiler.inside.phases import PHASES
from trainprof.profiler.store.folder import encode_json
from trainprof.profiler.version import VERSION


def render(analysis: Analysis) -> bytes:
    """A profile each for the window or the job, the setup, the ending and every worker."""
    sampled, code, window = analysis.sampled, analysis.measured.code, analysis.report.window
    frames: dict[tuple[str, int, str], int] = {}

    def profile(name: str, samples: Iterable[Sample]) -> dict[str, object]:
        stacks, weights = [], []
        for sample in sorted(samples, key=_in_phase_order):
            stack = [("", 0, sample.phase), *(sample.stack or [("", 0, "(not sampled)")])]
            stacks.append([frames.setdefault(frame, len(frames)) for frame in stack])
            weights.append(sample.seconds)
        return {
            "type": "sampled",
            "name": name,
            "unit": "seconds",
            "startValue": 0,
            "endValue": sum(weights),
            "samples": stacks,
            "weights": weights,
        }

    loop = "job" if analysis.report.job else f"window {window.start}:{window.stop}"
    around = {"setup": sampled.setup, "ending": sampled.ending}
    profiles = [profile(loop, sampled.loop)]
    profiles += [profile(name, samples) for name, samples in around.items() if samples]
    profiles += [profile(name, samples) for name, samples in sampled.workers.items()]
    shared = [
        {"name": name, "file": code.shorten(file), "line": line} if file else {"name": name}
        for file, line, name in frames
    ]
    return encode_json(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "name": shlex.join(analysis.report.environment.command),
            "exporter": f"trainprof@{VERSION}",
            "activeProfileIndex": 0,
            "shared": {"frames": shared},
            "profiles": profiles,
        }
    )


def _in_phase_order(sample: Sample) -> tuple[int, object]:
    """Samples have no times, so like stacks are put side by side, as in a flame graph."""
    return PHASES.index(sample.phase) if sample.phase in PHASES else 0, sample.stack
