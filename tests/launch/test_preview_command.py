"""`run --preview` as a user runs it."""

from helpers import QUICK, profile_command, python, trainprof


def test_a_preview_changes_no_file_and_starts_again_if_its_cut_upsets_the_script(tmp_path):
    (tmp_path / "last.pt").write_text("three days of training")
    run = profile_command(tmp_path, python("needs_all_batches.py"), [*QUICK, "--preview"])
    forecast = run.report["forecast"]

    assert sorted(path.name for path in tmp_path.iterdir()) == ["last.pt", "run"]
    assert (tmp_path / "last.pt").read_text() == "three days of training"
    assert not list(run.folder.glob(".scratch*"))
    assert not run.strays
    assert "Starting again, with validation left whole" in run.stderr
    # Its output is its own, and nothing has seeded its generators.
    first, second = run.stdout.splitlines()
    assert first.startswith("drew")
    assert first != second
    assert (forecast["epoch_iterations"], forecast["total_iterations"]) == (1000, 3000)
    assert forecast["phases"]["validation"]["seconds"]
    assert forecast["phases"]["checkpoint"]["share"]
    assert run.report["iterations"] < 20


def test_a_preview_that_can_record_no_more_ends_and_leaves_a_readable_run(tmp_path):
    options = ["--preview", "--no-trace", "--window", "2:30"]
    run = profile_command(tmp_path, python("full_disk.py"), options, exit_code=1)

    assert "The run ends here" in run.stderr
    assert "trained for" not in run.stdout
    assert (run.report["complete"], run.report["forecast"]) == (False, None)


def test_writable_needs_a_preview(tmp_path):
    result = trainprof("run", "--writable", tmp_path, "train.py")

    assert (result.returncode, "are for --preview and --stop" in result.stderr) == (2, True)
