"""The share of a fit that only one thread can work on, which caps the gain from any more cores.

Each workload of one problem is fitted on one thread, with a clock around every parallel loop. The
rest is SMO, Newton steps, passes over the variables, and Python.

    python -m benchmarks.serial --data DIR
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
from sklearn.base import is_classifier

import widemargin
from benchmarks.measure import timed
from benchmarks.workloads import GENERATED, PUBLIC, WORKLOADS, Split
from widemargin.engines.cpu import fused, layout, pruned, tiler
from widemargin.solver import gram, smo_rounds

PARALLEL = [
    (tiler, "add_products"),
    (tiler, "write_submatrix"),
    (pruned, "add_near_products"),
    (fused, "dot_rows"),
    (layout, "parallel_map"),
    (gram, "multiply_rows"),
    (gram, "extend_block"),
]
SMO = [(smo_rounds, "smo")]
# Fits are repeated for this many seconds, and the quickest counts.
SECONDS = 0.7


def clocked(function: Callable[..., Any], times: list[float]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        took, result = timed(lambda: function(*arguments))
        times.append(took)
        return result

    return call


def shares(model: Any, data: Split) -> tuple[float, float, float]:
    """Return the seconds of one fit, its serial share, and the share of the driver's SMO."""
    in_parallel: list[float] = []
    in_smo: list[float] = []
    with ExitStack() as patches:
        for places, times in (PARALLEL, in_parallel), (SMO, in_smo):
            for module, name in places:
                watched = clocked(getattr(module, name), times)
                patches.enter_context(mock.patch.object(module, name, watched))
        seconds = timed(lambda: model.fit(data.X, data.y))[0]
    return seconds, 1 - sum(in_parallel) / seconds, sum(in_smo) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serial", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds the public .npz files")
    options = parser.parse_args()
    print("| Workload | Rows | One thread, s | Serial | In SMO |\n| --- |" + " ---: |" * 4)
    found = []
    for name in options.names or list(PUBLIC if options.data else GENERATED):
        data, model = (
            WORKLOADS[name].load(options.data),
            WORKLOADS[name].build(widemargin, n_jobs=1),
        )
        if is_classifier(model) and len(np.unique(data.y)) > 2:
            continue
        fits = [shares(model, data), shares(model, data)]  # The first may load code.
        while sum(fit[0] for fit in fits) < SECONDS:
            fits.append(shares(model, data))
        seconds, serial, smo = min(fits)
        found.append(serial)
        print(
            f"| {name} | {len(data.y):,} | {seconds:.3g} | {serial:.0%} | {smo:.0%} |", flush=True
        )
    print(f"| median | | | {median(found):.0%} | |")


if __name__ == "__main__":
    main()
