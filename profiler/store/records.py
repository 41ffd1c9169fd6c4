"""The typed records of a run folder. Readers ignore keys and notes that they do not know."""

from typing import Any

from msgspec import Struct

from ..inside.frames import is_user_file
from ..inside.protocol import Stack

FORMAT = 1

# Where a launch's records came from.
CAPTURED, IMPORTED, ATTACHED = "run", "trace", "attach"

# What made a rehearsal fail.
SCRIPT, CUTS, UNSURE = "script", "cuts", "unsure"


class Header(Struct):
    """`run.json`, which makes a folder a run."""

    format: int


class ReportWarning(Struct, frozen=True):
    """A warning in a report."""

    id: str
    message: str


class Machine(Struct):
    host: str | None = None
    system: str | None = None
    processor: str | None = None
    cores: int | None = None  # those that the launcher may run on
    memory_bytes: int | None = None
    gpus: list[str] = []  # looked for only when training was on the CPU


class ClusterJob(Struct, frozen=True):
    """A job whose nodes or tasks each have a launch."""

    name: str
    attempt: str
    member: str


class Launch(Struct, kw_only=True):
    """`launch.json`: one command run once on one machine. It is rewritten when the command ends."""

    repeat: int = 1  # launches with the same number are the nodes of one job
    origin: str = CAPTURED
    job: ClusterJob | None = None
    command: list[str]  # with words hidden
    hidden: str | None = None  # the name that its user's private folder keeps those under
    tags: list[str] = []  # one for each real word, made with that user's key
    key: str = ""  # tells one such key from another
    keep_text: bool = False
    directory: str
    created: str  # ISO 8601
    version: str
    machine: Machine
    window_start: int = 0
    window_stop: int | None = None  # None: the first epoch
    assignments: list[tuple[str, str]] = []
    will_stop: bool = False  # `--stop` or `--preview` was given
    preview: bool = False
    rehearsed: bool = False  # False in a preview by an earlier release, which has `Cut` notes
    blame: str | None = None  # for a rehearsal's failure: SCRIPT, CUTS or UNSURE
    started_ns: int
    ended_ns: int | None = None
    exit_code: int | None = None  # as a shell gives it: 128 + N after signal N
    stopped: bool = False  # ended by `--stop`
    interrupted: bool = False
    warnings: list[ReportWarning] = []


class ThreadSamples(Struct):
    pid: int
    thread_id: int
    stacks: list[tuple[list[int], int]]  # (indices into the frames, outermost first; count)


class Samples(Struct):
    """`*.samples.json`: what one py-spy saw."""

    per_second: int
    frames: list[tuple[str, int, str]]
    threads: list[ThreadSamples]


class Note(Struct, tag_field="note", kw_only=True):
    """A line of `PID.notes`."""


class ProcessNote(Note, tag="process"):
    """A later one replaces an earlier one."""

    pid: int
    thread_id: int = 0
    rank: int | None = None
    world_size: int | None = None
    python: str | None = None
    torch: str | None = None
    torch_threads: int | None = None
    variables: dict[str, str] = {}
    capture_folder: str = "<none>"
    library_folders: list[str] = []
    main_file: str | None = None

    def is_user_file(self, file: str) -> bool:
        return is_user_file(file, (self.capture_folder, *self.library_folders))


class Loader(Struct, frozen=True):
    samples: int | None
    batches: int | None
    batch_size: int | None
    workers: int | bool  # Earlier versions stored `num_workers=False` as it was given.
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory: bool


class Site(Note, tag="site"):
    """What a mark's code stands for. Each kind uses only some of the fields."""

    code: int
    kind: str
    name: str = ""  # of the data set's class, the module's class or the function
    phase: str | None = None  # assigned, span
    block: bool = False  # assigned: a `with` block, not a function
    fetch: int | None = None  # open: the site of the loader's fetches
    loader: Loader | None = None  # fetch
    wrapped: bool = False  # fetch: an iterator works on each batch before the loop gets it
    module: int | None = None  # forward: tells one module from another
    grad: bool = True  # forward
    training: bool = True  # forward; environment: not called by a function named as a validation
    thinned: bool = False  # optimizer: the forward and backward ahead of it may have no marks
    origin: int | None = None  # call: the site that this is, as reached by `stack`
    stack: Stack = ()


class Stage(Note, tag="stage"):
    name: str
    time_ns: int
    completed: int | None = None  # iterations, when the window closed
    expected_ns: int | None = None  # the window's length, as judged when it opened


class Progress(Note, tag="progress"):
    iterations: int
    goal: int | None


class Workers(Note, tag="workers"):
    site: int
    pids: list[int]


class TraceStart(Note, tag="trace-start"):
    first: int


class TraceEnd(Note, tag="trace-end"):
    last: int
    anchor_ns: int
    end_ns: int


class AuditStart(Note, tag="audit-start"):
    first: int


class AuditEnd(Note, tag="audit-end"):
    last: int


class OwnSamples(Note, tag="samples"):
    """From the sampler inside the process."""

    period: str  # setup or window
    stacks: list[tuple[Stack, int]]


class Cut(Note, tag="cut"):
    """Only in previews by earlier releases: a pass other than training's was ended early."""

    batches: int  # that it had read
    length: int | None  # that it would have read
    paced_batches: int  # the last of those read, which show its pace
    paced_from_ns: int
    time_ns: int


class Skip(Note, tag="skip"):
    """A rehearsal left some turns of a loop out. A later note replaces one with the same time."""

    time_ns: int
    iterations: float
    epochs: float
    # For each kind of turn: how many, and the recorded turns that they are like, as times. These
    # come in one group, or in one from before the skip and one from after it.
    parts: list[tuple[float, list[list[tuple[int, int]]]]]
    is_rest: bool = False  # The rehearsal ended here, with these turns to come.


class Pass(Note, tag="pass"):
    """In a rehearsal, training's innermost loop began anew, or another took its place."""

    time_ns: int
    levels: int  # how many loops of the nest had ended
    has_loader: bool


class Unseen(Note, tag="unseen"):
    reason: str  # python, stream, stopped or stopped-open
    turns: int = 0


class Failure(Note, tag="failure"):
    """The error that ended a rehearsal. Counts and seconds are the real job's, until then."""

    place: tuple[str, int] | None
    message: str
    time_ns: int
    iterations: float
    epochs: float
    seconds: float
    follows_watching: bool  # The rehearsal had begun to watch the loops' counters.
    follows_cut: bool
    follows_side_cut: bool  # A pass such as validation was cut since the last update.
    is_first_chance: bool  # It came at the end of the first pass that was cut, or of the job.
    looks_like_a_gap: bool  # Skipped turns could cause such an error, as an IndexError.
    is_ours: bool  # Its traceback names the rehearsal's own stand-ins for numbers.


class Rehearsed(Note, tag="rehearsed"):
    reached_end: bool
    iterations: float


class WarningNote(Note, tag="warning"):
    id: str
    message: str


class Fact(Note, tag="fact"):
    """Something seen of the program's state. A later value replaces an earlier one."""

    name: str
    value: Any


class TrialNote(Note, tag="trial"):
    """From a process under the guard."""

    event: str  # `protocol` lists them
    detail: str
    place: tuple[str, int] | None = None  # the user's file and line


AnyNote = (
    ProcessNote
    | Site
    | Stage
    | Progress
    | Workers
    | TraceStart
    | TraceEnd
    | AuditStart
    | AuditEnd
    | OwnSamples
    | Cut
    | Skip
    | Pass
    | Unseen
    | Failure
    | Rehearsed
    | WarningNote
    | Fact
    | TrialNote
)
