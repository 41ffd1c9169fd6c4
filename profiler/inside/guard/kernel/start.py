"""Runs a command under a supervisor: `python -I -S start.py COMMAND...`"""

import importlib
import importlib.util
import os
import signal
import sys

_INSIDE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_PACKAGE = "_trainprof_inside"


def _main(command: list[str]) -> None:
    spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(_INSIDE, "__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    settings, supervisor, processes = (
        importlib.import_module(f"{_PACKAGE}.guard.{name}")
        for name in ("settings", "kernel.supervisor", "processes")
    )
    # Python has added to its variables and ignores two signals, and the command must see neither.
    variables = processes.read_variables(os.getpid())
    supervisor.supervise(settings.GuardSettings.decode(variables[settings.GUARD_VARIABLE]), True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        sys.exit(f"trainprof: Cannot run {command[0]!r}: {error.strerror}.")


if __name__ == "__main__":
    _main(sys.argv[1:])
