"""Runs scripts in forked children, so that torch is imported only once. See patching.py.

`python forker.py MODULE...` imports those too, reads a JSON request from each line of its input,
and answers each with the child's exit code.
"""

import ast
import contextlib
import importlib
import json
import multiprocessing
import os
import sys
import time
import types
import warnings
from collections import Counter
from pathlib import Path

import torch._dynamo  # The first optimizer would import it.

from trainprof.profiler import api
from trainprof.profiler.changes.tree import find, last_name
from trainprof.profiler.launch.resources import machine_rates


def run(folder, command, options, env):
    """With options it is profiled. Without, its own lines' calls are counted, and do not sleep."""
    os.chdir(folder)
    for name, value in env.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    for number, name in ((1, "stdout.txt"), (2, "stderr.txt")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    script = Path(folder, command[0])
    sys.argv, sys.path[0] = command, folder
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script)
    tree = ast.parse(script.read_bytes())
    if options is not None:
        with api.profile("run", **options):
            exec(compile(tree, script, "exec"), vars(main))
        return

    def count(name, function):
        if not torch.compiler.is_compiling():
            calls[name] += 1
        return (lambda _: None) if function is time.sleep else function

    calls, main._count = Counter(), count
    for call in find(tree, ast.Call):
        arguments = [ast.Constant(last_name(call.func)), call.func]
        call.func = ast.Call(ast.Name("_count", ast.Load()), arguments, [])
    with contextlib.suppress(SystemExit):
        exec(compile(ast.fix_missing_locations(tree), script, "exec"), vars(main))
    Path(folder, "calls.json").write_text(json.dumps(calls))


itself = sys.modules[__name__]  # It outlives its place as __main__.
api.Profile._write_reports = lambda _: None  # No test here reads the page, which takes a second.
machine_rates._retime_slow_operators = (
    lambda *_: []
)  # It starts a Python. See test_slow_operator.py.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for module in sys.argv[1:]:
        importlib.import_module(module)
for line in sys.stdin:
    child = multiprocessing.get_context("fork").Process(target=run, kwargs=json.loads(line))
    child.start()
    child.join()
    print(child.exitcode, flush=True)
