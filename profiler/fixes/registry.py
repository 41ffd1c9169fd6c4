"""Finds every fix in the folders beside this file."""

import functools
import importlib
import pkgutil
from pathlib import Path

from .fix import Fix


@functools.cache
def list_fixes() -> dict[str, Fix]:
    """By id, in the order in which they apply."""
    found = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    modules = [importlib.import_module(each.name) for each in found]
    fixes = [module.FIX for module in modules if hasattr(module, "FIX")]
    return {fix.id: fix for fix in sorted(fixes, key=lambda fix: (fix.order, fix.id))}
