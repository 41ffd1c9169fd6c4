"""A value is followed to where its user would change it, or else not at all."""

import pytest
from changes.projects import apply, make_project

from trainprof.profiler.changes.commands import Command
from trainprof.profiler.changes.patches import apply_to_command
from trainprof.profiler.changes.values import find_paths, set_argument, set_switch

FLAG = "p.add_argument('-j', '--workers', type=int, default=2)\n"


def set_workers(tmp_path, code, *words, present=2, value=6):
    """The new source and the new arguments. None if there is no edit."""
    project, file = make_project(tmp_path, code, *words)
    edit = set_argument(project, file, file.calls("Loader")[0], "workers", value, present, 1)
    return (apply(edit, file), apply_to_command(edit, project.command)[2:]) if edit else None


@pytest.mark.parametrize(
    "code",
    [
        "Loader(rows, workers=@)  # two, as 2 are free\n",
        "Loader(rows, @)\n",
        "WORKERS = @\nOTHER = 2\nLoader(rows, workers=WORKERS)\n",
        "WORKERS: int = @\ndef main():\n    Loader(rows, workers=WORKERS)\n",
        "size, count = 2, @\nLoader(rows, workers=count)\n",
        "def load(rows, n=@):\n    return Loader(rows, workers=n)\nload(rows)\n",
        "def load(rows, n=1):\n    return Loader(rows, workers=n)\nload(rows, @)\n",
        "class A:\n def __init__(self, n):\n  self.n = n\n def f(self):\n  Loader(1, self.n)\nA(@)",
        "Loader(rows, workers=@ if fast else 0)\n",
        "options = {'workers': @, 'size': 2}\nLoader(rows, **options)\n",
        "options = dict(workers=@)\nLoader(rows, **options)\n",
    ],
)
def test_a_literal_is_changed_where_it_stands(tmp_path, code):
    assert set_workers(tmp_path, code.replace("@", "2")) == (code.replace("@", "6"), [])


def test_a_product_changes_its_literal_factor(tmp_path):
    code = "GPUS = 2\nLoader(rows, workers=GPUS * 1)\n"

    assert set_workers(tmp_path, code) == (code.replace("* 1", "* 3"), [])
    assert set_workers(tmp_path, code, value=5) is None


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ("", "--workers 6"),
        ("-j 2 data", "-j 6 data"),
        ("--workers=2", "--workers=6"),
        ("--workers 9 --epochs 2 --workers 2", "--workers 9 --epochs 2 --workers 6"),
    ],
)
def test_a_flag_is_changed_on_the_command_line(tmp_path, given, changed):
    code = FLAG + "options = {'workers': args.workers}\nLoader(rows, **options)\n"
    assert set_workers(tmp_path, code, *given.split()) == (code, changed.split())


def test_a_setting_on_the_command_line_is_changed_whatever_parses_it(tmp_path):
    code = "Loader(rows, workers=config.data.workers)\n"
    assert set_workers(tmp_path, code, "data.workers=2") == (code, ["data.workers=6"])


@pytest.mark.parametrize(
    "code",
    [
        "Loader(rows, workers=config.data.workers)\n",
        "Loader(rows, workers=config['workers'])\n",
        "Loader(rows, workers=os.cpu_count())\n",
        "n = 4\nLoader(rows, workers=n)\n",  # The run was seen to have 2.
        "if a:\n    n = 2\nelse:\n    n = 2\nLoader(rows, workers=n)\n",
        "n = 2\nexec(open('settings.py').read())\nLoader(rows, workers=n)\n",
        "a = b\nb = a\nLoader(rows, workers=a)\n",
        FLAG.replace("2", "4") + "Loader(rows, workers=args.workers)\n",
    ],
)
def test_what_cannot_be_followed_gets_no_edit(tmp_path, code):
    assert set_workers(tmp_path, code) is None


@pytest.mark.parametrize(("default", "value"), [(2, None), (True, False), (0.25, 40)])
def test_a_flag_is_not_given_what_its_parser_would_misread(tmp_path, default, value):
    code = FLAG.replace("2", str(default)) + "Loader(rows, workers=args.workers)\n"
    assert set_workers(tmp_path, code, present=default, value=value) is None


def test_no_flag_is_added_to_a_wrapper_that_may_not_pass_it_on(tmp_path):
    project, file = make_project(tmp_path, FLAG + "Loader(rows, workers=args.workers)\n")
    project.launched = Command(*[["bash", "train.sh"]] * 2)
    assert not set_argument(project, file, file.calls("Loader")[0], "workers", 6, 2)


def test_a_switch_is_turned_on_once(tmp_path):
    project, _ = make_project(tmp_path, "p.add_argument('--channels-last', action='store_true')")
    edit = set_switch(project, "channels_last")

    assert apply_to_command(edit, ["x"]) == ["x", "--channels-last"]
    assert apply_to_command(edit, ["x", "--channels-last"]) == ["x", "--channels-last"]
    assert not set_switch(project, "compile")


def test_a_path_is_told_from_a_key_that_is_spelled_like_it(tmp_path):
    code = "p.add_argument('data')\nFolder('data')\nx = {'data': 1}['data']\n"
    project, file = make_project(tmp_path, code)
    (origin,) = find_paths(project, str(tmp_path / "data").__eq__)
    assert apply(origin.set("data-64"), file) == code.replace("Folder('data", "Folder('data-64")
