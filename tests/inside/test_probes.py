"""The probes and the launcher's readings, on fakes."""

import itertools
import json
from types import SimpleNamespace

import pytest

from trainprof.profiler.inside.hiding.messages import hide_message
from trainprof.profiler.inside.journal import Journal
from trainprof.profiler.inside.probes.datasets import describe_dataset
from trainprof.profiler.inside.probes.memory import MemoryProbe
from trainprof.profiler.launch.resources.system import apply_cgroups
from trainprof.profiler.store.resource_log import Limits


def make(kind, **fields):
    instance = type(kind, (), {"__call__": lambda self, x: x})()
    vars(instance).update(fields)
    return instance


def describe(*steps, **fields):
    return describe_dataset(
        make("Photos", transform=make("Compose", transforms=steps), **fields), hide_message
    )


@pytest.mark.parametrize(
    ("step", "size", "keep_aspect"),
    [
        (make("Resize", size=(64, 64)), 64, False),
        (make("Resize", size=256), 256, True),
        (make("Resize", size=(48, 96)), 96, True),
        (make("Resize", height=32, width=32), 32, False),
        (make("RandomResizedCrop", size=(100, 100), scale=(0.64, 1)), 125, True),
        (make("RandomResizedCrop", size=(224, 224), scale=(0.08, 1)), 448, True),
    ],
)
def test_the_size_to_store_follows_from_the_first_resize(step, size, keep_aspect):
    resize = describe(make("RandomHorizontalFlip"), step)["resize"]
    assert (resize["size"], resize["keep_aspect"]) == (size, keep_aspect)


def test_a_crop_in_pixels_ahead_of_the_resize_rules_smaller_files_out():
    crop, resize = make("RandomCrop", size=(500, 500)), make("Resize", size=64)

    assert describe(crop, resize)["crops_first"]
    assert not describe(resize, crop)["crops_first"]


def test_a_description_holds_no_text_of_the_users_and_no_url():
    step = make("Download", token="hunter2", tries=3)
    found = describe(step, root="https://me:hunter2@host/", paths=["https://hunter2@host/a.jpg"])

    assert found["transforms"] == ["Download(tries=3)"]
    assert "hunter2" not in json.dumps(found)


def test_a_list_of_suffixes_is_not_a_list_of_files(tmp_path):
    (image := tmp_path / "a.jpg").touch()
    found = describe(extensions=(".jpg", ".png"), samples=[(str(image), 0)])
    assert found["files"] == [str(image)]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/memory.max": "1000\n"}),
        (
            "4:memory:/job\n1:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "150000\n",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
                "memory/job/memory.limit_in_bytes": "1000\n",
            },
        ),
    ],
)
def test_cgroups_of_either_version_lower_the_limits(tmp_path, membership, files):
    for name, text in {**files, "cpu.max": "max 100000", "memory.max": "max"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert apply_cgroups(Limits(64, 10**12), membership, tmp_path) == Limits(1.5, 1000)


@pytest.mark.parametrize("is_initialised", [True, False])
def test_the_devices_counters_are_read_only_once_cuda_is_up(tmp_path, is_initialised):
    counters = {"current": 10, "peak": 30}
    cuda = SimpleNamespace(
        is_initialized=lambda: is_initialised,
        memory_stats_as_nested_dict={"cuda:1": {"allocated_bytes": {"all": counters}}}.get,
        get_device_properties=lambda _: SimpleNamespace(total_memory=100),
    )
    journal = Journal(str(tmp_path))
    clock = SimpleNamespace(journal=journal, now=itertools.count(10**6).__next__)
    probe = MemoryProbe(
        SimpleNamespace(torch=SimpleNamespace(cuda=cuda), clock=clock, devices={"cpu", "cuda:1"})
    )
    for _ in range(10_000):
        probe.read_device()
    counters["peak"] = 60
    probe.read_device()
    journal.flush()
    lines = [line for path in tmp_path.iterdir() for line in path.read_text().splitlines()]
    readings = [json.loads(line)["value"] for line in lines]

    assert [each[2:] for each in readings[-1:]] == ([[10, 60, 100]] if is_initialised else [])
    assert len(readings) < 500  # They thin out as the run goes on.
