"""A framework's settings are followed, and what they govern is counted. See patching.py."""

from contextlib import closing
from unittest import mock

import pytest
from fixes.patching import Workshop, proves

from trainprof.profiler.fixes.common.frameworks import set_interval
from trainprof.profiler.store.facts import Call

UPDATES, ACCUMULATED = 23, 4
FRAME = ("train.py", 1, "<module>")


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    modules = ("lightning", "transformers.trainer")
    with closing(Workshop(tmp_path_factory.mktemp("frameworks"), *modules)) as made:
        yield made


@proves("validate-less", "with_lightning.py", "validation")
def test_lightnings_validation_counts_batches_and_its_last_weights_are_saved(patched):
    every = patched.params["every"]

    assert f"+val_check_interval={every * ACCUMULATED}," in patched.changed_lines
    assert patched.after["validations"] == UPDATES // every < patched.before["validations"]
    assert patched.after["last_saved"] == UPDATES


@proves("checkpoint-less", "with_lightning.py", "checkpoint")
def test_lightnings_checkpoints_count_updates_and_one_ends_the_run(patched):
    assert patched.after["saves"] == UPDATES // patched.params["every"] + 1
    assert patched.after["saves"] < patched.before["saves"]
    assert patched.after["last_saved"] == UPDATES


@proves("log-less", "with_lightning.py", "logging")
def test_lightnings_progress_bar_counts_batches(patched):
    every = patched.params["every"]

    assert f"refresh_rate={every * ACCUMULATED}" in patched.patch
    # It is also drawn a few times at each end of each of the three epochs.
    assert patched.after["refreshes"] <= 2 * (UPDATES // every) + 3 * 8
    assert patched.before["refreshes"] >= UPDATES * ACCUMULATED


@proves("validate-less", "with_transformers.py", "validation")
def test_transformers_saves_fall_on_validations_to_load_the_best_model(patched):
    every = patched.params["every"]
    due = list(range(every, UPDATES, every))

    assert patched.after["validated"] in (due, [*due, UPDATES])
    assert patched.after["saved"] == [*due, UPDATES]
    assert len(due) < len(patched.before["validated"]) / 1.5


@proves("checkpoint-less", "with_transformers.py", "checkpoint")
def test_transformers_saves_by_steps_and_at_the_end(patched):
    every = patched.params["every"]

    assert patched.after["saved"] == [*range(every, UPDATES, every), UPDATES]
    assert len(patched.after["saved"]) < len(patched.before["saved"])


@proves("validate-less", "with_lightning.py", "cli", "fit", "--trainer.val_check_interval=8")
def test_lightnings_command_line_is_given_the_interval(patched):
    every = patched.params["every"]

    assert patched.command[3:] == [
        f"--trainer.val_check_interval={every * ACCUMULATED}",
        "--trainer.check_val_every_n_epoch=null",
    ]
    assert patched.after["validations"] == UPDATES // every < patched.before["validations"]


@proves("checkpoint-less", "with_transformers.py", "checkpoint", "arguments.json")
def test_transformers_file_of_arguments_has_a_value_changed_and_a_key_added(patched):
    every = patched.params["every"]

    assert {'+"save_strategy": "steps",', f'+"save_steps": {every},'} < {*patched.changed_lines}
    assert patched.after["saved"] == [*range(every, UPDATES, every), UPDATES]


@pytest.mark.parametrize(("known", "name"), [([], "evaluation"), (["eval_strategy"], "eval")])
def test_transformers_strategy_is_spelled_as_its_version_does(known, name):
    made = Call("TrainingArguments", FRAME, dict.fromkeys(["evaluation_strategy", *known], True))
    case = mock.Mock(framework="transformers", calls_of=lambda _: [made], find_call=lambda *_: None)
    case.project.settings = []

    assert f'{name}_strategy="steps"' in set_interval(case, "validation", 50).snippet
