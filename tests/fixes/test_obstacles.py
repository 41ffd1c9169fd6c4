"""A block may run less often only if it does nothing else that later code depends on."""

import ast
import textwrap
from types import SimpleNamespace

import pytest
from changes.projects import make_project

from trainprof.profiler.changes.tree import find
from trainprof.profiler.fixes.periodic.obstacles import find_obstacle
from trainprof.profiler.fixes.periodic.validate_less import find_early_stopping

SCRIPT = """\
import os, shutil, sys, torch
for step, x in enumerate(DataLoader(data)):
    loss = model(x)
    loss.backward()
    optimizer.step()
    if step % {every} == 0:
{block}
{rest}
"""
STOPPER = """
class Stopper:
    def check(self, score):
        self.is_done = score > self.best
"""
EVALUATE = """
def evaluate(net, loader, optimizer=None):
    net.eval()
    total = 0
    for x in loader:
        if x is None:
            raise ValueError
        total += net(x).item()
        if optimizer is not None:
            optimizer.step()
    net.train()
    return total / len(loader)
"""
KEEP = """
def keep(state, is_best):
    torch.save(state, last)
    if is_best:
        shutil.copyfile(last, best)
"""
WATCH = "\nclass Watch:\n    def lap(self, name):\n        self.rows[name] += 1\n"
DECAY = "\ndef outer(o):\n    inner(o)\ndef inner(p):\n    p.param_groups[0][key] /= 2\n"


def read(tmp_path, code):
    """What stands in the way of the first `if` with a modulo."""
    project, file = make_project(tmp_path, code)
    guard = next(x for x in find(file.tree, ast.If) if find(x.test, ast.Mod))
    obstacle = find_obstacle(project, file, guard.body)
    return obstacle and obstacle.describe("logging", file.path)


def read_block(tmp_path, block, rest="", every=10):
    block = textwrap.indent(block, " " * 8)
    return read(tmp_path, SCRIPT.format(block=block, rest=rest, every=every))


def test_the_reason_names_the_line(tmp_path):
    reason = read_block(tmp_path, "print(loss)\nschedule.step()")
    assert reason == "Line 8 also steps `schedule`, so make only the logging rarer."


@pytest.mark.parametrize(
    ("block", "rest", "reason"),
    [
        ("ema.update(model)", "", "steps `ema`"),
        ("evaluate(model, held_out, optimizer)", EVALUATE, "steps `optimizer`"),
        ("data.set_epoch(step)", "", "changes `data`"),
        ("model.requires_grad_(True)", "", "changes `model`"),
        ("clip_grad_norm_(model.parameters(), 1)", "", "changes `model`"),
        ("for group in optimizer.param_groups:\n  group[key] /= 2", "", "`optimizer.param_groups`"),
        ("outer(optimizer)", DECAY, "Line 12 also changes `optimizer.param_groups`"),
        ("rate /= 4", "def update():\n    return w - rate * w.grad", "changes `rate`"),
        ("decay()", "    use(rate)\ndef decay():\n    global rate\n    rate = 0", "changes `rate`"),
        ("weight = torch.log(loss)", "    use(weight)", "changes `weight`"),
        ("score = f()", "    plateau.step(score)", "changes `score`"),
        ("score = f()", "    worst = max(worst, score)\n    if worst: break", "changes `score`"),
        ("scores.append(f())", "    if scores[-1] > 1: break", "changes `scores`"),
        ("stopper.check(f())", f"    if stopper.is_done: break{STOPPER}", "`stopper.is_done`"),
        ("stopper(f())", "    if stopper.is_done: break", "changes `stopper`"),
        ("if f() > best:\n  break", "", "Line 8 can also cut the loop short"),
        ("if f() > best:\n  raise Done", "", "cut the loop short"),
        ("check()", "def check():\n    sys.exit()", "cut the loop short"),
        ("os.remove(name(step - 10))", "", "old file's name"),
        ("old = step - 10\npath = name(old)\npath.unlink()", "", "old file's name"),
        ("if is_best:\n  torch.save(model, path)", "    is_best = f()", "values of `is_best`"),
        ("keep(model, improved)", f"    improved = f(){KEEP}", "values of `improved`"),
        ("print(total / 10)\ntotal = 0", "    total += loss", "running sum `total`"),
        ("print(total / size)\ntotal = 0", "    total += loss", "running sum `total`"),
    ],
)
def test_a_block_that_does_more_is_refused(tmp_path, block, rest, reason):
    assert reason in read_block(tmp_path, block, rest)


@pytest.mark.parametrize(
    ("block", "rest"),
    [
        ("print(evaluate(model, held_out))", EVALUATE),
        ("history.append(f())", "plt.plot(history)\nbest = max(history)\nprint(best)"),
        ("scores[step] = f()", "file.write(json.dumps(scores))"),
        ("watch.lap(name)", f"    watch.lap(other)\nprint(watch.rows){WATCH}"),
        ("clock.lap(name)", "clock = Stopwatch()\nclock.save(path)"),
        ("board.add_scalar(loss)", "board = SummaryWriter()\nuse(board)"),
        ("loop.set_postfix(loss=loss)\nax.step(a, b)", "loop = tqdm(data)\nuse(loop, ax)"),
        ("for x in held_out:\n  loss = model(x)\n  if loss: break", ""),
        ("n = 0\nfor x in held_out:\n  n += 1\nprint(n / 5)", "n = 0\nn += 1"),
        ("score = f()\nif score < best or always:\n  best = score\n  torch.save(model, path)", ""),
        ("if rank == 0 and step > 0:\n  model.save_pretrained(path)", ""),
        ("torch.save(model, path + end)\nos.replace(path + end, path)", ""),
        ("print(total / every)\ntotal = 0", "    total += loss"),
        ("print(total / count)\ntotal = count = 0", "    total += loss\n    count += 1"),
    ],
)
def test_a_block_that_only_reports_passes(tmp_path, block, rest):
    assert read_block(tmp_path, block, rest, "every") is None


@pytest.mark.parametrize(("use", "is_refused"), [("print(fit())", False), ("pick(fit())", True)])
def test_a_returned_value_is_followed_to_its_caller(tmp_path, use, is_refused):
    code = (
        "def fit():\n for step in steps:\n  if step % 5:\n   scores.append(f())\n return scores\n"
    )
    assert bool(read(tmp_path, code + use)) == is_refused


@pytest.mark.parametrize(("use", "is_refused"), [("print", False), ("self.model", True)])
def test_an_attribute_is_followed_through_its_class(tmp_path, use, is_refused):
    code = f"""
class Trainer:
    def fit(self):
        for step in steps:
            self.update()
            if step % 5:
                self.validate()
    def validate(self):
        self.score = f(self.model)
    def update(self):
        {use}(self.score)
"""
    assert bool(read(tmp_path, code)) == is_refused


@pytest.mark.parametrize(
    "made", ["EarlyStopping", "EarlyStoppingCallback", "ReduceLROnPlateau", ""]
)
def test_a_framework_may_count_validations(tmp_path, made):
    project, _ = make_project(tmp_path, f"import lightning\nhelper = {made}()\n")
    obstacle = find_early_stopping(SimpleNamespace(project=project, framework="lightning"))
    assert (obstacle and obstacle.line) == (2 if made else None)
