"""What a Python tells its supervisor. Each is a path that exists only if a supervisor hears it."""

import posix

SUFFIX = ".trainprof-message"
HOOKED = "/hooked" + SUFFIX  # This process has the profiler's hooks.
CHECKED = "/checked" + SUFFIX  # This thread's next connection has what it sends checked.
TRAINS = "/trains" + SUFFIX  # The command is over when this process is.
SPANS_NODES = "/spans-nodes" + SUFFIX  # After /PORT: ranks on other machines meet on that port.


def tell(message: str) -> bool:
    return posix.access(message, posix.F_OK)
