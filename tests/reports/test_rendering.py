"""What rendering costs, and what it leaves alone. None of this needs a browser."""

import re
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers import execute

from trainprof.profiler import units
from trainprof.profiler.analysis.timeline.timeline import Timeline
from trainprof.profiler.inside.phases import PHASES
from trainprof.reports.pages import html


def test_a_page_names_nothing_outside_itself(analysis):
    page = html.render(analysis)
    assert not re.search(r"https?:|\bsrc=|@import|url\(", page)
    assert all(target.startswith(("#", "data:")) for target in re.findall('href="(.*?)"', page))


def test_a_million_iterations_make_a_small_page(analysis, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).random((10**6, 7)), columns=PHASES)
    monkeypatch.setattr(Timeline, "phase_seconds", lambda _: table)
    page = html.render(replace(analysis))
    assert "Iterations 1 to 1,000,000. Each column is the mean of 3,334 iterations." in page
    assert len(page) < 400_000


def test_the_users_matplotlib_style_is_neither_felt_nor_changed(analysis):
    plain = html.render(analysis)
    style = {
        "path.sketch": (1, 100, 2),
        "savefig.bbox": "tight",
        "figure.autolayout": True,
        "figure.dpi": 300,
        "svg.id": "mine",
        "text.usetex": True,
    }
    with matplotlib.rc_context({k: v for k, v in style.items() if k in matplotlib.rcParams}):
        settings = matplotlib.rcParams.copy()
        assert html.render(analysis) == plain
        assert matplotlib.rcParams.copy() == settings


@pytest.mark.parametrize(
    ("backend", "is_kept"), [("pdf", True), ("module://matplotlib_inline.backend_inline", None)]
)
def test_any_backend_in_the_environment_is_borne_and_pyplot_stays_out(backend, is_kept):
    code = (
        "import os, sys, trainprof.reports.pages.charts, matplotlib;"
        "print(os.environ['MPLBACKEND'], 'matplotlib.pyplot' in sys.modules);"
        "print(dict.get(matplotlib.rcParams, 'backend'))"
    )
    result = execute(sys.executable, "-c", code, env={"MPLBACKEND": backend})
    assert result.stdout.startswith(f"{backend} False\n"), result.stderr
    assert not is_kept or result.stdout.endswith(f"\n{backend}\n")


@pytest.mark.parametrize(
    ("count", "text"),
    [(None, "not measured"), (0, "0 B"), (1536, "1.5 KiB"), (-(2**29), "-512 MiB")],
)
def test_sizes(count, text):
    assert units.size(count) == text
