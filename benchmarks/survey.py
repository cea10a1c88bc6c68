"""Many sizes, parameters and ways of calling, each beside scikit-learn, on generated data.

Each case changes one thing in a base problem. A number is scikit-learn's time over ours.
"""

from __future__ import annotations

import argparse
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import svm
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from benchmarks.measure import best_time

SECONDS = 0.1  # for which a short call is repeated
CASES: dict[str, dict[str, Any]] = {
    "base: 3,000 × 20, 2 classes": {},
    "100 rows": {"rows": 100},
    "500 rows": {"rows": 500},
    "15,000 rows": {"rows": 15_000},
    "2 features": {"features": 2},
    "1,000 features": {"features": 1000, "rows": 1500},
    "50,000 sparse features": {"features": 50_000, "density": 0.002, "rows": 1500},
    "3 classes, 150 rows": {"classes": 3, "rows": 150},
    "10 classes": {"classes": 10},
    "10 classes, 200 rows": {"classes": 10, "rows": 200},
    "105 classes": {"classes": 105},
    "C = 0.01": {"C": 0.01},
    "C = 10,000": {"C": 1e4},
    "gamma nearly linear": {"gamma": 1e-4, "C": 100},
    "gamma nearly identity": {"gamma": 2},
    "linear": {"kernel": "linear"},
    "polynomial": {"kernel": "poly"},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.005},
    "NuSVC": {"estimator": "NuSVC"},
    "SVR": {"estimator": "SVR"},
    "NuSVR": {"estimator": "NuSVR"},
    "OneClassSVM": {"estimator": "OneClassSVM"},
    "probabilities": {"probability": True},
    "probabilities, 10 classes": {"probability": True, "classes": 10},
    "float32": {"form": lambda X: X.astype(np.float32)},
    "Fortran order": {"form": np.asfortranarray},
    "data frame": {"form": pd.DataFrame},
    "sparse": {"form": sp.csr_matrix},
    "one thread": {"n_jobs": 1},
    "one core taken": {"crowded": True},
    "in GridSearchCV(n_jobs=2)": {"grid": {"C": [1, 10], "gamma": [0.01, 0.1]}},
}


def generate(rows: int, features: int, classes: int, density: float) -> tuple[Any, np.ndarray]:
    """Rows, and the noisy score of each class: a random function of five directions."""
    random = np.random.default_rng(1)
    X: Any = random.normal(size=(rows, features)) if density == 1 else None
    if X is None:
        X = sp.csr_matrix(sp.random_array((rows, features), density=density, random_state=random))
    hidden = X @ random.normal(size=(features, 5))
    hidden = np.tanh((hidden - hidden.mean(axis=0)) / hidden.std(axis=0))
    directions = random.normal(size=(5, classes))
    scores = hidden @ (directions / np.linalg.norm(directions, axis=0))
    return X, scores + 0.1 * random.normal(size=scores.shape)


@contextmanager
def one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def calls(
    library: Any, case: dict[str, Any], folder: Path
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield what is timed, in order: the fit comes first."""
    options = dict(case)
    shape = {"rows": 3000, "features": 20, "classes": 2, "density": 1}
    X, scores = generate(**{name: options.pop(name, value) for name, value in shape.items()})
    name, grid = options.pop("estimator", "SVC"), options.pop("grid", None)
    X, y = options.pop("form", lambda X: X)(X), scores[:, 0] if "SVR" in name else scores.argmax(1)
    options.pop("crowded", None)
    if library is svm:
        options.pop("n_jobs", None)
    model = getattr(library, name)(**options)
    if grid:
        yield "fit", partial(GridSearchCV(model, grid, n_jobs=2).fit, X, y)
        return
    yield "fit", partial(model.fit, X, y)
    yield "predict", partial(model.predict, X[:1000])
    yield "one row", partial(model.predict, X[:1])
    if method := getattr(model, "predict_proba", getattr(model, "decision_function", None)):
        yield "scores", partial(method, X[:1000])
    if not case:
        file = folder / "model"
        if library is wm:
            yield from (("save", partial(wm.save, model, file)), ("load", partial(wm.load, file)))
        else:
            yield "save", lambda: file.write_bytes(pickle.dumps(model))
            yield "load", lambda: pickle.loads(file.read_bytes())


def times(library: Any, case: dict[str, Any], folder: Path) -> dict[str, float]:
    result = {}
    for name, call in calls(library, case, folder):
        if library is wm or "grid" in case:
            call()  # compiles, or starts the workers
        result[name] = best_time(call, SECONDS)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names hold one of these")
    words = parser.parse_args().words or [""]
    warnings.simplefilter("ignore")  # some cases are useless models on purpose
    columns = ["fit", "predict", "one row", "scores"]
    print(f"| Case | Our fit, s | {' | '.join(columns)} |\n|---|{'---:|' * 5}")
    notes = []
    with tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            if not any(word in name for word in words):
                continue
            with one_core_taken() if case.get("crowded") else nullcontext():
                ours, theirs = (times(library, case, Path(folder)) for library in (wm, svm))
            ratios = (f"{theirs[key] / ours[key]:.1f}" if key in ours else "" for key in columns)
            print(f"| {name} | {ours['fit']:.2g} | {' | '.join(ratios)} |", flush=True)
            notes += [
                f"{key}: {ours[key] * 1e3:.2g} ms, and {theirs[key] * 1e3:.2g} ms with pickle"
                for key in ours.keys() - columns
            ]
    print("", *sorted(notes), sep="\n")


if __name__ == "__main__":
    main()
