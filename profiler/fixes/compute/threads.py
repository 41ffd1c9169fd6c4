"""There are more threads than cores: torch's own, or a pool in each loader worker."""

import ast
from collections.abc import Iterator

import numpy as np

from ... import units
from ...changes.edits import NO_EDIT, Edit
from ...changes.origins import set_argument
from ...changes.project import frame_of
from ...changes.tree import SourceFile
from ...store.facts import TorchSettings
from ..common.case import Case
from ..common.loaders import LoaderUse
from ..fix import Change, Fix, is_compute

_SETTER = "set_num_threads"
_LEAST_COMPUTE, _LEAST_TRIED = 0.2, 0.5  # of the run, for a finding and for an experiment
_LEAST_POOL = 1.3  # busy threads in one worker. Python's own take turns, and count as one.
_SMALL_OPERATOR_SECONDS = 100e-6  # Waking a second thread costs a good part of this.
TRADE_OFF = "Sums are taken in another order, so the last digits of results may change."


def detect(case: Case) -> Iterator[Change]:
    yield from list(_detect_worker_pools(case)) or _detect_torch_threads(case)


def experiment(case: Case) -> Change | None:
    present = _count_threads(case)
    if not present or not case.cores or case.is_on_device or case.share("compute") < _LEAST_TRIED:
        return None
    count, calls = _count_fitting_threads(case), case.operators
    if count <= present:
        seconds = calls.seconds[calls.within("compute")] if calls else np.zeros(0)
        is_small = seconds[seconds < _SMALL_OPERATOR_SECONDS].sum() > seconds.sum() / 2
        count = present // 2 if is_small else 0
    elif case.find_call(_SETTER):  # The user chose this number.
        count = 0
    if not count:
        return None
    title = units.count(count, "torch thread")
    return Change(
        title=title,
        edit=set_threads(case, count),
        trade_off=TRADE_OFF,
        expects=lambda after: _count_threads(after) == count,
    )


def _detect_worker_pools(case: Case) -> Iterator[Change]:
    """torch limits its own threads in a worker, but not those of NumPy's BLAS or of OpenCV."""
    loader = case.training_loader
    if not loader or not case.cores or not (wanted := _count_worker_threads(case, loader)):
        return
    workers = loader.settings.workers
    names = ["OPENBLAS_NUM_THREADS"]
    if any(b"cv2" in file.data for file in case.project.files):
        names.append("OPENCV_FOR_THREADS_NUM")
    yield Change(
        title="Each loader worker runs a pool of threads",
        key="workers",
        place=case.hottest_frame(loader.samples) or loader.place,
        evidence=f"{units.count(workers, 'worker')} had {wanted:.1f} threads running or waiting, "
        f"on {units.count(max(1, round(case.cores)), 'core')}. NumPy's BLAS and OpenCV each start "
        "a pool in every process.",
        action="Give each worker one thread.",
        trade_off="NumPy's products in the main process use one thread too.",
        params={"threads": 1},
        affected_share=case.share("data") + case.share("compute"),
        excludes=("loader-workers",),
        explains=lambda sample: sample.phase in ("data", "compute"),
        edit=Edit(variables=tuple((name, "1") for name in names)),
    )


def _detect_torch_threads(case: Case) -> Iterator[Change]:
    present = _count_threads(case)
    if not present or not case.cores or case.is_on_device or case.share("compute") < _LEAST_COMPUTE:
        return
    fitting, ranks, loading = (
        _count_fitting_threads(case),
        case.local_ranks,
        _count_loading_cores(case),
    )
    if present <= fitting:
        return
    evidence = f"torch runs {present} threads"
    evidence += f" in each of {ranks} processes" if ranks > 1 else ""
    evidence += f", beside loader workers that fill {loading} more," if loading else ""
    evidence += f" on {units.count(max(1, round(case.cores)), 'core')}."
    call = _find_setting(case)
    yield Change(
        title="There are more threads than cores",
        place=frame_of(*call) if call else case.hottest_compute_line,
        evidence=f"{evidence} Each operator waits for its slowest thread.",
        action=f"Use {units.count(fitting, 'thread')}{' in each process' if ranks > 1 else ''}.",
        snippet=f"torch.set_num_threads({fitting})  # or start with OMP_NUM_THREADS={fitting}",
        trade_off=TRADE_OFF,
        params={"threads": fitting},
        affected_share=case.share("compute"),
        explains=is_compute,
        edit=set_threads(case, fitting),
        expects=lambda after: _count_threads(after) == fitting,
    )


def _count_threads(case: Case) -> int | None:
    settings = case.fact("settings", TorchSettings)
    return settings.threads if settings else case.report.environment.torch_threads


def _find_setting(case: Case) -> tuple[SourceFile, ast.Call] | None:
    """The call that set today's count, and not one that puts the old count back after the loop."""
    calls = [
        x for x in case.calls_of(_SETTER) if x.details.get("count") in (None, _count_threads(case))
    ]
    return case.project.call_in((calls[-1].frame,), _SETTER) if calls else None


def _count_loading_cores(case: Case) -> int:
    has_workers = any(loader.settings.workers for loader in case.loaders)
    return int(case.load.workers) if case.load and has_workers else 0


def _count_fitting_threads(case: Case) -> int:
    return max(1, round(case.cores or 1) // case.local_ranks - _count_loading_cores(case))


def set_threads(case: Case, count: int) -> Edit:
    if found := _find_setting(case):
        return set_argument(case.project, *found, "num", count, _count_threads(case), 0, "thread")
    is_set_by_library = bool(case.calls_of(_SETTER))
    return NO_EDIT if is_set_by_library else Edit(variables=(("OMP_NUM_THREADS", str(count)),))


def _count_worker_threads(case: Case, loader: LoaderUse) -> float | None:
    """The workers' threads that want a core, if each runs several and the cores are too few."""
    load = case.load
    if not load or not case.cores or not loader.settings.workers:
        return None
    workers = sum(each.settings.workers for each in case.loaders if each.samples or each is loader)
    wanted = load.workers + (load.workers_queued or 0.0)
    is_crowded = wanted + load.trainer >= case.cores / case.local_ranks
    return wanted if wanted >= _LEAST_POOL * workers and is_crowded else None


FIX = Fix("threads", "fewer threads", "compute", detect, experiment)
