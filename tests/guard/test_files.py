"""`guarded` asserts, after every run, that the project's files are exactly as they were."""

import py_compile
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from trainprof.profiler.inside.guard.overlay import MOST_COPIED_BYTES

WALK = Path(__file__).with_name("scripts") / "file_walk.py"


def plant_tree(folder):
    (folder / "d" / "e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (folder / name).write_text(f"real {name}")
    (folder / "link").symlink_to("d")
    (folder / "to-a").symlink_to("a")


@pytest.mark.parametrize("batch", range(12))
def test_random_operations_give_what_a_real_file_system_gives(either_guard, tmp_path, batch):
    # The overlay takes a slower path once a link has changed, so each process walks only a few.
    names = [f"walk-{batch}-{number}" for number in range(4)]
    for name in names:
        plant_tree(either_guard.project / name)
        plant_tree(tmp_path / "real" / name)
    real = subprocess.check_output([sys.executable, WALK, *names], cwd=tmp_path / "real", text=True)
    assert either_guard.print(WALK, *names).splitlines() == real.splitlines()


def test_a_checkpoint_is_rotated_in_scratch_and_the_next_trial_starts_afresh(either_guard):
    code = """
        import os, tempfile
        print(sorted(os.listdir("checkpoints")), open("checkpoints/last.pt").read())
        with tempfile.NamedTemporaryFile("w", dir="checkpoints", delete=False) as file:
            file.write("50 iterations")
        os.link("checkpoints/last.pt", "checkpoints/previous.pt")
        open("checkpoints/previous.pt", "a").write("!")
        os.unlink("checkpoints/last.pt")
        os.rename(file.name, "checkpoints/last.pt")
        print(sorted(os.listdir("checkpoints")), open("checkpoints/last.pt").read())
    """
    for _ in range(2):
        assert either_guard.print(code).splitlines() == [
            "['last.pt'] a week of training",
            "['last.pt', 'previous.pt'] 50 iterations",
        ]


def test_children_share_the_view(either_guard):
    code = """
        import multiprocessing, os, subprocess, sys
        child = multiprocessing.get_context("fork").Process(target=os.remove, args=["log.txt"])
        child.start(), child.join()
        subprocess.run([sys.executable, "-c", "open('new', 'w').write('from a child')"], check=True)
        print(sorted(os.listdir()), open("new").read())
    """
    assert either_guard.print(code) == "['checkpoints', 'new'] from a child"


def test_a_script_may_move_into_a_folder_that_it_made(either_guard, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    code = """
        import logging, os
        os.chdir("../elsewhere")
        os.makedirs("outputs/today")
        os.chdir("outputs/today")
        logging.basicConfig(filename="../../../project/log.txt")
        logging.error("new line")
        print(os.getcwd(), open("../../../project/log.txt").read().split(), sep="|")
    """
    folder, log = either_guard.print(code).split("|")
    assert folder == str(elsewhere / "outputs" / "today")
    assert not list(elsewhere.iterdir())
    assert log == "['old', 'line', 'ERROR:root:new', 'line']"


def test_calls_relative_to_a_descriptor_are_diverted(either_guard):
    code = """
        import os
        folder = os.open("checkpoints", os.O_RDONLY)
        os.write(os.open("new", os.O_WRONLY | os.O_CREAT, dir_fd=folder), b"x")
        os.unlink("last.pt", dir_fd=folder)
        print(os.listdir("checkpoints"))
    """
    assert either_guard.print(code) == "['new']"


def test_devices_temporary_files_and_named_folders_are_written_for_real(either_guard, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    code = """
        import os, pickle, shutil, socket, sys, tempfile
        open(os.devnull, "w").write("x")
        open(sys.argv[1] + "/index", "w").write("built")
        with tempfile.TemporaryDirectory() as folder:
            socket.socket(socket.AF_UNIX).bind(folder + "/socket")
            open(folder + "/file", "w").write("moved")
            shutil.move(folder + "/file", "log.txt")
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]
        print(open("log.txt").read(), file=open("/dev/stdout", "w"), flush=True)
    """
    assert either_guard.print(code, cache, writable=[cache]) == "moved"
    assert (cache / "index").read_text() == "built"


def test_numpy_and_safetensors_write_to_scratch(either_guard):
    code = """
        import numpy as np, safetensors.numpy as st
        np.save("weights.npy", np.arange(3))
        np.arange(2).tofile("log.txt")
        np.memmap("checkpoints/last.pt", mode="r+")[0] = ord("A")
        st.save_file({"w": np.ones(2)}, "log.txt")
        print(np.load("weights.npy"), open("checkpoints/last.pt").read(), st.load_file("log.txt"))
    """
    assert either_guard.print(code) == "[0 1 2] A week of training {'w': array([1., 1.])}"


def test_hdf5_writes_to_scratch(either_guard):
    h5py = pytest.importorskip("h5py")
    with h5py.File(either_guard.project / "data.h5", "w") as file:
        file["old"] = [1]
    code = """
        import h5py
        with h5py.File("data.h5", "a") as file:
            file["new"] = [2]
        h5py.File("log.txt", mode="w").close()
        print(list(h5py.File("data.h5")))
    """
    assert either_guard.print(code) == "['new', 'old']"


@pytest.mark.parametrize("arguments", ["'runs.db'", "'file:runs.db?mode=rw', uri=True"])
def test_sqlite_changes_a_copy(either_guard, arguments):
    with closing(sqlite3.connect(either_guard.project / "runs.db")) as database, database:
        database.execute("create table runs as select 1")
    code = f"""
        import sqlite3
        with sqlite3.connect({arguments}) as database:
            database.execute("insert into runs values (2)")
        sqlite3.connect(":memory:").execute("create table t (x)")
        reader = sqlite3.connect("file:runs.db?mode=ro", uri=True)
        print(reader.execute("select * from runs").fetchall())
    """
    assert either_guard.print(code) == "[(1,), (2,)]"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("io.FileIO('log.txt', 'w')", "write log.txt"),
        ("io.FileIO('new.txt', 'w')", "write new.txt"),
        ("posix.unlink('log.txt')", "delete log.txt"),
        ("posix.rename('log.txt', 'other')", "rename or replace log.txt"),
        ("os.fchmod(os.open('log.txt', os.O_RDONLY), 0)", "change /"),
        ("sqlite3.Connection('log.txt')", "write log.txt"),
    ],
)
def test_what_only_a_supervisor_can_divert_ends_the_run_without_one(either_guard, call, expected):
    code = f"""
        import io, os, posix, sqlite3
        try:
            {call}
        finally:
            print("went on")
    """
    result = either_guard.run(code)
    if either_guard.is_supervised:
        assert (result.returncode, result.stdout) == (0, "went on\n")
    else:
        assert f"script.py:3: it was about to {expected}" in result.explanation
        assert not result.stdout


def test_native_code_shares_the_view(guarded):
    code = """
        import ctypes, os
        c = ctypes.CDLL(None)
        os.makedirs("out/1")
        c.write(c.creat(b"out/1/native", 0o600), b"saved", 5)
        print(c.unlink(b"log.txt"), c.rename(b"checkpoints", b"old"), c.access(b"out/1", 0))
        print(sorted(os.listdir()), open("out/1/native").read(), open("old/last.pt").read())
    """
    assert guarded.print(code) == "0 0 0\n['old', 'out'] saved a week of training"


def test_parquet_arrow_and_lmdb_work_as_they_do_unguarded(guarded):
    lmdb = pytest.importorskip("lmdb")
    pytest.importorskip("pyarrow")
    with lmdb.open(str(guarded.project / "db")) as database, database.begin(write=True) as writer:
        writer.put(b"a", b"1")
    code = """
        import lmdb, os, pyarrow, pyarrow.parquet as parquet
        os.mkdir("tables")
        parquet.write_table(pyarrow.table({"a": [1]}), "tables/part.parquet")
        print(parquet.read_table("tables", memory_map=True).to_pydict())
        print(lmdb.open("db", readonly=True).begin().get(b"a"))
    """
    assert guarded.print(code) == "{'a': [1]}\nb'1'"


def test_a_shell_script_and_its_tools_share_the_view(guarded):
    line = """
        mkdir -p out/today; cp -a checkpoints out/today; cd out/today; pwd -P
        echo new >> ../../log.txt; chmod 600 ../../log.txt; touch ../../checkpoints/*
        cd ../..; rm -rf checkpoints; ln -s out/today latest
        mkfifo pipe; cat log.txt > pipe & cat pipe; cat latest/checkpoints/last.pt; echo; ls
    """
    # A folder that a program enters is real until the run ends, which changes its parent's time.
    project = guarded.project.rename(guarded.project.with_name("entered"))
    guarded.project.mkdir()
    assert guarded.shell(f"cd {project}; {line}").splitlines() == [
        f"{project}/out/today",
        *("old line", "new", "a week of training"),
        *("latest", "log.txt", "out", "pipe"),
    ]
    assert sorted(x.name for x in project.rglob("*")) == ["checkpoints", "last.pt", "log.txt"]
    assert (project / "log.txt").read_text() == "old line\n"


def test_a_compiler_builds_a_library_in_a_new_folder_and_python_loads_it(guarded):
    code = """
        import ctypes, os, subprocess, sys
        os.mkdir("jit")
        open("jit/kernel.c", "w").write("int answer() { return 42; }")
        open("jit/generated.py", "w").write("name = 'answer'")
        subprocess.run(["cc", "-shared", "jit/kernel.c", "-o", "jit/kernel.so"], check=True)
        sys.path.append("jit")
        import generated
        print(getattr(ctypes.CDLL("jit/kernel.so"), generated.name)())
    """
    assert guarded.print(code) == "42"


def test_a_write_by_way_of_proc_does_not_reach_the_file(guarded):
    code = """
        import contextlib, os
        open("/proc/self/cwd/log.txt", "w").write("through the folder")
        print(open("log.txt").read())
        with contextlib.suppress(PermissionError):
            open(f"/dev/fd/{os.open('checkpoints/last.pt', os.O_RDONLY)}", "w").write("lost")
    """
    assert guarded.print(code) == "through the folder"


def test_shared_memory_keeps_what_was_there_and_nothing_new(guarded):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (data := Path(folder, "data")).write_text("staged")
        new = Path(folder + "-new")
        line = f"date > {data}; rm -r {folder}; mkdir {new}; echo batch > {new}/a; cat {new}/a"
        assert guarded.shell(line) == "batch"
        assert (data.read_text(), new.exists()) == ("staged", False)
        guarded.shell(f"rm {data}", writable=[Path(folder)])
        assert not data.exists()


@pytest.fixture
def large(tmp_path):
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(MOST_COPIED_BYTES + 1)
    return tmp_path / "large.bin"


def test_a_file_too_large_to_copy_ends_the_run(either_guard, large):
    result = either_guard.run("import os, sys; os.rename(sys.argv[1], 'moved')", large)
    assert f"too large to copy. To let it, add --writable {large.parent}" in result.explanation
    assert large.exists()


def test_a_large_file_that_is_opened_for_writing_can_be_read_and_a_failure_is_explained(
    guarded, large
):
    code = "import os, sys; d = os.open(sys.argv[1], os.O_RDWR); print(os.read(d, 1))"
    assert guarded.print(code, large) == r"b'\x00'"
    result = guarded.run(code + "; os.write(d, b'1')", large)
    assert f"may be why the script failed: it could only read {large}" in result.explanation


def test_a_writable_folder_need_not_exist_yet(either_guard, tmp_path):
    code = "import os, sys; os.makedirs(sys.argv[1]); open(sys.argv[1] + '/a', 'w').write('real')"
    either_guard.print(code, folder := tmp_path / "new" / "deep", writable=[folder])
    assert (folder / "a").read_text() == "real"


@pytest.mark.parametrize(
    ("variable", "entry"),
    [
        ("TRITON_CACHE_DIR", "A" * 52 + "/kernel.cubin"),
        ("TORCHINDUCTOR_CACHE_DIR", "fxgraph/ab/graph"),
        ("HF_DATASETS_CACHE", "json/default/0.0.0/abc/data.arrow"),
        ("HF_HUB_CACHE", "models--me--model/blobs/abc"),
        ("HF_HOME", "hub/models--me--model/blobs/abc"),
        ("TORCH_HOME", "hub/checkpoints/resnet.pth"),
        ("XDG_CACHE_HOME", "torch/hub/checkpoints/resnet.pth"),
    ],
)
def test_a_cache_takes_only_its_own_entries_for_real(either_guard, tmp_path, variable, entry):
    (best := tmp_path / "wide" / "datasets" / "best.pt").parent.mkdir(parents=True)
    best.write_text("weeks")
    code = """
        import pathlib, sys
        for name in (sys.argv[2], "datasets/best.pt", "runs/last.pt", "last.pt"):
            (path := pathlib.Path(sys.argv[1], name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("new")
    """
    either_guard.print(code, wide := tmp_path / "wide", entry, env={variable: wide})
    files = {str(x.relative_to(wide)): x.read_text() for x in wide.rglob("*") if x.is_file()}
    assert files == {entry: "new", "datasets/best.pt": "weeks"}


def test_the_end_of_a_child_interrupts_no_file_call(guarded):
    code = """
        import os, signal, time
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for _ in range(200):
            if os.fork() == 0:
                os._exit(0)
            for _ in range(20):
                os.stat("log.txt")
        print("never interrupted")
    """
    assert guarded.print(code) == "never interrupted"


def test_the_users_own_sitecustomize_still_runs_and_is_guarded(either_guard, monkeypatch):
    (either_guard.project / "sitecustomize.py").write_text("open('log.txt', 'w').write('mine')\n")
    monkeypatch.setenv("PYTHONPATH", str(either_guard.project))
    assert either_guard.print("print(open('log.txt').read())") == "mine"


def test_a_script_never_runs_unguarded(guarded):
    guarded.is_supervised = False
    command = ["env", "TRAINPROF_GUARD=damaged", sys.executable, "-c", "open('log.txt', 'w')"]
    result = guarded.execute(command)
    assert result.returncode == 1
    assert "could not start" in result.stderr


def test_an_unseeded_script_draws_the_same_numbers_in_every_trial(either_guard):
    code = "import random, numpy; print(random.random(), numpy.random.rand())"
    assert either_guard.print(code, is_seeded=True) == either_guard.print(code, is_seeded=True)


MAIN = """
import inspect, multiprocessing, helper
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process()
    child.start()
    child.join()
print(__name__, "old", helper.AGE, inspect.getsource(helper).strip(), flush=True)
"""


@pytest.mark.parametrize("words", [("main.py",), ("-m", "main")])
def test_patched_source_runs_as_a_script_a_module_and_a_spawned_child(either_guard, words):
    files = {
        either_guard.project / "main.py": MAIN,
        either_guard.project / "helper.py": "AGE = 'old'",
    }
    for path, text in files.items():
        path.write_text(text)
        py_compile.compile(path)
    either_guard.sources = {
        str(x): text.replace("old", "new").encode() for x, text in files.items()
    }
    result = either_guard.execute([sys.executable, *words])
    assert result.stdout.splitlines() == [
        f"{name} new new AGE = 'new'" for name in ("__mp_main__", "__main__")
    ], result.stderr


def test_torch_saves_to_scratch(guarded):
    assert guarded.print(WALK.with_name("native_saves.py")) == "[1.0, 1.0, 1.0, 1.0]"
