"""Runs the script that it is given with its services diverted, and prints what was skipped."""

import runpy
import sys

from trainprof.profiler.inside.guard.services import divert_services
from trainprof.profiler.inside.patches import Patches


def fail(error):
    raise error


divert_services(Patches(fail), "artifacts/scratch", lambda name: print("skipped:", name))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
