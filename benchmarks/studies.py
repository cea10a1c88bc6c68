"""Studies of many small fits, beside scikit-learn's functions on its own SVMs with `n_jobs=2`.

The generated data needs no files. With DATA/science/golub.npz and khan.npz, real gene expressions
are timed too. scikit-learn's workers are started beforehand, and our time is the best of three.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from types import SimpleNamespace
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from sklearn import feature_selection, model_selection, svm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import widemargin as wm
from benchmarks.measure import best_time, timed

SKLEARN = SimpleNamespace(**vars(model_selection) | vars(feature_selection) | vars(svm))
CS, GAMMAS = 2.0 ** np.arange(-3, 10, 2), 2.0 ** np.arange(-9, 2, 2)
N_PERMUTATIONS = 200

# A study takes the library, and returns scores that both libraries should agree on.
Study = Callable[[Any], np.ndarray]


def generated(n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian rows of two alternating classes, which differ in 20 features."""
    X, y = np.random.default_rng(0).normal(size=(n_rows, n_features)), np.arange(n_rows) % 2
    X[:, :20] += 0.7 * y[:, None]
    return X, y


def model(library: Any, scaler: bool, **parameters: Any) -> Any:
    svc = library.SVC(**parameters)
    return make_pipeline(StandardScaler(), svc) if scaler else svc


def permutations(
    data: Any, library: Any, scaler: bool = False, groups: Any = None, **parameters: Any
) -> np.ndarray:
    cv = 5 if groups is None else LeaveOneGroupOut()
    options = {"groups": groups, "cv": cv, "n_permutations": N_PERMUTATIONS, "n_jobs": 2}
    return library.permutation_test_score(model(library, scaler, **parameters), *data, **options)[1]


def leave_one_out(data: Any, library: Any, scaler: bool = False, **parameters: Any) -> np.ndarray:
    estimator = model(library, scaler, **parameters)
    return library.cross_val_score(estimator, *data, cv=LeaveOneOut(), n_jobs=2).mean()


def nested(data: Any, library: Any, scaler: bool = False, kernel: str = "rbf") -> np.ndarray:
    prefix = "svc__" if scaler else ""
    grid = {f"{prefix}C": CS} | ({f"{prefix}gamma": GAMMAS} if kernel == "rbf" else {})
    search = GridSearchCV(model(library, scaler, kernel=kernel), grid)
    return library.cross_val_score(search, *data, n_jobs=2).mean()


def elimination(data: Any, library: Any) -> np.ndarray:
    """scikit-learn's RFE has no `n_jobs`, so it runs on one core."""
    rfe = library.RFE(library.SVC(kernel="linear"), n_features_to_select=20, step=20)
    return rfe.fit(*data).score(*data)


def validated_elimination(data: Any, library: Any) -> np.ndarray:
    rfe = library.RFECV(library.SVC(kernel="linear"), step=0.01, n_jobs=2)
    return rfe.fit(*data).cv_results_["mean_test_score"]


def studies(folder: Path | None) -> dict[str, Study]:
    """Return the studies by name. Those with a scaler in the pipeline say so."""
    wide, grouped, groups = generated(100, 5000), generated(216, 120), np.arange(216) // 18
    raw = load_breast_cancer(return_X_y=True)
    cancer = scale(raw[0]), raw[1]
    by_group = partial(permutations, grouped, groups=groups)
    found: dict[str, Study] = {
        "permutations, linear, 100 x 5000": partial(permutations, wide, kernel="linear"),
        "permutations, gamma='scale', 100 x 5000": partial(permutations, wide),
        "permutations by group, linear, 216 x 120": partial(by_group, kernel="linear"),
        "permutations by group, gamma='auto', 216 x 120": partial(by_group, gamma="auto"),
        "permutations by group, gamma='scale', 216 x 120": by_group,
        "leave-one-out, linear, 569 x 30": partial(leave_one_out, cancer, kernel="linear"),
        "leave-one-out, gamma='auto', 569 x 30": partial(leave_one_out, cancer, gamma="auto"),
        "leave-one-out, gamma='scale', 569 x 30": partial(leave_one_out, cancer),
        "nested grid, 569 x 30": partial(nested, cancer),
        "RFE, 100 x 5000": partial(elimination, wide),
        "RFECV, 100 x 5000": partial(validated_elimination, wide),
        "scaler, nested grid, 569 x 30": partial(nested, raw, scaler=True),
        "scaler, permutations, 150 x 30": partial(permutations, generated(150, 30), scaler=True),
        "scaler, leave-one-out, 569 x 30": partial(leave_one_out, raw, scaler=True),
        "scaler, permutations, 100 x 5000": partial(
            permutations, wide, scaler=True, kernel="linear"
        ),
        "scaler, permutations by group, 216 x 120": partial(by_group, scaler=True, kernel="linear"),
    }
    for name in ("golub", "khan") if folder else ():
        arrays = np.load(f"{folder}/science/{name}.npz")
        data = scale(arrays["X"].astype(float)), arrays["y"]
        found[f"permutations, linear, {name}"] = partial(permutations, data, kernel="linear")
        found[f"nested grid, linear, {name}"] = partial(nested, data, kernel="linear")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run only the studies with one of these in the name"
    )
    parser.add_argument("--data", type=Path, help="the folder of public data")
    options = parser.parse_args()
    model_selection.cross_val_score(svm.SVC(), *generated(40, 20), n_jobs=2)
    table = Table("study", "scikit-learn s", "ours s", "ratio", "largest score difference")
    ratios: dict[str, list[float]] = {}
    for name, study in studies(options.data).items():
        if options.words and not any(word in name for word in options.words):
            continue
        scores, ours = study(wm), best_time(partial(study, wm), 3)
        theirs, expected = timed(partial(study, SKLEARN))
        ratios.setdefault("With a scaler" if "scaler" in name else "Plain", []).append(
            theirs / ours
        )
        figures = theirs, ours, theirs / ours, np.abs(scores - expected).max()
        table.add_row(name, *(f"{figure:.3g}" for figure in figures))
    console = Console(width=120)
    console.print(table)
    for kind, values in ratios.items():
        console.print(
            f"{kind}: geometric mean {geometric_mean(values):.1f}, median {median(values):.1f}"
        )


if __name__ == "__main__":
    main()
