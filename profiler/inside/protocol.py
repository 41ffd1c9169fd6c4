"""The words that capture writes and everything after it reads. docs/run-format.md describes them.

A process's files are append-only, so that any prefix of them can be read.

`PID.marks` is a series of blocks: a little-endian uint32 length, then that many bytes of zlib data
which hold n int64 times in nanoseconds followed by n uint32 codes. A code below `FIRST_SITE` is one
of the constants here. Any other enters the call that its `site` note describes.

`PID.lags` has the same blocks. A time there is a mark's, and its code is the microseconds by which
the device lagged behind that mark.

So has `PID.pauses`. A time there ends some work of the profiler's own that was too brief to mark,
and its code is that work's nanoseconds.

`PID.notes` has one JSON object a line, told apart by the key `note`.
"""

import os

# First on PYTHONPATH, it brings capture and the guard into a Python.
HOOKS_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")

EXIT = 0  # the innermost open call returned
UPDATE = 1  # an iteration's first weight update is done
UPDATE_AGAIN = 2  # so is a further one, by another optimizer on the same batch
STEP = 3  # the user's own `step()`: an iteration ends here
EXHAUSTED = 4  # the open fetch found its loader at an end
RETURNED = 5  # the function that held a side pass, or an update by hand, returned
RECOUNT = 6  # the updates so far changed no weight, and were not iterations after all
FIRST_SITE = 16

# The kinds of site. The phases in `phases.CLAIMS` are kinds too.
OPEN = "open"  # a DataLoader makes its iterator, and starts its workers
FETCH = "fetch"
CLOSE = "close"  # an iterator that was dropped early stops its workers
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
GRAPH = "graph"  # the replay of a CUDA graph that holds an update
ZERO_GRAD = "zero_grad"
COMMUNICATION = "communication"
ENVIRONMENT = "environment"  # a step of one, in reinforcement learning
SPAN = "span"  # in an imported trace: a phase, with its part as the name
CALL = "call"  # another site, as reached by one stack
ASSIGNED = "assigned"  # a block or function that the user put in a phase
OVERHEAD = "overhead"  # the profiler's own work

# The stages of a process, in order.
TRAINING = "training"
WINDOW_OPEN = "window-open"
WINDOW_CLOSED = "window-closed"
REHEARSING = "rehearsing"
CAPTURED = "captured"
HALTED = "halted"
ENDED = "ended"

# The periods in which stacks are sampled. Only a rehearsal has the early and the later one.
SETUP, EARLY, WINDOW, LATER = "setup", "early", "window", "later"
SAMPLED_PERIODS = {"": SETUP, TRAINING: EARLY, WINDOW_OPEN: WINDOW, REHEARSING: LATER}

# Files by which the launcher answers. The second holds py-spy's samples a second, if it attached.
NO_PY_SPY = "no-py-spy"
ATTACHED_SUFFIX = ".attached"

# The events of a `trial` note, which a process under the guard writes.
SKIPPED = "skipped"  # an upload or the like was left out
DENIED = "denied"  # a call failed because of the guard
REFUSED = "ended"  # the run must end
FINISHED = "finished"  # training is over, and a wrapper was about to start another program
WAITED = "waited"  # the seconds for which the supervisor held the setup up

# How long `--stop` waits for a save.
MOST_SAVE_SECONDS = 60
UNFINISHED = (
    f"A file was still being written {MOST_SAVE_SECONDS} s after the run was cut short, and may "
    "be incomplete. Check the script's latest checkpoint before you use it."
)

# The facts that hold a stack with its time: the user's lines, taken a few times a second all
# through the run, and the stack of a plot, a log or a save.
WHOLE_RUN_STACK, PERIODIC_STACK = "glance", "glimpse"

# A span in the torch.profiler trace whose time is known on the phase clock too.
ANCHOR = "trainprof anchor"

SAMPLES_PER_SECOND = 100
ENOUGH_SAMPLES = 120  # in a window

# (file, line, function), outermost first.
Stack = tuple[tuple[str, int, str], ...]
