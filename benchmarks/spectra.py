"""Compare `wm.train` with partial least squares: ``python -m benchmarks.spectra --data DIR``.

Both are scored by the RMSE on the same five random folds, and tuned within each. PLS chooses up to
20 components by cross-validation: once on the raw spectra, and once with a choice among the same
preparations as `wm.train` has, here from SciPy.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter
from scipy.stats import gmean, zscore
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold

import widemargin as wm

TARGETS = {
    "tecator": ["fat", "water", "protein"],
    "dough": ["fat", "sucrose", "flour", "water"],
    "peach": ["Brix"],
}
MAX_COMPONENTS = 20
FOLDS = KFold(5, shuffle=True, random_state=0)

# From the training spectra, their targets and some new spectra to the predictions of those.
Method = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def load(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, targets in TARGETS.items():
        table = pd.read_csv(folder / "science" / f"{name}.csv")
        X = table.drop(columns=[*targets, "train"], errors="ignore").to_numpy()
        for target in targets:
            yield f"{name}, {target}", X, table[target].to_numpy()


def prepared(X: np.ndarray, snv: bool, order: int) -> np.ndarray:
    X = zscore(X, axis=1) if snv else X
    return savgol_filter(X, max(X.shape[1] // 30 | 1, 7), 2, order) if order else X


def pls_path(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the predictions with 1, 2, ... components, of shape (n_new, MAX_COMPONENTS)."""
    pls = PLSRegression(MAX_COMPONENTS, scale=False).fit(X, y)
    return y.mean() + np.cumsum(pls.transform(new) * pls.y_loadings_, axis=1)


def tuned_pls(
    preparations: list[tuple[bool, int]], X: np.ndarray, y: np.ndarray, new: np.ndarray
) -> np.ndarray:
    errors = np.zeros((len(preparations), MAX_COMPONENTS))
    for at, preparation in enumerate(preparations):
        spectra = prepared(X, *preparation)
        for train, test in FOLDS.split(X):
            predicted = pls_path(spectra[train], y[train], spectra[test])
            errors[at] += np.square(predicted - y[test, None]).sum(axis=0)
    at, column = np.unravel_index(errors.argmin(), errors.shape)
    return pls_path(prepared(X, *preparations[at]), y, prepared(new, *preparations[at]))[:, column]


def defaults(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    # With a test set, training skips its own nested cross-validation. The model is the same.
    model = wm.train(X, y, test=(X, y), check_input=False)
    return model.predict(new)


METHODS: dict[str, Method] = {
    "`wm.train`": defaults,
    "PLS": partial(tuned_pls, [(False, 0)]),
    "PLS, with a choice of preparation": partial(tuned_pls, [*product((False, True), range(3))]),
}


def rmse(method: Method, X: np.ndarray, y: np.ndarray) -> float:
    errors = [method(X[train], y[train], X[test]) - y[test] for train, test in FOLDS.split(X)]
    return float(np.sqrt(np.mean(np.square(np.concatenate(errors)))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    print(f"| Data and target | Shape | {' | '.join(METHODS)} |\n|{'---|' * (2 + len(METHODS))}")
    table = []
    for name, X, y in load(parser.parse_args().data):
        table.append([rmse(method, X, y) for method in METHODS.values()])
        scores = " | ".join(f"{score:.3f}" for score in table[-1])
        print(f"| {name} | {len(X)} × {X.shape[1]} | {scores} |", flush=True)
    print(f"| Geometric mean | | {' | '.join(f'{score:.3f}' for score in gmean(table))} |")


if __name__ == "__main__":
    main()
