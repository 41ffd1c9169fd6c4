"""Keeps a run that is cut short from changing anything outside itself: docs/safety.md.

`install.py` puts each Python under the guard, and `halting.py` stops one without harm.

job         The user's command, and every process that it starts.
scratch     A temporary folder that takes all that the job writes.
overlay     The job's view of the files: the real ones, with its changes in scratch laid over them.
supervisor  On Linux, the process that answers the job's system calls: `kernel/`.
fallback    Without a supervisor, each Python diverts its own calls: `fallback/`.
hooks       The profiler's `sitecustomize`, without which a Python is neither profiled nor stopped.
"""
