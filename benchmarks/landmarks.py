"""LandmarkSVC beside scikit-learn's Nystroem + LinearSVC, and beside the exact model.

A race fits the peer with each of LIBLINEAR's two solvers, on the same C and gamma as ours. For each
score that the peer reaches, our time is that of the fewest landmarks, from a doubling series, that
score as well. Each time is a single run, after our compiled code is loaded.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.svm import LinearSVC

import widemargin as wm
from benchmarks.measure import timed
from benchmarks.workloads import GENERATED, PUBLIC, Split, Workload, checkerboard

FRACTIONS = 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2  # of the peer's landmarks, that ours may use
WARM_UP_ROWS = 5_000
SOLVERS = "primal", "dual"


class Race(NamedTuple):
    workload: Workload
    n_components: int
    passes: int  # after which the dual solver is stopped: it is far from its own tolerance then
    solvers: Sequence[str] = SOLVERS


RACES = {
    "ijcnn1": Race(PUBLIC["ijcnn1"], 500, 100),
    # With the exact model's gamma of 32, both score far lower on so few landmarks.
    "covtype": Race(replace(PUBLIC["covtype"], parameters={"C": 32, "gamma": 2}), 500, 100),
    "million": Race(
        replace(GENERATED["checkerboard"], source=partial(checkerboard, 1_250_000, 0.1)), 200, 20
    ),
}
BESIDE_EXACT = "ijcnn1", "codrna"


def fit_and_score(model: Any, data: Split) -> tuple[float, float]:
    return timed(lambda: model.fit(data.X, data.y))[0], model.score(data.X_test, data.y_test)


def load(workload: Workload, folder: Path | None) -> Split:
    """Return the data, once a small fit has loaded the compiled code that it needs."""
    data = workload.load(folder)
    model = wm.LandmarkSVC(100, **workload.parameters)
    model.fit(data.X[:WARM_UP_ROWS], data.y[:WARM_UP_ROWS])
    return data


def peers(race: Race, data: Split) -> Iterator[tuple[str, float, float]]:
    """Yield each solver's name, seconds and score. The tolerances are LIBLINEAR's, the loosest."""
    parameters = race.workload.parameters
    nystroem = Nystroem(gamma=parameters["gamma"], n_components=race.n_components, random_state=0)
    mapping, features = timed(lambda: nystroem.fit_transform(data.X))
    mapped = Split(features, data.y, nystroem.transform(data.X_test), data.y_test)
    solvers = {
        "primal": {"dual": False, "tol": 0.01},
        "dual": {"dual": True, "loss": "hinge", "tol": 0.1, "max_iter": race.passes},
    }
    for name in race.solvers:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LinearSVC(C=parameters["C"], random_state=0, **solvers[name])
            seconds, score = fit_and_score(model, mapped)
        yield name, mapping + seconds, score


def run(race: Race, data: Split) -> Iterator[str]:
    """Yield the table's cells for each of the peer's solvers."""

    @cache
    def ours(count: int) -> tuple[float, float]:
        return fit_and_score(
            wm.LandmarkSVC(count, random_state=0, **race.workload.parameters), data
        )

    counts = [max(int(share * race.n_components), 2) for share in FRACTIONS]
    for solver, seconds, score in peers(race, data):
        count = next((count for count in counts if ours(count)[1] >= score), counts[-1])
        our_seconds, our_score = ours(count)
        ratio = f"{seconds / our_seconds:.0f}x" if our_score >= score else "score not reached"
        yield (
            f"{solver} | {race.n_components} | {score:.4f} | {seconds:.3g} | "
            f"{count} | {our_score:.4f} | {our_seconds:.2g} | {ratio}"
        )
    our_seconds, our_score = ours(race.n_components)
    yield f"| | | | {race.n_components} | {our_score:.4f} | {our_seconds:.2g} |"


def beside_exact(workload: Workload, data: Split) -> str:
    cells = []
    for model in workload.build(wm), wm.LandmarkSVC(random_state=0, **workload.parameters):
        seconds, score = fit_and_score(model, data)
        cells.append(f"{len(model.support_):,} | {score:.4f} | {seconds:.2g}")
    return " | ".join(cells)


def _heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|---|{'---:|' * (len(names) - 1)}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.landmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument("--only", nargs="+", choices=[*RACES, "exact"])
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS, help="the peer's")
    options = parser.parse_args(arguments)
    names = options.only or ([*RACES, "exact"] if options.data else ["million"])
    if names != ["million"] and not options.data:
        parser.error("only 'million' runs without --data")
    if races := [name for name in names if name in RACES]:
        columns = "Landmarks", "Score", "Fit, s"
        _heading("Data", "Peer's solver", *columns, "Our landmarks", *columns[1:], "Ratio")
    for name in races:
        race = RACES[name]._replace(solvers=options.solvers)
        for cells in run(race, load(race.workload, options.data)):
            print(f"| {name} | {cells} |", flush=True)
    if "exact" in names:
        _heading("Data", "Support vectors", "Score", "Fit, s", "Landmarks", "Score", "Fit, s")
        for name in BESIDE_EXACT:
            print(f"| {name} | {beside_exact(PUBLIC[name], load(PUBLIC[name], options.data))} |")


if __name__ == "__main__":
    main()
