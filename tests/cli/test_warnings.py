"""The report says when its window may mislead."""

import pytest
from helpers import (
    SCRIPTS,
    find_timed_phases,
    list_warnings,
    profile_command,
    profile_in_turn,
)

LONGER = ("--window", "2:22", "--no-trace", "--phase", "data=no_such_function")


@pytest.mark.xdist_group("longer")
def test_a_run_that_ends_inside_the_window(longer):
    run = longer["short"]
    messages = {warning["id"]: warning["message"] for warning in run.report["warnings"]}

    assert (run.report["complete"], run.report["iterations"]) == (True, 5)
    assert run.report["window"]["iterations"] == 3
    assert {"short-run", "few-samples"} <= messages.keys()
    assert "no_such_function" in messages["phase-not-found"]


def test_a_run_that_ends_before_the_window_is_reported_on_what_there_is(tmp_path):
    # With no options, and by the short form, which names a script and no Python.
    run = profile_command(tmp_path, [SCRIPTS / "plain.py", 5], options=[])

    assert run.stdout == "trained\n"
    assert run.report["iterations"] == 5
    assert 1 <= run.report["window"]["iterations"] <= 5
    assert find_timed_phases(run.report["window"]) >= {"data", "compute"}
    assert "short-run" in list_warnings(run.report)


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    arguments = ("--epoch", 5000, "--slowdown-seconds", 0.01, "--validate-at", 24)
    scripts = {
        "short": ["plain.py", 5],
        "prefetched": ["prefetched.py"],
        "misleading": ["plain.py", 26, *arguments],
    }
    return profile_in_turn(tmp_path_factory.mktemp("longer"), scripts, LONGER)


@pytest.fixture
def misleading(longer):
    return longer["misleading"]


@pytest.mark.xdist_group("longer")
def test_a_window_that_drained_the_prefetched_batches(longer):
    assert "prefetch-drained" in list_warnings(longer["prefetched"].report)


@pytest.mark.xdist_group("longer")
class TestMisleadingWindow:
    @pytest.mark.parametrize("warning", ["no-validation", "part-of-epoch", "drifting"])
    def test_is_warned_of(self, misleading, warning):
        assert warning in list_warnings(misleading.report)

    @pytest.mark.parametrize("warning", ["short-run", "prefetch-drained", "no-loader"])
    def test_is_not_warned_of(self, misleading, warning):
        assert warning not in list_warnings(misleading.report)

    def test_validation_outside_it_shows_in_the_whole_run(self, misleading):
        assert "validation" not in find_timed_phases(misleading.report["window"])
        assert "validation" in find_timed_phases(misleading.report["whole_run"])
