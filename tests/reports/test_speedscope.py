"""A real run's profile, in the real speedscope."""

import json

import jsonschema
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("pages")

ROW_PIXELS = 30  # in speedscope's table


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
    # speedscope draws only the rows that fit, and how many frames were sampled is up to chance.
    stacks = json.loads(profile.read_text())["profiles"][0]["samples"]
    tab.set_viewport_size({"width": 1200, "height": ROW_PIXELS * (len(set().union(*stacks)) + 10)})
    tab.goto((speedscope / "index.html").as_uri())
    tab.set_input_files("input[type=file]", profile)
    tab.wait_for_selector("text=window 2:12")
    tab.click("text=Sandwich")
    for name in ("keep_books", "think_in_forward", "compute", "other"):
        expect(tab.get_by_text(name, exact=True).first).to_be_visible(timeout=60_000)
