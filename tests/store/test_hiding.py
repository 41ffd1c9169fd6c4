"""What source, commands, messages and traces keep, and what they hide."""

import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainprof.profiler.inside.hiding.command import hide_command
from trainprof.profiler.inside.hiding.messages import hide_message
from trainprof.profiler.inside.hiding.trace import hide_trace
from trainprof.profiler.launch.jobs import find_job
from trainprof.profiler.launch.sources import store_sources
from trainprof.profiler.store.folder import write_json
from trainprof.profiler.store.hiding import hide_literals, hide_source
from trainprof.profiler.store.records import ProcessNote, Samples

SECRET = "zq7horse"


@pytest.mark.parametrize(
    ("source", "stored"),
    [
        ('connect("bob", b"x1")  # or x2', 'connect("***", b"***")'),
        (
            "f\"a {x.item():.3f} b {d['k']!r:>{n}} {y:k9z}\"",
            "f\"***{x.item():.3f}***{d['***']!r:>{n}} {y:***}\"",
        ),
        ('def f():\n    """Say\n    "so".\n    """', 'def f():\n    """***\n\n    """'),
        ("x = 'one \\\ntwo'", "x = '***\\\n'"),
        ("pin, key = 90190190, 0xDEADBEEF", "pin, key = ___, ___"),
        ('f("--x1")', 'f("***")'),
        ("%env KEY=x1\nif a:\n    !login bob's x2\n    f(1)", '"***"\nif a:\n    "***"\n    f(1)'),
        ("%%bash\nKEY=x1", '"***"\n"***"'),
        ('f(1)\nx = "never closed\ng(2)', 'f(1)\n"***"\ng(2)'),
    ],
)
def test_source_loses_its_text(source, stored):
    assert hide_source(source) == stored


@pytest.mark.parametrize(
    "source",
    [
        'x.to("cuda:0"), tokenize(padding="max_length"), batch["input_ids"], ""',
        'parser.add_argument("-j", "--num-workers", action="store_true")',
        "50257, 128256, 1_000_000, 2147483647, 1048576, 3e-4, 0.48145466, 0xFF, resnet1234567",
    ],
)
def test_source_keeps_what_the_advice_needs(source):
    assert hide_source(source) == source


def test_a_field_may_hold_its_strings_own_quotes_as_since_python_3_12():
    assert hide_literals('f"x1{d["x2"]}x3"') == 'f"***{d["***"]}***"'


PIECES = [SECRET, " ", "#", "'", '"', "\\", "\\\\", "\n", "\\\n", "{", "}", "{{", "{x}", ":", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
STRINGS = st.builds(
    lambda prefix, quote, text: prefix + quote + text + quote,
    st.sampled_from(["", "f", "r", "b", "rf"]),
    st.sampled_from(['"', "'", '"""']),
    TEXTS,
)
FORMS = ["a = {}", "f({}, {})", "a = [\n    {},  # it's zq7horse\n    {},\n]", "if a:\n    {}"]
STATEMENTS = st.builds(str.format, st.sampled_from(FORMS), STRINGS, STRINGS)


def outline(tree):
    return [(type(x), x.lineno, x.end_lineno) for x in ast.walk(tree) if isinstance(x, ast.stmt)]


@pytest.mark.filterwarnings("ignore:invalid escape")
@settings(max_examples=400)
@given(st.lists(STATEMENTS, min_size=1, max_size=2), st.sampled_from(["\n", "\r\n"]))
def test_any_source_becomes_valid_python_with_the_same_lines(statements, newline):
    source = "\n".join(statements).replace("\n", newline)
    stored = hide_source(source)
    after = ast.parse(stored)
    assert stored.count("\n") == source.count("\n")
    try:
        before = ast.parse(source)
    except SyntaxError:
        return
    assert outline(after) == outline(before)
    names = [x.id for x in ast.walk(before) if isinstance(x, ast.Name)]
    assert stored.count(SECRET) == "".join(names).count(SECRET)


def test_a_library_is_stored_around_its_sampled_lines_and_a_users_file_whole(tmp_path):
    lines = [f"x = {number}" for number in range(1, 31)]
    lines[9:18] = ['"""', *[SECRET] * 7, '"""']  # It opens above the lines that are stored.
    library, script = tmp_path / "site-packages" / "library.py", tmp_path / "train.py"
    library.parent.mkdir()
    for path in (library, script):
        path.write_text("\n".join(lines))
    frames = [(str(library), number, "f") for number in (2, 19, 99)]
    write_json(tmp_path / "1.samples.json", Samples(100, frames, []))

    store_sources(tmp_path, [str(script)], ProcessNote(1, capture_folder="/capture"))

    lines[9:17] = ['"""***', *[""] * 7]
    assert json.loads((tmp_path / "sources.json").read_text()) == {
        str(script): lines,
        str(library): [*lines[:5], *[""] * 10, *lines[15:22]],
    }


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        (
            "env OMP_NUM_THREADS=1 KEY=x1 sh -m a.b train.py",
            "env OMP_NUM_THREADS=1 KEY=*** sh -m a.b train.py",
        ),
        ("train.py -m x1 -px2 -p x3 --db=x4 x5", "train.py -m *** *** -p *** --db=*** ***"),
        (
            "--lr 3e-4 --gpus 0,1 --amp True --pin 90190190",
            "--lr 3e-4 --gpus 0,1 --amp True --pin ***",
        ),
        (
            "--model org/net-2 model.dtype=mine --model-key x1",
            "--model org/net-2 model.dtype=mine --model-key ***",
        ),
        ("--model https://bob:x1@host/m --data . data=gone", "--model *** --data . data=***"),
        ("eDE9== --password x1=x2 --opts lr=0.1", "*** --password *** --opts lr=0.1"),
    ],
)
def test_a_command_keeps_only_what_is_known(tmp_path, command, stored):
    (tmp_path / "train.py").touch()
    assert hide_command(command.split(), str(tmp_path)) == stored.split()


def test_the_nodes_of_a_job_agree_on_its_name_without_storing_it():
    jobs = [find_job(["torchrun", "--nnodes=2", f"--rdzv-id={x}"], {}) for x in ("x1", "x1", "x2")]
    assert jobs[0] == jobs[1] != jobs[2]
    assert "x1" not in repr(jobs[0])


def test_a_message_keeps_its_known_words():
    memory = "CUDA out of memory. Tried to allocate 20.00 MiB."
    assert hide_message(memory) == memory
    assert hide_message(f"out of memory at https://bob:{SECRET}@host") == "out of memory at ***"
    assert hide_message(f"Sign(key={SECRET}, p=0.5)", "Sign key p") == "Sign(key=***, p=0.5)"


@pytest.mark.parametrize("label", [SECRET, f'say "{SECRET}" now', f"C:\\x\\{SECRET}"])
@pytest.mark.parametrize("category", ["user_annotation", "gpu_user_annotation", "Operator"])
def test_a_trace_loses_its_labels_and_metadata_and_no_digit_of_a_time(label, category):
    time = "1790857026000000.123"
    text = f"""{{"{SECRET}": "{SECRET}", "distributedInfo": {{"rank": 1, "x": "{SECRET}"}},
      "traceEvents": [
      {{"ph": "X", "cat": "{category}", "name": "{label}", "pid": 1, "tid": 1, "ts": {time}}},
      {{"ph": "M", "name": "process_name", "args": {{"name": "python --key {SECRET}"}}}},
      {{"ph": "X", "cat": "cpu_op", "name": "aten::mm",
        "args": {{"Concrete Inputs": ["[1, 2]", "{SECRET}"], "note": "{SECRET}", "Ev Idx": 3}}}}
    ]}}""".encode()
    stored = b"".join(hide_trace(text[at : at + 7] for at in range(0, len(text), 7))).decode()

    assert SECRET not in stored
    assert time in stored
    trace = json.loads(stored)
    assert trace["distributedInfo"]["rank"] == 1
    assert [each["name"] for each in trace["traceEvents"]] == ["*** 1", "process_name", "aten::mm"]
    assert trace["traceEvents"][2]["args"] == {"Concrete Inputs": ["[1, 2]", ""], "Ev Idx": 3}
