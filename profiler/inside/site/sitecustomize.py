"""Found first on PYTHONPATH by every Python that trainprof starts.

It may be any Python, with or without trainprof, so capture is loaded by path under a private name.
"""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_INSIDE = os.path.dirname(_HERE)
_PACKAGE = "_trainprof_inside"
_ANY_MESSAGE = "/any.trainprof-message"


def _load(name: str) -> ModuleType:
    if _PACKAGE not in sys.modules:
        file = os.path.join(_INSIDE, "__init__.py")
        spec = importlib.util.spec_from_file_location(_PACKAGE, file)
        assert spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(_PACKAGE + "." + name)


def _run_hidden_sitecustomize() -> None:
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_GUARD = os.environ.get("TRAINPROF_GUARD", "")
try:
    if "TRAINPROF_PRELOAD" in os.environ:
        _load("fork_server").serve()
    _CAPTURE = os.environ.get("TRAINPROF_CAPTURE", "")
    _GUARD = os.environ.get("TRAINPROF_GUARD", "")
    # An old Python, as a system's tools may have, can do without hooks if it has a supervisor.
    if _GUARD and (sys.version_info >= (3, 10) or not os.access(_ANY_MESSAGE, os.F_OK)):
        _load("guard.install").guard_process(_GUARD)
    if _CAPTURE and sys.version_info >= (3, 10):
        _load("injection").inject(_CAPTURE)
except Exception as error:
    sys.stderr.write("trainprof: Profiling could not start (" + str(error) + ").\n")
    if _GUARD:  # The whole job would run, and perhaps unguarded.
        sys.stderr.flush()
        os._exit(1)
_run_hidden_sitecustomize()
