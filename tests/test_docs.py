"""The manual names what the code has, and nothing that it lacks."""

import ast
import re
from pathlib import Path
from typing import get_args

import click
import pytest

from trainprof.cli import main
from trainprof.profiler.analysis import schema
from trainprof.profiler.fixes.registry import list_fixes
from trainprof.profiler.store.records import AnyNote
from trainprof.profiler.verdict.comparison import comparison_result as comparison
from trainprof.profiler.verdict.trying import try_result as trying
from trainprof.profiler.verdict.tuning import tune_result as tuning

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
FENCE = re.compile(r"^ *```\w*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# Of git, Docker and launchers, or examples of a secret.
OTHER_PROGRAMS_FLAGS = {
    *(
        "--unsafe-paths",
        "--cap-add",
        "--token",
        "--pw",
        "--eval_interval",
        "--eval_iters",
        "--channels-last",
    ),
    *("--nnodes", "--num_machines", "--config_file", "--num_nodes", "--no_ssh"),
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def read_prose(page):
    return FENCE.sub("", read(page))


def list_code(page):
    """Each line of a block, and each span."""
    blocks = "".join(FENCE.findall(read(page))).replace("\\\n", "")
    return [*blocks.splitlines(), *re.findall(r"`([^`]+)`", read_prose(page))]


def read_sections(page, level):
    parts = re.split(r"^(#+ .*)$", read_prose(page), flags=re.MULTILINE)[1:]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(head[level + 1 :], body) for head, body in pairs if head.index(" ") == level]


def list_row_names(text):
    """The code in the first cell of each row of a table."""
    cells = re.findall(r"^\|([^|]*)\|", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def list_links(page):
    """The file and the anchor of each link within the project."""
    for link in re.findall(r"\]\(([^)]+)\)", read_prose(page)):
        if not link.startswith("https://"):
            file, _, anchor = link.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def list_anchors(page):
    titles = re.findall(r"^#+ (.*)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def walk(paths):
    return (node for path in paths for node in ast.walk(ast.parse(read(path))))


def list_strings(nodes):
    return {x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)}


def list_noted(kind, keyword):
    """The names in calls such as `journal.note("fact", name="shapes")`."""
    for call in walk((ROOT / "profiler/inside").rglob("*.py")):
        if isinstance(call, ast.Call) and kind in list_strings(call.args[:1]):
            values = [each.value for each in call.keywords if each.arg == keyword]
            yield from list_strings(node for value in values for node in ast.walk(value))


def list_warning_ids():
    ids = set(list_noted("warning", "id"))
    for call in walk((ROOT / "profiler").rglob("*.py")):
        if isinstance(call, ast.Call) and re.search(
            r"(ReportWarning|WarningNote)$", ast.unparse(call.func)
        ):
            ids |= list_strings(ast.walk(call.args[0]))
    # These modules also keep ids in tables, with the check for each.
    for node in walk((ROOT / "profiler").rglob("warnings.py")):
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "_CHECKS":
            ids |= list_strings(node.value.keys)
        elif isinstance(node, ast.For) and ast.unparse(node.target).startswith("(id,"):
            ids |= list_strings(row.elts[0] for row in node.iter.elts)
    return ids


@pytest.fixture(scope="module")
def flags():
    """By command."""
    context = click.Context(main)
    commands = {verb: main.get_command(context, verb) for verb in main.list_commands(context)}
    return {
        verb: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        for verb, command in commands.items()
    }


def test_every_fix_has_one_entry():
    titles = [title for title, _ in read_sections(DOCS / "findings.md", 3)]
    assert sorted(title.strip("`") for title in titles) == sorted(list_fixes())


@pytest.mark.parametrize("fix", list_fixes().values(), ids=lambda fix: fix.id)
def test_an_entry_says_all_that_a_user_needs(fix):
    entry = dict(read_sections(DOCS / "findings.md", 3))[f"`{fix.id}`"]
    parts = ["When", "Edit", "Prediction", "Trade-off"]
    if entry.lstrip().startswith("- **When:** an experiment"):
        parts.remove("Prediction")

    assert re.findall(r"^- \*\*(.+?):\*\*", entry, re.MULTILINE) == parts
    assert ("*Alters numbers.*" in entry) == fix.alters_numbers


def test_the_warnings_are_those_in_the_code():
    assert list_row_names(read(DOCS / "warnings.md")) == list_warning_ids()


@pytest.mark.parametrize(
    ("command", "document"),
    [
        ("report", schema.Report),
        ("compare", comparison.Comparison),
        ("tune", tuning.Tuning),
        ("try", trying.Judgement),
    ],
)
def test_the_json_keys_are_those_in_the_code(command, document):
    section = dict(read_sections(DOCS / "commands.md", 2))[f"`{command} --json`"]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]

    assert list_row_names(table) <= set(document.__struct_fields__)
    assert [key for key in document.__struct_fields__ if f"`{key}`" not in table] == []


def test_the_run_format_has_every_note_and_fact():
    sections = dict(read_sections(DOCS / "run-format.md", 2))
    notes = {note.__struct_config__.tag for note in get_args(AnyNote)}
    facts = {name.removesuffix("SITE") for name in list_row_names(sections["Facts"])}

    assert list_row_names(sections["Notes"]) - {"note"} == notes
    assert set(list_noted("fact", "name")) - facts == set()


def test_the_code_map_has_every_folder():
    sources = (ROOT / name for name in ("cli", "profiler", "reports", "trainer"))
    folders = {path.parent for source in sources for path in source.rglob("*.py")}
    rows = re.findall(r"^\| `(\S+/)` \|.*`(\S+)` \|$", read(DOCS / "code-map.md"), re.MULTILINE)

    assert folders - {ROOT / folder for folder, _ in rows} == set()
    assert [row for row in rows if not ROOT.joinpath(*row).is_file()] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {file for file, _ in list_links(PAGES[0])} == set()


def test_every_command_and_flag_is_documented(flags):
    code = "\n".join(each for page in PAGES for each in list_code(page))
    documented = {flag.replace("--no-", "--") for flag in FLAG.findall(code)}
    wanted = {x.replace("--no-", "--") for each in flags.values() for x in each if FLAG.match(x)}

    assert [verb for verb in flags if f"`trainprof {verb}" not in read(DOCS / "commands.md")] == []
    assert wanted - documented == set()


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in list_links(page):
        assert file.exists()
        assert not anchor or anchor in list_anchors(file)


@each_page
def test_paths_and_make_targets_exist(page):
    code = "\n".join(list_code(page))
    paths = re.findall(r"(?<![\w/.])(?:benchmarks|cli|docs|profiler|reports|tests)/[\w/.]+", code)
    targets = re.findall(r"^([\w-]+):", read(ROOT / "Makefile"), re.MULTILINE)

    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert set(re.findall(r"^make (\S+)", code, re.MULTILINE)) <= set(targets)


@each_page
def test_documented_flags_exist(page, flags):
    benchmarks = list_strings(walk((ROOT / "benchmarks").glob("*.py")))
    anyones = set().union(*flags.values(), benchmarks, OTHER_PROGRAMS_FLAGS)
    for code in list_code(page):
        # What follows `--` is a command of its own, and the value of `--try` is the script's.
        for part in re.sub(r"'.*?'", "", code).split(" -- "):
            used = set(FLAG.findall(part))
            if command := re.search(r"trainprof(?:\.cli)? ([a-z]+)(.*)", part):
                assert command[1] in flags, code
                assert set(FLAG.findall(command[2])) <= flags[command[1]], code
            elif script := re.match(r"python (benchmarks/\S+)", part):
                assert used <= list_strings(walk([ROOT / script[1]])), code
            elif part.startswith("--"):
                assert used <= anyones, code
