"""Analyses on a fake clock, with stacks, source and advice that are written here."""

from dataclasses import replace

from fake_trainer import FakeTrainer, start_launch
from msgspec import structs

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.samples.lines import Code, hottest_lines
from trainprof.profiler.analysis.samples.placement import Sample
from trainprof.profiler.analysis.samples.sampled import Sampled
from trainprof.profiler.analysis.schema import (
    Device,
    Finding,
    Footprint,
    Memory,
    MemorySplit,
    ModuleTime,
    Plan,
    Ratio,
)
from trainprof.profiler.store.run import open_run
from trainprof.profiler.traces import Kernel, Operator

SCRIPT = "/project/train.py"
LIBRARY = "/venv/site-packages/PIL/Image.py"
SOURCE = """\
import torch


def load(path):
    image = read(path)

    return image.resize((64, 64))


def main():
    for path in paths:
        learn(load(path))
        validate()
"""
MAIN = (SCRIPT, 12, "main")
FINDINGS = [
    Finding(
        id="resize-offline",
        title="Every photo is resized on every read",
        where="train.py:7",
        evidence="Resizing takes 40% of the run.",
        fix="trainprof prepare photos --size 64 -o photos-64",
        params={},
        speedup=Ratio(1.6, 1.4, 1.7),
        action="Resize them once, in advance.",
    ),
    Finding(
        id="validate-less",
        title="Validation runs too often",
        where="train.py:13",
        evidence="It runs every 10 iterations.",
        fix="if step % 50 == 0:\n    validate()",
        params={},
        speedup=Ratio(1.2, 1.1, 1.25),
        action="Validate every 50 iterations.",
        trade_off="The curve gets fewer points.",
    ),
    Finding("leak", "The loss keeps its graph", None, "Memory grows.", "loss.item()", {}, None),
]
MEMORY = Memory(
    process=Footprint(3 * 2**30, 2**23, "validation", 20, 2**34),
    workers=None,
    device=Footprint(2**30, None, "compute", 1, 2**33),
    split=MemorySplit(2**20, 2**20, None, 2**25),
    out_of_memory=None,
)


def record(folder, iterations=60, data_ms=25, exit_code=0):
    """Besides its data, an iteration has 10 ms of compute and, on average, 15 of validation."""
    launch = start_launch(folder, (10, 50), directory="/project", exit_code=exit_code)
    trainer = FakeTrainer(launch, main_file=SCRIPT, capture_folder="/capture")
    for iteration in range(1, iterations + 1):
        trainer.fetch(data_ms)
        trainer.learn()
        if iteration % 10 == 0:
            trainer.validate(batches=30)
    trainer.close()
    return analyse(open_run(folder).repeats[-1])


def make_analysis(scratch, resizes=True, text=None):
    """`text`, if given, stands in every place that a run can fill with words of its own."""
    analysis = record(scratch / "run", data_ms=25 if resizes else 5)
    window = [
        Sample("data", "", (MAIN, (SCRIPT, 5, "load")), 0.2),
        Sample("compute", "", (MAIN, (SCRIPT, 20, text or "learn")), 0.4),
        Sample("validation", "", ((SCRIPT, 13, "main"), (SCRIPT, 30, "validate")), 0.6),
    ]
    if resizes:
        window.append(Sample("data", "", (MAIN, (SCRIPT, 7, "load"), (LIBRARY, 9, "resize")), 0.8))
    workers = {
        f"data worker {n}": [Sample("data", "", ((LIBRARY, 1, f"decode_{n}"),), 0.5)]
        for n in (0, 1)
    }
    setup = [Sample("setup", "imports", ((SCRIPT, 1, "<module>"),), 0.9)]
    source = SOURCE.replace("read(path)", text or "read(path)").splitlines()
    code = Code(analysis.measured.process, {SCRIPT: source})
    vars(analysis.measured).update(sampled=Sampled(window, setup, workers, 200, 0), code=code)

    report = analysis.report
    words = dict.fromkeys(("title", "where", "evidence", "fix", "action"), text) if text else {}
    return change(
        analysis,
        findings=[structs.replace(each, **words) for each in FINDINGS[0 if resizes else 1 :]],
        plan=Plan(["resize-offline", "validate-less"], Ratio(2.1, 1.8, 2.4)),
        lines=hottest_lines([*window, *setup], code),
        operators=[
            Operator(text or "aten::conv2d", "compute", 3, 0.02, 0.02, 0.01),
            Operator("aten::add", None, 900, 0.001, 0.03, 0.0),
        ],
        kernels=[Kernel(text or "gemm", "kernel", "compute", 3, 0.01)],
        modules=[ModuleTime(text or "stem", "Conv2d", None, 1, 0.003, None, 0.003, 1.0, 2)],
        memory=MEMORY,
        device=Device(text or "V100", 0.01, 0.04, 0.03, {"data": 0.024, "compute": 0.006}),
        environment=structs.replace(
            report.environment,
            command=(command := ["python", "train.py", text or "--fast"]),
            runnable=command,
        ),
    )


def change(analysis, **fields):
    return replace(analysis, report=structs.replace(analysis.report, **fields))


def make_ranks(report, count):
    """Rank 5 is the straggler: it alone hardly waits."""
    [rank] = report.ranks

    def make(number, waited):
        compute = structs.replace(rank.window.phases["compute"], parts={"communication": waited})
        window = structs.replace(rank.window, phases=rank.window.phases | {"compute": compute})
        return structs.replace(rank, rank=number, communication_seconds=waited, window=window)

    return [make(n, 0.02 if n == 5 else 0.6 + n / 1e3) for n in range(count)]
