"""A real run's profile, in the real speedscope."""

import json

import jsonschema
import pytest

pytestmark = pytest.mark.xdist_group("pages")


@pytest.fixture
def profile(real_run):
    return real_run.folder / "profile.speedscope.json"


def test_it_keeps_to_speedscopes_own_schema(speedscope, profile):
    schema = json.loads((speedscope / "file-format-schema.json").read_text())
    document = json.loads(profile.read_text())
    jsonschema.validate(document, schema)

    # The schema must be able to refuse: py-spy's own files fail it in this way.
    document["shared"]["frames"][0]["line"] = None
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)


def test_speedscope_opens_it_and_lists_our_functions_and_phases(speedscope, profile, tab):
    tab.goto((speedscope / "index.html").as_uri())
    tab.set_input_files("input[type=file]", profile)
    tab.wait_for_selector("text=window 2:8")
    tab.click("text=Sandwich")
    tab.wait_for_selector("text=keep_books")
    listed = tab.inner_text("body")
    assert all(name in listed for name in ("think_in_forward", "compute", "other"))
