"""Single fits of few rows with many columns, and of precomputed kernels, beside scikit-learn.

The rows are Gaussian, and each time is the best within a few tenths of a second of repeats.
"""

from __future__ import annotations

from typing import Any

from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from benchmarks.measure import best_time
from benchmarks.studies import generated

SHAPES = (10, 100), (20, 20_000), (40, 500), (40, 50_000), (80, 5000), (200, 500), (200, 50_000)
PRECOMPUTED_ROWS = 100, 1000, 4000
SECONDS = 0.3


def compare(X: Any, y: Any, kernel: str) -> str:
    """Return our milliseconds and the ratio to scikit-learn's, as two cells of a table."""
    wm.SVC(kernel=kernel).fit(X, y)
    ours = best_time(lambda: wm.SVC(kernel=kernel).fit(X, y), SECONDS)
    theirs = best_time(lambda: svm.SVC(kernel=kernel).fit(X, y), SECONDS)
    return f"{1e3 * ours:.2g} | {theirs / ours:.1f}"


def main() -> None:
    print("| Rows × columns | Linear, ms | Times as fast | RBF, ms | Times as fast |")
    print("|---|---:|---:|---:|---:|")
    for n_rows, width in SHAPES:
        X, y = generated(n_rows, width)
        print(f"| {n_rows} × {width:,} | {compare(X, y, 'linear')} | {compare(X, y, 'rbf')} |")
    print("\n| Rows of a precomputed kernel | ms | Times as fast |\n|---|---:|---:|")
    for n_rows in PRECOMPUTED_ROWS:
        X, y = generated(n_rows, 100)
        print(f"| {n_rows:,} | {compare(rbf_kernel(X), y, 'precomputed')} |")


if __name__ == "__main__":
    main()
