"""Found on PYTHONPATH, just after capture's own, by every Python of a `trainprof tune` trial.

It may be any Python, with or without trainprof, so the trial's code is loaded by path under a
private name.
"""

import importlib
import os
import sys
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from types import CodeType

_HERE = os.path.dirname(os.path.abspath(__file__))
_TUNING = os.path.dirname(_HERE)
_PACKAGE = "_trainprof_trial"


class _Unfiled(SourceFileLoader):
    """Code that names no file is never taken for the user's own in a report."""

    def get_code(self, fullname: str) -> CodeType:
        name = "<trainprof " + os.path.basename(self.path) + ">"
        return compile(self.get_data(self.path), name, "exec")


def _start_trial(encoded: str) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise RuntimeError("it needs Python 3.10 or later")
    spec = ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [os.path.dirname(_TUNING)]
    sys.modules[_PACKAGE] = module_from_spec(spec)
    inside = os.path.join(_TUNING, "inside")
    sys.path_importer_cache[inside] = FileFinder(inside, (_Unfiled, [".py"]))
    importlib.import_module(_PACKAGE + ".tuning.inside.start").start_trial(encoded)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if os.environ.get("TRAINPROF_TRIAL"):
    try:
        _start_trial(os.environ["TRAINPROF_TRIAL"])
    except Exception as error:
        # Python would print this and run the script all the same, with its files unguarded.
        os.write(2, ("trainprof: The trial could not start (" + repr(error) + ").\n").encode())
        os._exit(1)

# The user's own, if there is one, takes this module's place. Python expects the error if not.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
