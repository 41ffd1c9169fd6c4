"""Each fix's patch and command are followed, and the patched script is run. See patching.py."""

import ast
import inspect
import pickle
import re
import sys
import zipfile
from pathlib import Path

import pytest
from fixes.patching import PLAN, SCRIPTS, proves

from trainprof.profiler.changes.tree import find, find_argument
from trainprof.profiler.fixes.common.case import Case
from trainprof.profiler.fixes.registry import list_fixes

# They are found only in the trace or on the machine of a GPU.
NEED_A_GPU = {"launch-bound", "mixed-precision", "unused-gpu"}
CHORES = 23  # iterations


@pytest.fixture
def on_cuda(monkeypatch):
    """Put it before `patched`."""
    monkeypatch.setattr(Case, "is_on_cuda", True)


def list_fixes_with_edits():
    found = set()
    for name, module in list(sys.modules.items()) if list_fixes() else ():
        if name.startswith("trainprof.profiler.fixes.") and hasattr(module, "FIX"):
            for call in find(ast.parse(inspect.getsource(module)), ast.Call):
                found |= {module.FIX.id} if find_argument(call, "edit") else set()
    return found


def read_line(finding):
    script, number = finding.where.split(":")
    return (SCRIPTS / script).read_text().splitlines()[int(number) - 1]


def read_state(folder):
    with zipfile.ZipFile(folder / "state.pt") as archive:
        return pickle.loads(archive.read("state/data.pkl"))


def test_every_fix_that_has_an_edit_is_proved():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    proved, with_edits = set(re.findall(r'@proves\(\s*"([\w-]+)"', tests)), list_fixes_with_edits()

    assert {"validate-less", "compile"} <= with_edits
    assert with_edits - proved - NEED_A_GPU == set()


@pytest.mark.xdist_group("patched")
@pytest.mark.parametrize(
    ("fix", "command", "line"),
    [
        ("validate-less", "chores.py", "with_gradients += validate()"),
        ("log-less", "chores.py", "log.info("),
        ("checkpoint-less", "chores.py", "save(SlowState("),
        ("retained-graph", "chores.py", "total += loss"),
        ("validation-grad", "chores.py", "with_gradients += model(x)"),
        ("plot-less", "plots.py", "plt."),
        ("figure-leak", "plots.py", "plt.figure("),
        ("anomaly-mode", "debugging.py", "with torch.autograd.detect_anomaly():"),
        ("threads", "debugging.py", "torch.set_num_threads("),
        ("gc-in-loop", "collects.py", "gc.collect()"),
        ("loader-workers", "loading.py", "return DataLoader("),
        ("persistent-workers", "loading.py -j 1", "return DataLoader("),
    ],
)
def test_a_finding_names_the_line_of_its_cause(workshop, fix, command, line):
    found = workshop.review(command.split()).found
    (finding,) = [each.finding for each in found if each.fix.id == fix]

    assert line in read_line(finding)
    assert all([finding.title, finding.evidence, finding.action, finding.fix, finding.trade_off])


@proves("validate-less", "chores.py")
def test_validation_is_made_rarer_by_its_flag(patched):
    every = patched.params["every"]

    assert (patched.patch, patched.command[1:]) == ("", ["--validate-every", str(every)])
    assert patched.calls["validate"] == CHORES // every < CHORES // 2
    assert patched.after["total"] == patched.before["total"]


@proves("log-less", "chores.py")
def test_logging_gets_an_interval(patched):
    assert patched.calls["info"] == CHORES // patched.params["every"] < CHORES
    assert patched.after == patched.before


@proves("checkpoint-less", "chores.py")
def test_saves_are_rarer_and_the_last_state_is_saved(patched):
    every = patched.params["every"]

    assert f"+SAVE_EVERY = {every}  # iterations" in patched.changed_lines
    assert patched.calls["save"] == CHORES // every + 1 < CHORES
    assert read_state(patched.folder) == {"iteration": CHORES}


@proves("retained-graph", "chores.py")
def test_the_loss_is_detached_ahead_of_its_comment(patched):
    assert patched.changed_lines[1:] == ["+total += loss.detach()  # running loss"]
    assert (patched.before["graph"], patched.after["graph"]) == (True, False)
    assert patched.after["total"] == patched.before["total"]


@proves("validation-grad", "chores.py")
def test_validation_loses_its_gradients_in_a_file_that_never_imported_torch(patched):
    assert (patched.before["grad"], patched.after["grad"]) == (2 * (CHORES // 2), 0)
    assert patched.after["total"] == patched.before["total"]


@pytest.mark.xdist_group("patched")
def test_a_log_that_steps_a_schedule_gets_a_reason_and_no_edit(workshop):
    (found,) = [x for x in workshop.review(["entangled.py"]).found if x.fix.id == "log-less"]
    reason = "Line 37 also steps `schedule`, so make only the logging rarer."

    assert not found.change.edit
    assert found.finding.action.endswith(reason)
    assert found.finding.fix.startswith(f"# {reason}\nif iteration % ")


@proves("checkpoint-less", "entangled.py")
def test_a_rank_test_is_no_interval_and_guards_the_last_save_too(patched):
    assert (
        patched.changed_lines[1] == f"+if rank % 2 == 0 and step % {patched.params['every']} == 0:"
    )
    assert patched.changed_lines[2] == "+if rank % 2 == 0:"


@proves("retained-graph", "entangled.py")
def test_what_feeds_the_loss_is_not_detached(patched):
    assert patched.changed_lines == ["-history.append(loss)", "+history.append(loss.detach())"]
    assert patched.after == patched.before


@proves(PLAN, "chores.py")
def test_the_plans_edits_work_together(patched):
    every = {name: params.get("every") for name, params in patched.params.items()}

    assert patched.calls["validate"] == CHORES // every["validate-less"]
    assert patched.calls["info"] == CHORES // every["log-less"]
    assert patched.calls["save"] == CHORES // every["checkpoint-less"] + 1
    assert patched.after == {"total": patched.before["total"], "graph": False, "grad": 0}


@proves("validate-less", "epochs.py")
def test_a_validation_with_no_interval_gets_one_that_keeps_the_last_epoch(patched):
    every = patched.params["every"] // 2

    assert patched.after["validated"] == [*range(every, 11, every), 11]
    assert (patched.calls["step"], patched.after["loss"]) == (22, patched.before["loss"])


@proves("validate-less", "epochs.py")
def test_checkpoints_that_follow_validation_stay_a_pair_and_end_with_the_last(patched):
    assert patched.calls["save"] == 2 * len(patched.after["validated"])
    assert read_state(patched.folder) == {"epoch": 11}


@proves("channels-last", "epochs.py")
def test_a_model_is_converted_once_and_not_in_every_epoch(patched):
    assert patched.changed_lines == ["+net.to(memory_format=torch.channels_last)"]
    assert patched.calls["to"] == 1


@proves("plot-less", "plots.py")
def test_the_plot_is_drawn_once_at_the_end(patched):
    assert [patched.calls[name] for name in ("figure", "plot", "title", "savefig")] == [1] * 4
    assert (patched.after["losses"], patched.after["drawn"]) == (patched.before["losses"], 8)
    assert patched.changed_lines.count('+plt.savefig("loss.png")  # for the lab book') == 1


@proves("figure-leak", "plots.py")
def test_each_figure_is_closed_once_it_is_saved(patched):
    assert (patched.before["open"], patched.after["open"], patched.calls["savefig"]) == (8, 0, 8)


@proves(PLAN, "plots.py")
def test_a_plot_that_moves_leaves_nothing_in_the_loop(patched):
    assert (patched.calls["savefig"], patched.after["drawn"]) == (1, 8)
    assert patched.calls["close"] <= 1


@proves("anomaly-mode", "debugging.py")
def test_anomaly_detection_is_off(patched):
    assert (patched.before["checked"], patched.after["checked"]) == (6, 0)
    assert patched.after["loss"] == patched.before["loss"]


@proves("threads", "debugging.py")
def test_the_constant_gets_fewer_threads(patched):
    assert patched.after["threads"] == patched.params["threads"] < patched.before["threads"]


@proves("gc-in-loop", "collects.py")
def test_the_collection_goes_with_its_if(patched):
    assert patched.changed_lines == ["-import gc", "-if step % 2:", "-gc.collect()  # just in case"]
    assert (patched.calls["collect"], patched.after) == (0, patched.before)


@proves("resize-offline", "photos.py")
def test_the_scripts_own_flag_points_at_the_resized_copy(patched):
    assert (patched.patch, patched.command[1:]) == ("", ["--data", "large-16"])
    assert patched.after == patched.before | {"sizes": [16] * 4}


@proves("loader-workers", "loading.py")
def test_workers_read_each_sample_once_and_are_kept(patched):
    assert patched.command[1:] == ["--workers", str(patched.params["workers"])]
    assert patched.before["readers"] == 0
    assert patched.after["readers"] == min(6, patched.params["workers"])
    assert patched.after["seen"] == patched.before["seen"]


@pytest.mark.xdist_group("patched")
def test_a_line_that_builds_an_iterable_loader_too_is_given_no_workers(workshop):
    review = workshop.review(("loading.py", "--with-stream"))
    (finding,) = [each.finding for each in review.found if each.fix.id == "loader-workers"]
    assert finding.tune is None


@proves("persistent-workers", "loading.py", "-j", 1)
def test_one_worker_serves_every_epoch(patched):
    assert patched.changed_lines == ["+persistent_workers=args.workers > 0,"]
    assert (patched.before["readers"], patched.after["readers"]) == (4, 1)
    assert patched.after["seen"] == patched.before["seen"]


@proves("prefetch", "loading.py", "-j", 1)
def test_workers_load_further_ahead(patched):
    assert patched.after["prefetch"] > patched.before["prefetch"]
    assert patched.after["seen"] == patched.before["seen"]


@proves("pin-memory", "loading.py", "-j", 1)
def test_batches_are_pinned(on_cuda, patched):
    assert patched.after == patched.before | {"pinned": True}


@pytest.mark.xdist_group("patched")
def test_another_batch_size_is_left_to_the_user(workshop):
    found = workshop.review(["tiny_batches.py"], trace=True).found
    (finding,) = [each.finding for each in found if each.fix.id == "batch-size"]

    assert (finding.fix, finding.tune) == ("DataLoader(..., batch_size=8)", None)
    assert "DataLoader(" in read_line(finding)


@proves("autocast", "convnet.py", trace=True)
def test_autocast_holds_the_loops_forward_and_loss_and_no_other_call(patched):
    assert patched.after["kinds"] == [["torch.bfloat16", "torch.float32"]] * 18
    assert not any("print" in line or "backward" in line for line in patched.changed_lines)


@proves("channels-last", "convnet.py", trace=True)
def test_weights_become_channels_last(patched):
    assert (patched.before["channel_stride"], patched.after["channel_stride"]) == (9, 1)


@proves("compile", "convnet.py", trace=True)
def test_the_model_is_compiled_once(patched):
    assert (patched.before["graphs"], patched.after["graphs"]) == (0, 1)


@proves("tf32", "convnet.py", trace=True)
def test_products_may_use_tf32(patched):
    assert (patched.before["precision"], patched.after["precision"]) == ("highest", "high")


@proves("cudnn-benchmark", "convnet.py", trace=True)
def test_cudnn_tunes_itself(on_cuda, patched):
    assert (patched.before["autotunes"], patched.after["autotunes"]) == (False, True)
