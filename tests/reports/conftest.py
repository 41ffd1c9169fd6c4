"""A real browser, one real run, and runs that are made up so that each figure is known."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from helpers import profile_command, python

from .made_up import make_analysis

# Without these, Chromium calls its maker's hosts whatever the page holds.
QUIET_FLAGS = (
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
SPEEDSCOPE = Path(__file__).resolve().parents[2] / "node_modules/speedscope/dist/release"


def require(found, remedy):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(remedy)
    return found


@pytest.fixture(scope="session")
def speedscope():
    require(SPEEDSCOPE.is_dir(), "needs speedscope: run `npm ci`")
    return SPEEDSCOPE


@pytest.fixture(scope="package")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = require(next(filter(None, map(shutil.which, names)), None), "needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # speedscope draws with WebGL, which must work without a GPU.
        flags = [*QUIET_FLAGS, "--enable-unsafe-swiftshader"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def tab(browser):
    """A tab that is off line, and fails its test if it logs an error or asks for the network."""
    context = browser.new_context(viewport={"width": 1200, "height": 720}, offline=True)
    context.set_default_timeout(120_000)
    page, faults = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda each: each.url.startswith(("file:", "data:")) or faults.append(each))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page's text from a file, as a reader would."""
    numbers = itertools.count()

    def show(text):
        path = tmp_path / f"page-{next(numbers)}.html"
        path.write_text(text, "utf-8")
        tab.goto(path.as_uri())
        return tab

    return show


@pytest.fixture(scope="session")
def analysis(tmp_path_factory):
    return make_analysis(tmp_path_factory.mktemp("made-up"))


@pytest.fixture(scope="session")
def real_run(tmp_path_factory):
    """A run with every instrument on."""
    options = ("--window", "2:12")
    return profile_command(tmp_path_factory.mktemp("real"), python("hot_spots.py"), options)
