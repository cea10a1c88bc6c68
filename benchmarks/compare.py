"""Time this checkout beside another one, or beside itself with one thread or probabilities.

Each side has a process of its own, and the two take turns call by call. A machine whose speed
drifts then slows both alike. The best time of each is kept.

    python -m benchmarks.compare --data DIR --against OTHER/src
    python -m benchmarks.compare --data DIR --threads
    python -m benchmarks.compare --data DIR --probability a9a letter
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.measure import best_time, timed
from benchmarks.workloads import GENERATED, PUBLIC, WORKLOADS, Split

STEPS = "fit", "predict", "one row"
# A side repeats a short call for this many seconds before the other has its turn.
TURN_SECONDS = 0.02
# Each side has a second turn unless the first round took this long. The first may load code.
LONG_SECONDS = 5
# A fit of this many rows loads the compiled code, before anything is timed.
WARM_UP_ROWS = 1500


class Side:
    """A process that times calls of the package in `source`, or of the installed one."""

    def __init__(self, source: Path | None, parameters: dict[str, Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        context.Process(target=_serve, args=(source, parameters, other_end), daemon=True).start()
        other_end.close()

    def ask(self, request: Any) -> float:
        self.pipe.send(request)
        return self.pipe.recv()


def _serve(source: Path | None, parameters: dict[str, Any], pipe: Any) -> None:
    if source is not None:
        sys.path.insert(0, str(source))
    import widemargin

    for request in iter(pipe.recv, None):
        if request not in STEPS:
            name, data = request
            model = WORKLOADS[name].build(widemargin, **parameters)
            some = slice(None, None, len(data.y) // WARM_UP_ROWS + 1)
            pipe.send(timed(lambda: model.fit(data.X[some], data.y[some]))[0])  # noqa: B023
            continue
        pipe.send(_time(request, model, data))


def _time(step: str, model: Any, data: Split) -> float:
    if step == "fit":
        return best_time(lambda: model.fit(data.X, data.y), TURN_SECONDS)
    rows = data.X_test if step == "predict" else data.X_test[:1]
    model.predict(rows[:100])  # lays out the support vectors
    return best_time(lambda: model.predict(rows), TURN_SECONDS)


def race(sides: list[Side], step: str, seconds: float) -> list[float]:
    """Return each side's best time, from turns that take about `seconds` in all."""
    best, spent, rounds = [float("inf")] * len(sides), 0.0, 0
    while spent < seconds or (rounds < 2 and spent < LONG_SECONDS):
        rounds += 1
        for at, side in enumerate(sides):
            took, seen = timed(lambda: side.ask(step))  # noqa: B023
            best[at], spent = min(best[at], seen), spent + took
    return best


def main() -> None:
    """Print each workload's times, and how many times faster this checkout is."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds the public .npz files")
    other = parser.add_mutually_exclusive_group(required=True)
    other.add_argument("--against", type=Path, metavar="SRC", help="holds the other package")
    other.add_argument("--threads", action="store_true", help="the other side has one thread")
    other.add_argument("--probability", action="store_true", help="the other side fits those too")
    parser.add_argument("--n-jobs", type=int, help="threads; by default all")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each workload's fits")
    parser.add_argument("--json", type=Path, metavar="OUT", help="write the times here")
    options = parser.parse_args()
    theirs = {"n_jobs": 1 if options.threads else options.n_jobs}
    theirs |= {"probability": True} if options.probability else {}
    sides = [Side(None, {"n_jobs": options.n_jobs}), Side(options.against, theirs)]

    print(f"| {'Workload':16} |" + "".join(f" {step}, s | other, s | faster |" for step in STEPS))
    print("| --- |" + " ---: |" * 3 * len(STEPS))
    times: dict[str, dict[str, list[float]]] = {}
    for name in options.names or list(PUBLIC if options.data else GENERATED):
        data = WORKLOADS[name].load(options.data)
        for side in sides:
            side.ask((name, data))
        shares = zip(STEPS, (1, 1 / 3, 1 / 20), strict=True)
        times[name] = {step: race(sides, step, share * options.seconds) for step, share in shares}
        cells = (f" {a:8.3g} | {b:8.3g} | {b / a:5.2f}x |" for a, b in times[name].values())
        print(f"| {name:16} |" + "".join(cells), flush=True)
        if options.json:
            options.json.write_text(json.dumps(times, indent=1))
    for side in sides:
        side.pipe.send(None)
    ratios = [[seen[step][1] / seen[step][0] for seen in times.values()] for step in STEPS]
    for title, average in ("geometric mean", geometric_mean), ("median", median), ("least", min):
        print(
            f"| {title:16} |" + "".join(f"{'|':>11}{'|':>11} {average(r):5.2f}x |" for r in ratios)
        )


if __name__ == "__main__":
    main()
