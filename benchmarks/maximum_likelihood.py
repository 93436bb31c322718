"""Maximum likelihood beside openecon, and the command's start-up.

    pip install torch==2.13.0 openecon==0.3.20a2
    python benchmarks/maximum_likelihood.py [PYTHON]

PYTHON is an interpreter that has openecon, if this one doesn't. Fits are of a frame in memory, standard errors
included, and each figure is the median over five samples.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import process, report, seconds

import funnel

TWO = ["y1 ~ x1 + x12", "y2 ~ x2 + x12"]
THREE = ["y1 ~ x1 + x2 + x6", "y2 ~ x3 + x4 + x5 + x6", "y3 ~ x6 + x7 + x8"]
PEER = """
import sys, openecon, pandas
from timing import seconds
data = pandas.read_csv(sys.argv[1]).astype(float)
data["y2"] = data["y2"].where(data["y1"] == 1)
print(seconds(lambda: openecon.heckprobit(data=data, y="y2", x=["x2", "x12"], select="y1", select_x=["x1", "x12"]), 5))
"""


def ours(design, rows, stages, seed):
    data = funnel.simulate(design, rows=rows, seed=seed)
    return seconds(lambda: funnel.fit(data, stages, method="ml").coefficients, 5)


with tempfile.TemporaryDirectory() as name:
    folder, runs = Path(name), []
    for seed in range(5):
        funnel.simulate("two-stage", rows=100_000, seed=seed, output=folder / "two.csv")
        command = [sys.argv[1] if sys.argv[1:] else sys.executable, "-c", PEER, folder / "two.csv"]
        peer = float(subprocess.run(command, cwd=Path(__file__).parent, check=True, capture_output=True).stdout)
        sizes = [("two-stage", 100_000, TWO), ("two-stage", 1_000_000, TWO), ("three-stage", 10_000, THREE)]
        runs.append([peer, *(ours(*size, seed) for size in sizes)])
    peer, small, large, three = map(median, zip(*runs))
    report("openecon, two stages, 100,000 rows", f"{peer:.3f} s")
    report("two stages, 100,000 rows", f"{small:.3f} s, {peer / small:.1f}x", "3x")
    report("two stages, 1,000,000 rows, per row", f"{large:.3f} s, {10 * peer / large:.1f}x", "5x")
    report("three stages, 10,000 rows, against 3.5 times openecon", f"{three:.3f} s, {3.5 * peer / three:.1f}x", "10x")

    data = funnel.simulate("three-stage", rows=10_000)
    funnel.fit(data, THREE, method="ml", output=folder / "model.json")
    data.head(1000).write_csv(folder / "prospects.csv")
    report("funnel --help", f"{process('--help'):.2f} s", "0.2 s")
    scoring = process("score", folder / "model.json", folder / "prospects.csv", "-o", folder / "list.csv")
    report("funnel score, 1,000 rows", f"{scoring:.2f} s", "0.7 s")
