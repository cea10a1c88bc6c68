"""A warm fit after 2% more rows, beside a cold fit of all of them.

    python -m benchmarks.updates                          # the generated workloads
    python -m benchmarks.updates --data DIR a9a banking77

The rows are shuffled first. Each time is the best within a second of repeats.
"""

from __future__ import annotations

import argparse
from copy import copy
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import widemargin as wm
from benchmarks.measure import best_time
from benchmarks.workloads import GENERATED, WORKLOADS, Workload

GROWTH = 1.02
BANKING = {"banking77": Workload("science/banking77", {"C": 8, "gamma": 1})}


def times(model: Any, X: Any, y: np.ndarray, seconds: float = 1.0) -> tuple[float, float]:
    """Return the seconds of a cold fit and of a warm one."""
    n_old = int(len(y) / GROWTH)
    old = copy(model).set_params(warm_start=True).fit(X[:n_old], y[:n_old])
    cold = best_time(lambda: model.fit(X, y), seconds)
    return cold, best_time(lambda: copy(old).fit(X, y), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GENERATED), help="the workloads")
    parser.add_argument("--data", type=Path, help="the folder of public data")
    options = parser.parse_args()
    print("| Data | Rows | Cold, s | Warm, s | Fraction |\n|---|---:|---:|---:|---:|")
    fractions = []
    for name in options.names:
        workload = (WORKLOADS | BANKING)[name]
        X, y, *_ = workload.load(options.data)
        order = np.random.default_rng(0).permutation(len(y))
        cold, warm = times(workload.build(wm), X[order], y[order])
        fractions.append(warm / cold)
        print(f"| {name} | {len(y):,} | {cold:.2g} | {warm:.2g} | {warm / cold:.2f} |")
    print(f"Median fraction: {median(fractions):.2f}")


if __name__ == "__main__":
    main()
