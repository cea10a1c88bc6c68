"""The searches: a given grid beside GridSearchCV, and the automatic search beside a full grid."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from rich.console import Console
from rich.table import Table
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from benchmarks.measure import best_time, timed
from benchmarks.workloads import WORKLOADS, Split, Workload

GRID = {"C": 2.0 ** np.arange(-3, 10, 2), "gamma": 2.0 ** np.arange(-9, 2, 2)}
LIBSVM_GRID = 2.0 ** np.arange(-5, 16, 2), 2.0 ** np.arange(-15, 4, 2)
SETS = {
    "magic": Workload("magic", {}, "standard", n_rows=4000),
    "pendigits": Workload("pendigits", {}, "standard", n_rows=4000),
    "cadata": Workload("cadata", {}, "standard", "SVR", n_rows=4000),
    **WORKLOADS,
}
DEFAULTS = {
    "grid": ["magic", "pendigits", "cadata", "svmguide1"],
    "automatic": ["magic", "pendigits", "svmguide1", "usps", "letter"],
    "large": ["ijcnn1"],
}


def load(name: str, folder: Path | None) -> Split:
    if name != "svmguide1" or folder is None:
        return SETS[name].load(folder)
    (X, y), (X_test, y_test) = (
        load_svmlight_file(folder / "text" / f"{name}{end}") for end in ("", ".t")
    )
    scaler = StandardScaler().fit(X.toarray())
    return Split(scaler.transform(X.toarray()), y, scaler.transform(X_test.toarray()), y_test)


def grid(name: str, data: Split) -> dict[str, float]:
    """The 7 × 6 grid with five folds and a refit, at each side's defaults."""
    regression = name in SETS and SETS[name].estimator == "SVR"
    ours = (wm.SVRCV if regression else wm.SVCCV)(GRID["C"], GRID["gamma"])
    theirs = GridSearchCV(svm.SVR() if regression else svm.SVC(), GRID, n_jobs=2)
    ours.fit(data.X, data.y)
    our_time = best_time(partial(ours.fit, data.X, data.y), 3)
    their_time = timed(partial(theirs.fit, data.X, data.y))[0]
    difference = ours.cv_results_["mean_test_score"] - theirs.cv_results_["mean_test_score"]
    return {
        "GridSearchCV s": their_time,
        "ours s": our_time,
        "ratio": their_time / our_time,
        "largest score difference": np.abs(difference).max(),
    }


def automatic(name: str, data: Split) -> dict[str, float]:
    """No grid, beside our own search of LIBSVM's 110 candidates."""
    found, full = wm.SVCCV().fit(data.X, data.y), wm.SVCCV(*LIBSVM_GRID)
    found_time = timed(partial(found.fit, data.X, data.y))[0]
    full_time = timed(partial(full.fit, data.X, data.y))[0]
    return {
        "110 candidates s": full_time,
        "automatic s": found_time,
        "ratio": full_time / found_time,
        "110 candidates test %": 100 * full.score(data.X_test, data.y_test),
        "automatic test %": 100 * found.score(data.X_test, data.y_test),
    }


def large(name: str, data: Split) -> dict[str, float]:
    """No grid, refit included, beside three fits by scikit-learn with known good parameters."""
    wm.SVCCV().fit(data.X[:3000], data.y[:3000])
    our_time, found = timed(partial(wm.SVCCV().fit, data.X, data.y))
    fit_time, single = timed(partial(SETS[name].build(svm).fit, data.X, data.y))
    known = wm.io.from_sklearn(single)
    return {
        "3 scikit-learn fits s": 3 * fit_time,
        "automatic s": our_time,
        "ratio": 3 * fit_time / our_time,
        "scikit-learn test %": 100 * known.score(data.X_test, data.y_test),
        "automatic test %": 100 * found.score(data.X_test, data.y_test),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=DEFAULTS)
    parser.add_argument("names", nargs="*", help="sets, or workloads of benchmarks.fit")
    parser.add_argument("--data", type=Path, help="the folder of public data")
    options = parser.parse_args()
    names = options.names or (DEFAULTS[options.part] if options.data else ["clusters"])
    measure = {"grid": grid, "automatic": automatic, "large": large}[options.part]
    results = {name: measure(name, load(name, options.data)) for name in names}
    table = Table("set", *results[names[0]])
    for name, result in results.items():
        table.add_row(name, *(f"{value:.4g}" for value in result.values()))
    mean = geometric_mean(result["ratio"] for result in results.values())
    Console(width=120).print(table, f"Geometric mean of the ratios: {mean:.1f}")


if __name__ == "__main__":
    main()
