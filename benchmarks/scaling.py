"""Time and memory of a fit as the rows grow, on a 4 × 4 checkerboard (C = 10, gamma = 4).

Each fit has a fresh process, which reads its rows memory-mapped. The time is that of `fit`, with
its float64 check and after the compiled code is loaded. The memory is the whole process's peak.
"""

from __future__ import annotations

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import widemargin as wm
from benchmarks.measure import peak_memory, timed
from benchmarks.workloads import GENERATED, checkerboard

WARM_UP_ROWS = 5_000  # enough to reach every compiled loop
TEST_ROWS = 20_000
HEADINGS = (
    "Rows",
    "Labels flipped",
    "Support vectors",
    "Fit, s",
    "ns per row × support vector",
    "Process peak, MB",
    "Violation",
    "Accuracy on clean labels",
)


def measure(folder: Path, noise: float, model: Any) -> tuple[list[str], bool]:
    """Fit on the rows in `folder`. Return the table's cells, and whether the fit converged."""
    X, y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "Xy")
    clone(model).set_params(max_time=None).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    seconds, memory = timed(lambda: model.fit(X, y))[0], peak_memory()
    cells = [
        f"{len(y):,}",
        f"{noise:.0%}",
        f"{len(model.support_):,}",
        f"{seconds:.3g}" + " (stopped)" * model.fit_status_,
        f"{seconds * 1e9 / len(y) / len(model.support_):.2f}",
        f"{memory:.0f}",
        f"{model.kkt_violation_:.1e}",
        f"{model.score(*checkerboard(TEST_ROWS, seed=1)):.4f}",
    ]
    return cells, model.fit_status_ == 0


def run(n_rows: int, noise: float, model: Any) -> tuple[list[str], bool]:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in zip("Xy", checkerboard(n_rows, noise), strict=True):
            np.save(Path(folder, name), values)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(measure, Path(folder), noise, model).result()


def main(arguments: list[str] | None = None) -> int:
    """Print the table, a row at a time. The exit status is 1 if a fit did not converge."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--noise", type=float, nargs="+", default=[0, 0.05], help="shares to flip")
    parser.add_argument("--max-time", type=float, help="seconds after which a fit is stopped")
    parser.add_argument("--landmarks", type=int, help="fit on so many landmarks, not exactly")
    options = parser.parse_args(arguments)
    settings = GENERATED["checkerboard"].parameters | {
        "max_time": options.max_time,
        "random_state": 0,
    }
    model = (
        wm.LandmarkSVC(options.landmarks, **settings) if options.landmarks else wm.SVC(**settings)
    )
    run(WARM_UP_ROWS, max(options.noise), model)  # compiling would count in a process's peak
    print(f"| {' | '.join(HEADINGS)} |\n|{'---:|' * len(HEADINGS)}")
    failed = False
    for noise in options.noise:
        for n_rows in options.rows:
            cells, converged = run(n_rows, noise, model)
            print(f"| {' | '.join(cells)} |", flush=True)
            failed |= not converged
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
