"""trainprof's Python API. The subpackages are internal, and may change."""

import importlib
from typing import TYPE_CHECKING

from .errors import ProfilerError

if TYPE_CHECKING:
    from .analysis.schema import Report
    from .api import Profile, ProfilerHook, profile
    from .verdict.comparison.comparison_result import Comparison
    from .workflows import compare, load_report

__all__ = [
    "Comparison",
    "Profile",
    "ProfilerError",
    "ProfilerHook",
    "Report",
    "compare",
    "load_report",
    "profile",
]

# Imported on first use, so that the command starts without pandas.
_MODULE_OF = {
    "Comparison": "verdict.comparison.comparison_result",
    "Profile": "api",
    "ProfilerHook": "api",
    "Report": "analysis.schema",
    "compare": "workflows",
    "load_report": "workflows",
    "profile": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
