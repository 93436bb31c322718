"""Shared by the benchmarks: timing, and one line of results for each target."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

FUNNEL = str(Path(sys.executable).with_name("funnel"))


def seconds(work, repeats=7):
    """The median time, after one run that warms up imports and caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def process(*arguments, repeats=7):
    return seconds(lambda: subprocess.run([FUNNEL, *map(str, arguments)], check=True, capture_output=True), repeats)


def report(what, measured, target=""):
    print(f"{what:<64} {measured:>26}   {target}", flush=True)
