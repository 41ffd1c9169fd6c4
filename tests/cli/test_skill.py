import pytest
from click.testing import CliRunner

from trainprof.cli import main, skill


def install(folder):
    return CliRunner().invoke(main, ["skill", str(folder)])


@pytest.mark.parametrize("folder", ["skills", "skills/trainprof"])
def test_it_goes_in_a_folder_of_its_name(tmp_path, folder):
    path = tmp_path / "skills/trainprof/SKILL.md"

    assert install(tmp_path / folder).output == f"{path}\n"
    assert path.read_text().startswith("---\nname: trainprof\ndescription: ")


def test_an_earlier_version_is_replaced(tmp_path):
    path = tmp_path / "trainprof/SKILL.md"
    path.parent.mkdir()
    path.write_bytes(skill._stamp(b"An earlier skill.\n"))

    assert install(tmp_path).exit_code == 0
    assert "trainprof try" in path.read_text()


@pytest.mark.parametrize("edit", ["My own skill.", "My rule.\n{}", "{}My rule.\n"])
def test_the_users_words_are_kept(tmp_path, edit):
    install(tmp_path)
    path = tmp_path / "trainprof/SKILL.md"
    path.write_text(edited := edit.format(path.read_text()))

    result = install(tmp_path)

    assert result.exit_code == 1
    assert "Move it away" in result.output
    assert path.read_text() == edited


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()

    result = install(tmp_path / "file")

    assert result.exit_code == 1
    assert result.output.startswith("Error: Cannot write")
    assert result.output.count("\n") == 1
