"""Writes the manual's lists of findings, warnings and options from the code. `make docs` runs it.

A page holds such a list between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from trainprof.cli import main
from trainprof.profiler.analysis import warnings as report_warnings
from trainprof.profiler.fixes.fix import Fix
from trainprof.profiler.fixes.registry import list_fixes
from trainprof.profiler.verdict.comparison import warnings as comparison_warnings
from trainprof.profiler.verdict.trials import warnings as trial_warnings

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- generated: (\w+) -->).*?(<!-- end -->)", re.DOTALL)

# By folder under profiler/fixes/.
FINDING_HEADINGS = {
    "loading": "Loading",
    "periodic": "Work that is done too often",
    "waste": "Wasted work",
    "compute": "Compute",
    "gpu": "GPUs and ranks",
    "memory": "Memory",
}

REPORT, COMPARISON, TRIALS = "In a report", "In a comparison", "From `tune` and `try`"
WARNING_MODULES = {REPORT: report_warnings, COMPARISON: comparison_warnings, TRIALS: trial_warnings}
# Most warnings are in those modules' CHECKS, and their docstrings describe them. These others are
# raised where the trouble is met. A test sets them against the ids that the source raises.
OTHER_WARNINGS = {
    REPORT: {
        "advice-fault": "The check for one finding failed, so that cause is not ruled out.",
        "capture-fault": "The profiler failed, as on a full disk, and switched itself off.",
        "edit-clash": "Two edits change the same text, so the patch holds only the first.",
        "estimate": "The run comes from `trainprof attach`.",
        "file-guard": "The guard ended the run, or denied the script something before it failed.",
        "incomplete": "The run failed, was interrupted, filled the disk or is still going.",
        "inferred-steps": "An imported trace has no `ProfilerStep`.",
        "missing-ranks": "Some ranks have no records in the folder.",
        "no-audit": "The search for repeated and unused work ended early.",
        "no-py-spy": "py-spy could not attach, so workers were not sampled.",
        "no-trace": "The script runs a profiler of its own, or the trace is missing or damaged.",
        "unfinished-device": "The GPU's work did not end, so the last iterations read too short.",
        "unfinished-save": "A file in a `--writable` folder was still being written at the end.",
        "unread-device": "An imported trace has unknown events, or launches with no device work.",
        "unread-record": "A record could not be read, so some time may be in the wrong phase.",
    },
    COMPARISON: {"runs-left-out": "Some runs broke off before their window's end."},
    TRIALS: {
        "cut-short": "The runs ended early.",
        "losses-changed": "With `--keep-changed`, the kept changes alter the training.",
        "no-report": "The before/after page could not be made.",
        "unconfirmed": "Each change won its trial, but noise could explain the final measurement.",
    },
}


def render_table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def render_row(cells: tuple[str, ...]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([render_row(head), "|---" * len(head) + "|", *map(render_row, rows)])


def read_summary(documented: object) -> str:
    """The first line of its docstring."""
    if not (text := inspect.getdoc(documented)):
        raise ValueError(f"{documented} needs a docstring, since the manual quotes it.")
    return text.splitlines()[0]


def list_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def render_findings() -> Iterator[str]:
    fixes = list_fixes()
    modules = [x for name, x in sys.modules.items() if name.startswith("trainprof.profiler.fixes.")]
    module_of = {module.FIX.id: module for module in modules if hasattr(module, "FIX")}
    rows = defaultdict(list)
    for id, fix in sorted(fixes.items()):
        folder = module_of[id].__name__.split(".")[-2]
        row = (f"`{id}`", read_summary(module_of[id]), fix.name, fix.phase or "")
        rows[FINDING_HEADINGS[folder]].append(row)
    for heading in FINDING_HEADINGS.values():
        yield f"## {heading}"
        yield render_table(("id", "About", "Fix", "Phase"), rows[heading])

    groups = {
        "Can be an experiment": lambda fix: fix.experiment is not Fix.experiment,
        "Alters the numbers, so `tune` tries it only with `--also`": lambda fix: fix.alters_numbers,
        "Cannot change results, so it needs no proof": lambda fix: fix.is_harmless,
    }
    yield "## Kinds of fix"
    yield "\n".join(
        f"- **{words}:** {list_code(id for id in sorted(fixes) if holds(fixes[id]))}."
        for words, holds in groups.items()
    )


def render_warnings() -> Iterator[str]:
    for heading, module in WARNING_MODULES.items():
        meanings = {id: read_summary(check) for id, check in module.CHECKS.items()}
        meanings |= OTHER_WARNINGS[heading]
        yield f"## {heading}"
        yield render_table(("id", "Meaning"), ((f"`{x}`", meanings[x]) for x in sorted(meanings)))
        if inherited := getattr(module, "INHERITED", ()):
            yield f"Passed on from a run's own report: {list_code(inherited)}."


def list_raised_warnings() -> Iterator[tuple[str, str]]:
    """The heading and the id of each warning that the source raises under a literal id."""
    for path in (DOCS.parent / "profiler").rglob("*.py"):
        folders = path.relative_to(DOCS.parent).parts
        if "comparison" in folders:
            heading = COMPARISON
        else:
            heading = TRIALS if "verdict" in folders else REPORT
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and isinstance(id := _find_id(call), ast.Constant):
                yield heading, id.value


def _find_id(call: ast.Call) -> ast.expr | None:
    """Of `ReportWarning(id, ...)`, `WarningNote(id, ...)` or `note("warning", id=...)`."""
    first = call.args[0] if call.args else None
    named = next((each.value for each in call.keywords if each.arg == "id"), None)
    if ast.unparse(call.func).endswith(("ReportWarning", "WarningNote")):
        return first or named
    return named if isinstance(first, ast.Constant) and first.value == "warning" else None


def render_commands() -> Iterator[str]:
    root = click.Context(main, info_name="trainprof")
    described = set()
    for verb in main.list_commands(root):
        command = main.get_command(root, verb)
        context = click.Context(command, root, verb)
        rows = [describe_option(x, context) for x in command.params if isinstance(x, click.Option)]
        arguments = " ".join(command.collect_usage_pieces(context)[1:])
        usage = f"trainprof {verb} {arguments}".strip()
        yield f"## {verb}"
        yield f"`{usage}`"
        yield read_summary(command.callback)
        if new := [row for row in rows if row not in described]:
            yield render_table(("Option", "Meaning"), new)
        if shared := [flags for flags, text in rows if (flags, text) in described]:
            yield f"As above: {', '.join(shared)}."
        described.update(rows)


def describe_option(option: click.Option, context: click.Context) -> tuple[str, str]:
    """Its flags and its help, with Click's closing `[default: 30; x>0]` as a sentence."""
    flags, text = option.get_help_record(context)
    words, _, extras = text.partition("  [")
    if default := re.match(r"default: (.*?)(; \S*x[<>]\S*)?\]", extras):
        words += f" Default: {default[1]}."
    if option.required:
        words += " Required."
    if option.multiple and "repeatable" not in words.lower():
        words += " Repeatable."
    return f"`{flags}`", words


RENDERERS = {"findings": render_findings, "warnings": render_warnings, "commands": render_commands}


def update(text: str) -> str:
    """A page's text, with its generated lists brought up to date."""
    return BLOCK.sub(lambda x: "\n\n".join([x[1], *RENDERERS[x[2]](), x[3]]), text)


if __name__ == "__main__":
    for page in sorted(DOCS.glob("*.md")):
        old = page.read_text(encoding="utf-8")
        if (new := update(old)) != old:
            page.write_text(new, encoding="utf-8")
            print(f"Updated {page.relative_to(DOCS.parent)}")
