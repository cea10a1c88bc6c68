"""Switch each of the solver's routes off in turn, and show how much longer the fits take.

    python -m benchmarks.ablate                       # the generated workloads
    python -m benchmarks.ablate --data FOLDER a9a letter --only shrinking momentum

A route should gain a tenth on some workload. A fit that does not take a route is not repeated
without it. Fits run on one thread, and are timed by its CPU clock.
"""

from __future__ import annotations

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.datasets import make_classification

import widemargin
from benchmarks.workloads import GENERATED, PUBLIC, WORKLOADS, Split, Workload, checkerboard
from widemargin.engines import EngineHeuristics
from widemargin.solver import Route, heuristics

NEVER = 10**9
# Short fits are repeated for this many seconds, and the best time counts.
REPEAT_SECONDS = 2.0

# Two more generated problems, for routes that none of the usual workloads needs much.
EXTRA = {
    "checkerboard-noisy": Workload(lambda: checkerboard(30_000, 0.05), {"C": 100, "gamma": 4}),
    "wide-dense": Workload(
        lambda: make_classification(
            1900, 2000, n_informative=40, n_clusters_per_class=1, random_state=0
        ),
        {"C": 10},
        "standard",
    ),
}


def _engine(**changes: Any) -> dict[str, Any]:
    return {"engine": replace(EngineHeuristics(), **changes)}


# Each switch has the route that a fit must take for it to matter, and the thresholds that end it.
SWITCHES: dict[str, tuple[Route | None, dict[str, Any]]] = {
    "batch": (Route.BATCH, {"batch_up_to": 0}),
    "class-blocks": (Route.CLASS_BLOCKS, {"class_blocks_from": math.inf}),
    "float32": (Route.FLOAT32, {"float32": False}),
    "row-bounds": (Route.ROW_BOUNDS, {"row_bounds_from": math.inf}),
    "primal-start": (Route.PRIMAL_START, {"primal_start_from": math.inf}),
    "low-rank-start": (Route.LOW_RANK_START, {"low_rank_start_from": math.inf}),
    "subsample-start": (Route.SUBSAMPLE_START, {"subsample_start_from": math.inf}),
    "mostly-free": (Route.SUBSAMPLE_START, {"mostly_free": math.inf}),
    "kernel-cache": (Route.KERNEL_CACHE, {"kernel_cache_from": math.inf}),
    "carried-variables": (Route.WORKING_SETS, {"carried_fraction": 0}),
    "neighbourhoods": (Route.NEIGHBOURHOODS, {"neighbourhoods_from": math.inf}),
    "momentum": (None, {"momentum_interval": NEVER}),
    "shrinking": (Route.SHRINKING, {"shrinking_from": math.inf}),
    "newton": (Route.NEWTON, {"newton_after": math.inf}),
    "sparse-columns": (None, _engine(sparse_density=0)),
    "inverted-index": (None, _engine(rare_density=0)),
    "expanded-distance": (None, _engine(expanded_from=math.inf)),
    "int16": (None, _engine(int16_from=math.inf)),
    "symmetry": (None, _engine(mirrored_from=math.inf)),
    "pruning": (None, _engine(pruned_from=math.inf)),
}


def timed_fit(workload: Workload, data: Split, **thresholds: Any) -> tuple[float, Any]:
    """Return the seconds of a fit under these thresholds, and the model."""
    model = workload.build(widemargin, n_jobs=1)
    with heuristics.override(**thresholds):
        start = time.thread_time()
        model.fit(data.X, data.y)
        return time.thread_time() - start, model


def slowdown(workload: Workload, data: Split, thresholds: dict[str, Any]) -> float:
    """Return the best time of a fit under these thresholds, over the best time without them.

    The two take turns, so that a machine whose speed drifts slows both alike.
    """
    changed: list[float] = []
    usual: list[float] = []
    while sum(changed) + sum(usual) < REPEAT_SECONDS:
        changed.append(timed_fit(workload, data, **thresholds)[0])
        usual.append(timed_fit(workload, data)[0])
    return min(changed) / min(usual)


def ablate(name: str, folder: Path | None, switches: list[str]) -> dict[str, float]:
    """Return how many times longer one workload takes without each switch that matters to it."""
    workload = (WORKLOADS | EXTRA)[name]
    data = workload.load(folder)
    routes = timed_fit(workload, data)[1]._routes  # This loads the code and touches the buffers.
    ratios = {}
    for switch in switches:
        route, thresholds = SWITCHES[switch]
        if route is None or route in routes:
            ratios[switch] = slowdown(workload, data, thresholds)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="workloads; by default all that are at hand")
    parser.add_argument("--data", type=Path, help="the folder of the public data sets")
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=list(SWITCHES))
    options = parser.parse_args()
    results = {}
    for name in options.names or (PUBLIC if options.data else GENERATED) | EXTRA:
        results[name] = ratios = ablate(name, options.data, options.only)
        print(name, *(f"{switch} {ratio:.2f}" for switch, ratio in ratios.items()), sep="; ")

    print("\n| Switched off | Workloads that use it | Median | Most | On |\n|---|---|---|---|---|")
    for switch in options.only:
        found = sorted((each[switch], name) for name, each in results.items() if switch in each)
        if found:
            median, (most, name) = found[len(found) // 2][0], found[-1]
            print(f"| {switch} | {len(found)} | {median:.2f} | {most:.2f} | {name} |")


if __name__ == "__main__":
    main()
