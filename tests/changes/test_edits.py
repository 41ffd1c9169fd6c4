"""Each kind of edit changes what it aims at, and nothing else."""

import ast

import pytest
from changes.projects import apply

from trainprof.profiler.changes import edits
from trainprof.profiler.changes.patches import combine_edits, is_sound
from trainprof.profiler.changes.statements import (
    copy_after,
    extend_to_readers,
    extend_to_similar_calls,
    list_intervals,
)
from trainprof.profiler.changes.tree import SourceFile


def parse(code):
    return SourceFile("train.py", code.encode(), is_real=True)


def find_statements(file, name):
    return sorted(map(file.statement_of, file.calls(name)), key=file.span)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(a=1, b=2)"),
        ("f(x)  # g(y)", "f(x, a=1, b=2)  # g(y)"),
        ("f((x))", "f((x), a=1, b=2)"),
        ("f('é', x,)", "f('é', x, a=1, b=2,)"),
        ("f(x,\n  y)", "f(x,\n  y, a=1, b=2)"),
        ("f(\n  x,  # (one)\n)", "f(\n  x,  # (one)\n  a=1,\n  b=2,\n)"),
        (f"f(x,\n  {'y' * 90})", f"f(x,\n  {'y' * 90},\n  a=1,\n  b=2)"),
        ("f(x, **options)", 'f(x, **options | {"a": 1, "b": 2})'),
    ],
)
def test_arguments_are_added_in_the_calls_own_layout(before, after):
    file = parse(before)
    added = [edits.add_argument(file, file.calls("f")[0], *pair) for pair in ("a1", "b2")]
    assert apply(edits.require_all(*added), file) == after


@pytest.mark.parametrize("step", ["    ", "  ", "\t"])
def test_a_wrapped_block_is_indented_as_the_file_is(step):
    file = parse("for x in y:\n>f(x,\n>  1)  # why\n\n>f(2)\n>g()\n".replace(">", step))
    edit = edits.wrap(file, find_statements(file, "f"), "with a:")
    expected = "for x in y:\n>with a:\n>>f(x,\n>>  1)  # why\n\n>>f(2)\n>g()\n"
    assert apply(edit, file) == expected.replace(">", step)


@pytest.mark.parametrize("code", ["g(); f()", "if a: f()", 'f("""one\ntwo""")'])
def test_what_indenting_would_change_is_not_wrapped(code):
    file = parse(code)
    assert not edits.wrap(file, find_statements(file, "f"), "with a:")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("g()\nf()  # now\ng()\n", "g()\ng()\n"),
        ("g(); f()\n", "g(); pass\n"),
        ("g()\nif a:\n  if b:\n    f()\n    f()\n", "g()\n"),
        ("if a:\n  f()\n  f()\nelse:\n  g()\n", "if a:\n  pass\nelse:\n  g()\n"),
        ("if a:\n  g()\nelif b:\n  f()\n", "if a:\n  g()\nelif b:\n  pass\n"),
        ("import gc\nimport os\ngc.f(os)\ng(os)\n", "import os\ng(os)\n"),
    ],
)
def test_removing_leaves_valid_code_and_no_unused_import(before, after):
    file = parse(before)
    gone = find_statements(file, "f")
    assert apply(edits.remove(file, *gone) + edits.drop_imports(file, gone), file) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import torch.optim\nf()\n", "import torch.optim\nf()\n"),
        ("import torch.nn as nn\nf()\n", "import torch.nn as nn\nimport torch\nf()\n"),
        ("from torch import nn\nf()\n", "from torch import nn\nimport torch\nf()\n"),
        ('"""Doc."""\nf()\n', '"""Doc."""\nimport torch\nf()\n'),
        ("#!/bin/python\nf()\n", "#!/bin/python\nimport torch\nf()\n"),
        ("def g():\n  import torch\n", "import torch\ndef g():\n  import torch\n"),
    ],
)
def test_torch_is_imported_where_the_name_is_missing(before, after):
    file = parse(before)
    assert apply(edits.import_module(file, "torch"), file) == after


def test_of_two_edits_to_the_same_text_the_earlier_stays():
    file = parse("f(1)\ng(2)\n")
    one, other = (file.calls(name)[0] for name in "fg")
    clashing = [edits.replace(file, one, "h()"), edits.replace(file, one.args[0], "3")]

    together, _ = combine_edits([*clashing, edits.replace(file, other, "i()")])

    assert apply(together, file) == "h()\ni()\n"
    assert combine_edits(clashing) == (clashing[0], [1])
    assert not is_sound(edits.replace(file, one, "h("))


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("f", "f", "if a:\n    with b:\n        f()\ng()\nh()\n"),
        ("f|g", "f", "if a:\n    with b:\n        f()\n    g()\nh()\n"),
        ("f|g", "g", "if a:\n    f()\n    with b:\n        g()\nh()\n"),
        ("f", "f|g", "with b:\n    if a:\n        f()\n    g()\nh()\n"),
        ("f", "g", "if a:\n    f()\nwith b:\n    g()\nh()\n"),
        ("f|g", "g|h", None),
    ],
)
def test_two_new_blocks_nest_and_equal_ones_merge(outer, inner, expected):
    file = parse("f()\ng()\nh()\n")
    first = edits.wrap(file, find_statements(file, outer), "if a:")
    edit = first + edits.wrap(file, find_statements(file, inner), "with b:") + first
    assert (apply(edit, file) if is_sound(edit) else None) == expected


def test_lines_are_added_to_and_removed_from_a_new_block():
    file = parse("for x in y:\n  f()\n  g()\n  h()\n")
    (loop,), (f, g, h) = file.tree.body, file.tree.body[0].body
    edit = edits.wrap(file, [loop], "with a:") + edits.remove(file, g)
    edit += edits.insert_after(file, h, "i()") + edits.insert_before(file, f, "e()")
    edit += edits.insert_after(file, loop, "j()") + edits.insert_before(file, loop, "d()")
    expected = "d()\nwith a:\n  for x in y:\n    e()\n    f()\n    h()\n    i()\nj()\n"
    assert apply(edit, file) == expected


@pytest.mark.parametrize(
    ("counter", "is_interval"),
    [
        *((x, True) for x in ("(n + 1)", "len(seen)", "done", "trainer.global_step")),
        *((x, False) for x in ("rank", "shard", "args.seed", "dist.get_rank()", "'%d'")),
    ],
)
def test_an_interval_counts_something_that_changes_in_the_loop(counter, is_interval):
    file = parse(f"for n in x:\n  seen.append(n)\n  done += 1\n  if {counter} % 8 == 0:\n    f()\n")
    assert bool(list_intervals(file, file.tree.body[0].body[-1].test)) == is_interval


@pytest.mark.parametrize(
    "test", ["rank % 8 == 0 and i % 5 == 0", "(rank % 8 == 0 and i % 5 == 0) or i == 3"]
)
def test_work_that_is_repeated_after_the_loop_keeps_its_rank_test(test):
    file = parse(code := f"for i in x:\n  if {test}:\n    f()\n")
    edit = copy_after(file, find_statements(file, "f"), file.tree.body[0])
    assert apply(edit, file) == f"{code}if rank % 8 == 0:\n  f()\n"


def test_work_that_is_repeated_after_the_loop_keeps_its_conditions_and_comments():
    code = "for i in x:\n  if rank == 0:\n    if i % 5 == 0 and (a or b):\n      f()  # why\ng()\n"
    file = parse(code)
    edit = copy_after(file, find_statements(file, "f"), file.tree.body[0])
    assert apply(edit, file) == code.replace("g()", "if rank == 0 and (a or b):\n  f()  # why\ng()")


@pytest.mark.parametrize(
    "around", ["with a:", "if a:\n    g()\n  else:", "if rank: continue\n  if a:"]
)
def test_work_is_not_taken_out_of_its_context(around):
    file = parse(f"for i in x:\n  {around}\n    f()\n")
    assert not copy_after(file, find_statements(file, "f"), file.tree.body[0])


def test_neighbours_that_do_the_same_work_are_gathered():
    file = parse("torch.seed()\ntorch.save(a)\ntorch.save(b)\nplt.clf()\nplt.plot()\nplt.pause()\n")
    body = file.tree.body

    assert extend_to_similar_calls(file, [body[2]]) == body[1:3]
    assert extend_to_similar_calls(file, [body[4]]) == body[3:]


@pytest.mark.parametrize(
    ("rest", "count"),
    [
        ("  g()\n", 1),
        ("  best = max(best, score)\n  print(best)\n  g()\n", 3),
        ("  h()\n  print(score)\n", 3),
    ],
)
def test_a_result_is_gathered_with_the_lines_that_use_it(rest, count):
    file = parse(f"best = 0\nfor i in x:\n  score = f()\n{rest}")
    assert len(extend_to_readers(file, find_statements(file, "f"))) == count


@pytest.mark.parametrize("text", ['a"); b("', "it's", "a\nb", "c:\\new", "{x}", "données 🌼"])
def test_a_users_text_stays_one_literal(text):
    assert ast.literal_eval(edits.write_literal(text)) == text
