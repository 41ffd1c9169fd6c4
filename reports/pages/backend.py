"""Lets matplotlib be imported whatever MPLBACKEND says.

A notebook hands its inline backend down to `!trainprof ...`, and matplotlib refuses to load in an
environment that lacks it. The charts need no backend.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def tolerating_any_backend() -> Iterator[None]:
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        yield
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        yield
    finally:
        os.environ["MPLBACKEND"] = backend
    # What the import would have done, for the plots that the user's own process may yet draw.
    with suppress(ValueError):
        sys.modules["matplotlib"].rcParams["backend"] = backend
