"""The real torch on a fake CUDA device that keeps time. It shows logic, and never speed."""

import sys
from pathlib import Path

import pytest
from helpers import SCRIPTS, TRAINPROF, execute, list_warnings, load_report

from trainprof.profiler.fixes.compute.autocast import FLOAT16


@pytest.fixture
def on_card(shared, tmp_path):
    def run(*command, **variables):
        variables = {"FAKE_CUDA_KERNEL_US": "1", "GLOO_SOCKET_IFNAME": "lo", **variables}
        done = execute(shared / "fake_cuda" / "run", *command, env=variables, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def profile(on_card, shared, tmp_path):
    def run(options, script, *arguments, **variables):
        path = shared / "faults" / "gpu" / script
        job = sys.executable, path if path.exists() else SCRIPTS / script, *arguments
        done = on_card(TRAINPROF, "run", *options.split(), "-o", "run", "--", *job, **variables)
        report = load_report(tmp_path / "run")
        assert not {"capture-fault", "advice-fault", "no-audit"} & {*list_warnings(report)}
        return report, done.stdout

    return run


def find(report, fix):
    return next((each for each in report["findings"] if each["id"] == fix), None)


def split_ms(report):
    window = report["window"]
    return {
        x: 1e3 * y / window["iterations"] for x, y in window["phases"]["compute"]["parts"].items()
    }


def test_the_gpu_tests_pass_on_it(on_card):
    tests = Path(__file__).with_name("test_real_gpu.py")
    lacks_nccl = "not side_streams_collective"
    done = on_card(
        sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, "-k", lacks_nccl
    )

    assert "skipped" not in done.stdout


def test_a_saturated_card_is_not_idle_and_a_brief_call_keeps_its_work(profile):
    report, _ = profile("--stop --window 10:30", "true_times.py", "loader", "brief-step")
    parts = split_ms(report)

    assert [parts[x] for x in ("forward", "backward", "optimizer")] == pytest.approx(
        [10, 20, 5], 0.1
    )
    assert report["device"]["idle_seconds"] < 0.1 * report["device"]["span_seconds"]
    assert find(report, "batch-size") is None


def test_a_device_without_events_is_waited_for_and_its_peak_is_measured(profile):
    variables = {"TRAINPROF_SYNCHRONIZE": "1", "FAKE_CUDA_NAME": "NVIDIA A10G"}
    report, _ = profile("--stop --window 10:30", "true_times.py", **variables)
    parts = split_ms(report)

    assert parts["backward"] > 1.5 * parts["forward"] > 2 * parts["optimizer"] > 9
    assert "synchronized" in list_warnings(report)
    assert report["efficiency"]["peak_flops_per_second"] > 1e12


def test_replays_of_a_captured_step_are_iterations(profile, tmp_path):
    report, _ = profile("--preview --window 10:50 --budget 5s", "graph_step.py", "3")

    assert report["forecast"]["total_iterations"] == 1003 > report["iterations"]
    assert split_ms(report)["CUDA graph"] == pytest.approx(5, 0.15)
    assert not (tmp_path / "model.pt").exists()


def test_a_trace_ends_before_a_capture_begins_and_the_run_stops(profile):
    report, printed = profile("--stop", "graph_step.py", "53")

    assert (printed, report["complete"]) == ("", True)


def test_a_card_without_bfloat16_gets_float16_and_a_scaler(profile, on_card):
    report, _ = profile("--stop --window 2:8", "bf16_numpy.py", FAKE_CUDA_CARD="T4")
    finding = find(report, "mixed-precision")
    setup = (
        "import torch; model = torch.nn.Linear(8, 8).cuda(); x = y = torch.ones(8, device='cuda')\n"
        "loss_fn, optimizer = torch.nn.MSELoss(), torch.optim.SGD(model.parameters())\n"
    )

    assert (finding["fix"], finding["patch"]) == (FLOAT16.format(device="cuda"), None)
    on_card(sys.executable, "-c", setup + finding["fix"], FAKE_CUDA_CARD="T4")


def test_a_copy_to_the_host_still_blocks(profile):
    report, _ = profile("--stop --window 2:8", "pinned_to_cpu.py", FAKE_CUDA_EFFICIENCY="0.02")

    assert '.to("cuda", non_blocking=True)).to("cpu")' in find(report, "pin-memory")["fix"]


@pytest.mark.parametrize(("kind", "ranks"), [("resnet", 1), ("ranks", 2)])
def test_a_preview_rehearses_the_whole_job(profile, tmp_path, kind, ranks):
    report, _ = profile("--preview --window 4:10 --budget 40s", "on_card.py", kind)

    assert report["rehearsal"]["reached_end"]
    assert (report["forecast"]["total_iterations"], len(report["ranks"])) == (500, ranks)
    assert report["occasions"]["validation"]["times"] == 5
    assert not (tmp_path / "model.pt").exists()
