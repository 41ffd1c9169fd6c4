"""The manual names what the code has, and nothing that it lacks."""

import ast
import re
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import click
import pytest

from trainprof import profiler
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
# Of git, Docker and launchers, or in examples of a user's script.
OTHER_PROGRAMS_FLAGS = {
    *("--unsafe-paths", "--cap-add", "--eval_iters"),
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


@pytest.fixture(scope="module")
def generator():
    return SimpleNamespace(**runpy.run_path(DOCS / "generate.py"))


@pytest.fixture(scope="module")
def flags():
    """By command."""
    context = click.Context(main)
    commands = {verb: main.get_command(context, verb) for verb in main.list_commands(context)}
    return {
        verb: {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        for verb, command in commands.items()
    }


@pytest.mark.parametrize("name", ["commands.md", "findings.md", "warnings.md"])
def test_a_generated_list_is_current(name, generator):
    text = read(DOCS / name)

    assert generator.BLOCK.search(text)
    assert generator.update(text) == text, f"docs/{name} is stale. Run `make docs`."


def test_every_fix_is_listed_and_no_other():
    generated, _, written = read(DOCS / "findings.md").partition("<!-- end -->")

    assert list_row_names(generated) == set(list_fixes())
    assert list_row_names(written) <= set(list_fixes())


def test_every_warning_outside_a_table_of_checks_is_described(generator):
    others = {(x, id) for x, meanings in generator.OTHER_WARNINGS.items() for id in meanings}
    checked = {(x, id) for x, module in generator.WARNING_MODULES.items() for id in module.CHECKS}

    assert set(generator.list_raised_warnings()) - checked == others, (
        "Mend OTHER_WARNINGS in docs/generate.py, and run `make docs`."
    )


def test_an_option_is_described_with_its_default_and_without_its_range(generator):
    def describe(**settings):
        option = click.Option(["--size"], metavar="N", show_default=True, **settings)
        return generator.describe_option(option, click.Context(click.Command("verb")))

    positive = click.IntRange(1)

    assert describe(help="A.", type=positive, default=3) == ("`--size N`", "A. Default: 3.")
    assert describe(help="A.  [default: 3; or 4]", type=positive)[1] == "A. Default: 3; or 4."
    assert describe(help="A.", required=True, multiple=True)[1] == "A. Required. Repeatable."


def test_the_public_names_are_documented():
    code = "\n".join(list_code(DOCS / "python-api.md"))

    assert [name for name in profiler.__all__ if not re.search(rf"\b{name}\b", code)] == []


@pytest.mark.parametrize(
    ("command", "document"),
    [
        ("report", schema.Report),
        ("compare", comparison.Comparison),
        ("tune", tuning.Tuning),
        ("try", trying.TryResult),
    ],
)
def test_the_json_keys_are_those_in_the_code(command, document):
    section = dict(read_sections(DOCS / "json.md", 2))[f"`{command} --json`"]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    keys = set(document.__struct_fields__)

    assert list_row_names(table) <= keys
    # The page gives these two once, for every document.
    assert {key for key in keys if f"`{key}`" not in table} == {"format", "warnings"}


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


def test_the_guide_shows_three_commands():
    blocks = "".join(FENCE.findall(read(DOCS / "guide.md")))

    assert re.findall(r"^trainprof (\w+)", blocks, re.MULTILINE) == ["run", "tune", "try"]


def test_every_command_and_flag_is_documented(flags):
    sections = dict(read_sections(DOCS / "commands.md", 2))

    assert list(sections) == list(flags)
    for verb, section in sections.items():
        assert {x for x in flags[verb] if FLAG.match(x)} <= set(FLAG.findall(section)), verb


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
