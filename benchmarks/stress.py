"""Put random problems through the independent float64 check of the tests.

    python -m benchmarks.stress --count 2000 --seed 0
    NUMBA_BOUNDSCHECK=1 python -m benchmarks.stress --count 300 --seed 1
    python -m benchmarks.stress --count 500 --seed 2 --largest 700 --as-if-large

A problem depends only on the seed and its number, so ``--first N --count 1`` repeats one.
"""

from __future__ import annotations

import argparse
import faulthandler
import time
from collections import Counter

from tests.random_problems import AS_IF_LARGE, SIZES, draw, fit_and_check
from widemargin.solver import heuristics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first problem")
    parser.add_argument("--largest", type=int, default=SIZES[-1], help="the most rows")
    parser.add_argument("--verbose", action="store_true", help="name each problem as it starts")
    parser.add_argument("--as-if-large", action="store_true", help="lower the size thresholds")
    options = parser.parse_args()
    faulthandler.enable()
    outcomes, routes, slowest = Counter[str](), Counter[str](), (0.0, "")
    for number in range(options.first, options.first + options.count):
        case = draw(options.seed, number, options.largest)
        name, began = f"{number}: {case}", time.perf_counter()
        if options.verbose:
            print(name, flush=True)
        try:
            with heuristics.override(**AS_IF_LARGE if options.as_if_large else {}):
                outcomes[fit_and_check(case)] += 1
            routes.update(getattr(case.model, "_routes", ()))
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"FAILED {name}\n    {type(error).__name__}: {error}", flush=True)
        slowest = max(slowest, (time.perf_counter() - began, name))
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    print("Routes:", ", ".join(f"{route} {count}" for route, count in routes.most_common()))
    print("The slowest took {:.1f} s with its check: {}".format(*slowest))
    raise SystemExit(bool(outcomes["FAILED"]))


if __name__ == "__main__":
    main()
