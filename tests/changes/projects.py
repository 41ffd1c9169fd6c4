"""A user's script on disk, as a run would have recorded it."""

import hashlib

from trainprof.profiler.changes.commands import Command
from trainprof.profiler.changes.patches import apply_to_source
from trainprof.profiler.changes.project import Project
from trainprof.profiler.store.hiding import hide_source


def record(path, *words):
    data = path.read_bytes()
    stored = {str(path): hide_source(data.decode("utf-8-sig", "replace")).splitlines()}
    hashes = {str(path): hashlib.sha256(data).hexdigest()}
    command = ["python", path.name, *words]
    return Project(stored, hashes, Command(command, command), str(path.parent), str(path))


def make_project(folder, code, *words, name="train.py"):
    (folder / name).write_bytes(code.encode())
    project = record(folder / name, *words)
    return project, project.open(str(folder / name))


def apply(edit, file):
    return apply_to_source(edit).get(file, file.data).decode()
