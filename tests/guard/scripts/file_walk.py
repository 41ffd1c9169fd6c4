"""Makes random file operations in the current folder, and prints what each one did."""

import glob
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = ["a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "link", "link/a", "./b", "to-a", "n", "n/a"]


def write(path, mode):
    with open(path, mode) as file:
        file.write(f"<{step}>")


def write_descriptor(path, flags):
    descriptor = os.open(path, flags)
    os.write(descriptor, b"#")
    os.close(descriptor)


def copy_tree(source, target):
    if not os.path.realpath(target).startswith(os.path.realpath(source)):
        shutil.copytree(source, target, symlinks=True)


def describe():
    found = []
    for folder, folders, files in os.walk("."):
        for path in (os.path.join(folder, name) for name in folders + files):
            if os.path.islink(path):
                found.append((path, "->" + os.readlink(path)))
            else:
                found.append((path, Path(path).read_text() if os.path.isfile(path) else "/"))
    return sorted(found)


OPERATIONS = {
    "w": lambda x, _: write(x, "w"),
    "a": lambda x, _: write(x, "a"),
    "x": lambda x, _: write(x, "x"),
    "r+": lambda x, _: write(x, "r+"),
    "os.open": lambda x, _: write_descriptor(x, os.O_WRONLY),
    "os.open trunc": lambda x, _: write_descriptor(x, os.O_RDWR | os.O_TRUNC),
    "read": lambda x, _: Path(x).read_text(),
    "size": lambda x, _: os.path.isfile(x) and os.path.getsize(x),
    "exists": lambda x, _: (os.path.exists(x), os.path.lexists(x), Path(x).is_dir()),
    "listdir": lambda x, _: sorted(os.listdir(x)),
    "glob": lambda x, _: sorted(glob.glob(f"{x}/*")),
    "truncate": lambda x, _: os.truncate(x, 2),
    "touch": lambda x, _: Path(x).touch(),
    "unlink": lambda x, _: Path(x).unlink(),
    "rmdir": lambda x, _: os.rmdir(x),
    "mkdir": lambda x, _: os.mkdir(x),
    "makedirs": lambda x, _: os.makedirs(x, exist_ok=True),
    "rmtree": lambda x, _: shutil.rmtree(x),
    "replace": os.replace,
    "copy": shutil.copy2,
    "copytree": copy_tree,
    "symlink": lambda x, y: os.symlink(os.path.basename(x), y),
}

for folder in sys.argv[1:]:
    os.chdir(folder)
    chance = random.Random(folder)
    for step in range(25):
        name, first, second = chance.choice(list(OPERATIONS)), *chance.choices(NAMES, k=2)
        try:
            result = OPERATIONS[name](first, second)
        except OSError:
            result = "failed"
        print(folder, step, name, first, second, result)
    print(folder, describe())
    os.chdir("..")
