"""Sets `run --preview`'s forecast against really running the job.

    python benchmarks/forecast.py [--repeats N] [SCRIPT...]

By default the jobs are those in forecast_jobs/ and in ../shared/faults/forecasts/. Each repeat is
a preview and then the real job, both in an empty folder. A job takes about a minute.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
TRAINPROF = Path(sys.executable).with_name("trainprof")
MOST_ERROR, LEAST_IN_RANGE = 0.15, 0.9


def list_jobs():
    shared = [x for x in (SHARED / "faults" / "forecasts").glob("*.py") if x.name != "check.py"]
    return [*sorted((HERE / "forecast_jobs").glob("*.py")), *sorted(shared)]


def time_command(words, folder, job):
    """Each side gets a cold compiler cache, and a job for a GPU gets the fake one."""
    device = [SHARED / "fake_cuda" / "run"] if "torch.cuda." in job.read_text() else []
    variables = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "PYTHON": sys.executable}
    started = time.monotonic()
    result = subprocess.run(
        [*device, *words], cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return time.monotonic() - started


def measure(job):
    """The forecast's error, and whether the real time lies in its range."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        preview = [TRAINPROF, "run", "--preview", "-o", "run", "--", sys.executable, job]
        spent = time_command(preview, first, job)
        report = json.loads(
            subprocess.check_output([TRAINPROF, "report", f"{first}/run", "--json"])
        )
        real = time_command([sys.executable, job], second, job)
    total = report["forecast"]["total_seconds"]
    error, is_in_range = total["value"] / real - 1, total["low"] <= real <= total["high"]
    notes = [each["id"] for each in report["warnings"]] + report["rehearsal"]["not_seen"]
    print(
        f"{job.stem:22} real {real:5.1f} s  forecast {total['value']:5.1f} s "
        f"({total['low']:.1f} to {total['high']:.1f}) {error:+4.0%}  "
        f"{'in range' if is_in_range else 'OUTSIDE '}  took {spent:4.1f} s  {'; '.join(notes)}",
        flush=True,
    )
    return error, is_in_range


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("jobs", nargs="*", type=Path)
    arguments = parser.parse_args()
    jobs = [job.resolve() for job in arguments.jobs] or list_jobs()
    errors, hits = zip(*(measure(x) for _ in range(arguments.repeats) for x in jobs), strict=True)
    close = sum(abs(error) <= MOST_ERROR for error in errors)
    print(
        f"Median error {statistics.median(map(abs, errors)):.1%}. {close} of {len(errors)} within "
        f"{MOST_ERROR:.0%}, and {sum(hits)} in range."
    )
    sys.exit(close < len(errors) or sum(hits) < LEAST_IN_RANGE * len(hits))


if __name__ == "__main__":
    main()
