"""What counts as a difference in training, and what is rounding or the stated trade-off."""

import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from verdict.trial_records import trial

from trainprof.profiler.fixes.fix import Allowance
from trainprof.profiler.verdict.proof.checkpoints import read_leaves
from trainprof.profiler.verdict.proof.proof import prove
from trainprof.profiler.verdict.proof.reading import PRINTED, TRACKED, read_outputs, read_text
from trainprof.profiler.verdict.proof.trial_record import Output


def judge(after, *allows, before=None, rerun=None, numbers=()):
    before = before or trial()
    return prove([rerun or before, before], [after], allows, numbers).learning


def list_kinds(*arguments, **options):
    return [each.what for each in judge(*arguments, **options).differences]


def late(amount):
    return lambda n: amount if n >= 70 else 0


def weights(*values):
    return Output(tensors={"weight": list(values)})


def test_only_a_job_whose_end_was_reached_is_identical():
    assert judge(trial()).verdict == "identical"
    learning = judge(trial(reached_end=False), before=trial(reached_end=False))
    assert (learning.verdict, learning.is_proved) == ("no-difference-seen", False)
    assert not judge(trial(jumps=[(5, 9)])).is_proved


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"loss": late(0.001)}, "losses"),
        ({"loss": late(float("nan"))}, "losses"),
        ({"gradient": late(-0.1)}, "gradients"),
        ({"rate": lambda n: 0.1 - late(0.001)(n)}, "learning rates"),
        ({"image": late(0.01), "loss": late(0.1)}, "batches"),
        ({"target": late(0.01)}, "targets"),
    ],
)
def test_the_first_difference_is_named_with_its_epoch(change, what):
    learning = judge(trial(**change))
    assert (learning.differences[0].what, learning.differences[0].epoch) == (what, 8)
    assert learning.detail.startswith(f"From epoch 8 (iteration 71) the {what} differ")


def test_rounding_may_grow_by_degrees_and_is_said_to_have():
    learning = judge(trial(loss=lambda n: 1e-7 * 1.13**n))
    assert (learning.verdict, learning.is_proved) == ("no-difference-seen", True)
    assert "A smaller change could hide in that" in learning.detail
    assert list_kinds(trial(loss=lambda n: 1e-6 + late(0.01)(n))) == ["losses"]


def test_a_script_may_differ_as_much_as_it_does_from_itself():
    noisy = trial(loss=lambda n: 0.01 * (-1) ** n)
    assert list_kinds(trial(loss=lambda n: 0.02), rerun=noisy) == []
    assert list_kinds(trial(loss=lambda n: 0.2), rerun=noisy) == ["losses"]


def test_batches_in_another_form_are_no_difference_if_the_losses_agree():
    assert list_kinds(trial(width=4)) == []
    assert list_kinds(trial(width=4, loss=lambda n: 0.01)) == ["batches", "losses"]


def test_other_pixels_are_allowed_but_not_other_targets_or_other_images():
    smaller = {"image": lambda n: 0.01, "loss": lambda n: 0.03}
    assert list_kinds(trial(**smaller), Allowance.PIXELS) == []
    assert list_kinds(trial(**smaller))[0] == "batches"
    assert list_kinds(trial(**smaller, target=lambda n: 1), Allowance.PIXELS) == ["targets"]
    darker = trial(image=lambda n: -0.5, loss=lambda n: 0.03)
    assert list_kinds(darker, Allowance.PIXELS)[0] == "batches"


def test_fewer_bits_must_keep_the_mean_loss():
    def list_halved(shift):
        return list_kinds(trial(loss=shift, has_few_bits=True), Allowance.PRECISION)

    assert (list_halved(lambda n: 0.01), list_halved(lambda n: 0.5)) == ([], ["losses"])


def test_a_shorter_job_a_dropped_save_and_other_weights_differ():
    assert list_kinds(trial(length=90)) == ["length"]
    assert list_kinds(trial(saves=[100]), before=trial(saves=[50, 100])) == ["saves"]
    assert list_kinds(trial(weights=[[1.0, 2.1]])) == ["weights"]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("loss 0.51234", "loss 0.51235", True),
        ("loss 0.51234", "loss 0.52", False),
        ("acc=0.9 took 12 s, 3 MiB, 40 samples/s", "acc=0.9 took 2 s, 1 MiB, 90 samples/s", True),
        (
            "2026-01-02 10:11:12,345 acc 0.9 eta 0:10",
            "2026-01-03 11:00:00,001 acc 0.9 eta 0:02",
            True,
        ),
        (" 10%|# | 1/10 [3.1it/s, loss=2]\rdone", " 50%|## | 5/10 [9.0it/s, loss=1]\rdone", True),
        ("a.py:12: UserWarning: 3 workers", "", True),
        ("epoch,time,loss\n1,3.5,0.4", "epoch,time,loss\n1,1.0,0.4", True),
        ("epoch,time,loss\n1,3.5,0.4", "epoch,time,loss\n1,3.5,0.7", False),
        ("loss 3\nloss 2\nloss 1", "loss 3\nloss 1", False),
        ("acc 0.9", "", False),
        ("Namespace(workers=0, lr=0.1)", "Namespace(fast=True, workers=4, lr=0.1)", True),
        ("Namespace(workers=0, lr=0.1)", "Namespace(workers=0, lr=0.2)", False),
    ],
)
def test_printed_figures_are_compared_but_not_the_machines(old, new, is_same):
    found = list_kinds(trial(printed=new), before=trial(printed=old), numbers=[4])
    assert found == ([] if is_same else ["figures"])


def test_a_figure_that_varies_by_itself_is_not_compared():
    before, rerun, after = (trial(printed=f"loss 1.5\n{x}") for x in (3.21, 3.34, 1.02))
    assert list_kinds(after, before=before, rerun=rerun) == []


def test_a_rarer_log_may_average_but_not_leave_the_old_range():
    before = trial(printed="".join(f"step {n} loss {1 + n % 3 / 10}\n" for n in range(30)))

    def list_rarer(loss):
        after = trial(printed=f"step 9 loss {loss}\nstep 19 loss {loss}\n")
        return list_kinds(after, Allowance.LOGGING, before=before)

    assert (list_rarer(1.1), list_rarer(50.1)) == ([], ["figures"])


def test_an_unknown_label_is_not_quoted():
    learning = judge(trial(printed="hunter 2"), before=trial(printed="hunter 1"))
    assert learning.detail == "In the output, a figure is 2, not 1."


def test_rarer_saves_may_leave_the_last_weights_in_place_of_the_latest_but_not_of_the_best():
    def list_saved(old_saves):
        before = trial(saves=old_saves, files={"model.pt": weights(0.9, 1.8)})
        after = trial(saves=[50, 100], files={"model.pt": weights(1.0, 2.0)})
        return list_kinds(after, Allowance.CHECKPOINT, before=before)

    assert (list_saved([*range(5, 100, 10)]), list_saved([10, 20, 30])) == ([], ["files"])


def test_files_must_be_left_and_not_pile_up():
    before = trial(files={"step90.pt": weights(1, 2)})
    assert judge(trial(), before=before).detail == "step90.pt is not left behind."
    piled = trial(files={f"step{n}.pt": weights(1, 2) for n in (80, 90)})
    assert judge(piled, before=before).detail == "It leaves 2 files like stepN.pt, not 1."


def test_a_checkpoint_is_read_by_its_content_in_any_layout(tmp_path):
    tensor = torch.arange(2 * 3 * 8 * 8.0).reshape(2, 3, 8, 8)
    turned = tensor.to(memory_format=torch.channels_last)
    torch.save({"model": {"w": torch.nn.Parameter(turned)}, "epoch": 3}, tmp_path / "a.pt")
    save_file({"w": tensor, "half": torch.ones(2).bfloat16()}, tmp_path / "b.safetensors")
    saved, safe = (dict(read_leaves(tmp_path / name)) for name in ("a.pt", "b.safetensors"))

    assert saved[".model.w.0"].tolist() == safe["w"].tolist() == [*range(0, 384, 7)]
    assert (saved[".epoch"], safe["half"].tolist()) == (3, [1, 1])


def test_16_bit_integers_are_not_taken_for_bfloat16(tmp_path):
    np.save(tmp_path / "tokens.npy", np.array([1, 32_700, 50_256], np.uint16))
    torch.save(torch.tensor([1.5, -2]).bfloat16(), tmp_path / "half.pt")
    [(_, tokens)], [(_, half)] = (read_leaves(tmp_path / x) for x in ("tokens.npy", "half.pt"))
    assert (tokens.tolist(), half.tolist()) == ([1, 32_700, 50_256], [1.5, -2])


def test_what_python_writes_as_it_imports_is_no_result_of_a_trial(tmp_path):
    for name in ("loss.txt", "__pycache__/model.pyc", "venv/site-packages/x.py", "patched.py"):
        (file := tmp_path / "files" / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("loss 1")
    (log := tmp_path / "output.log").touch()
    outputs = read_outputs(tmp_path, log, ["/project/patched.py"], [])
    assert list(outputs) == [PRINTED, TRACKED, "/project/loss.txt"]


def test_reading_a_checkpoint_runs_none_of_its_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"x": Maker(), "epoch": 3}))
    assert read_leaves(tmp_path / "a.pt") == [(".epoch", 3)]
    assert not (tmp_path / "made").exists()


def test_a_figure_has_the_unit_of_its_last_digit():
    assert read_text("lr 1.5e-03 step 7").figures == {
        ("lr", "0", "lr"): [(0.0015, pytest.approx(1e-4))],
        ("lr", "0", "step"): [(7, 0)],
    }


def test_torchs_own_log_holds_no_figures():
    line = "[rank0]:W1231 05:29:13.145000 4567 torch/_dynamo/convert_frame.py:2008] hit limit (8)"

    assert read_text(f"{line}\nloss 3").figures == {("loss", "0", "loss"): [(3, 0)]}
