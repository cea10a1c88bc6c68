"""Seeded random problems of every kind, and the independent check of their fits."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel

import widemargin as wm
from tests import reference
from widemargin.engines import EngineHeuristics
from widemargin.estimators import KernelWarning

SIZES = 2, 5, 17, 60, 200, 330, 700, 1300, 2600  # on both sides of the solver's thresholds
PATIENCE = 60  # seconds, after which a fit of this size counts as a hang
REFUSALS = re.compile("nu is infeasible|The margin between .* is zero|belong to the same class")
# Thresholds that send problems of a few hundred rows along the routes of large ones.
AS_IF_LARGE = {
    "batch_up_to": 100,
    "working_set_size": 64,
    "whole_set_up_to": 128,
    "kernel_cache_from": 0.3,
    "primal_start_from": 150,
    "primal_rows_per_rank": 10,
    "subsample_start_from": 300,
    "engine": EngineHeuristics(int16_from=4, int16_rows=10),
}
STORAGES = {
    "dense": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
}


@dataclass
class Case:
    model: Any
    X: Any
    y: np.ndarray | None
    weights: np.ndarray | None
    X_new: Any
    traits: list[str]

    def __str__(self) -> str:
        return " ".join(f"{self.model} on {self.X.shape}, {', '.join(self.traits)}".split())


def _pick(random: np.random.Generator, *options: Any) -> Any:
    return options[random.integers(len(options))]


def _features(random: np.random.Generator, n_rows: int, kind: str) -> np.ndarray:
    width = _pick(random, 1, 2, 3, 8, 13, 40, 170, 900 if kind == "rare" else 5)
    X = random.normal(size=(n_rows, width))
    if kind == "clusters":
        return 0.3 * X + random.normal(size=(5, width))[random.integers(5, size=n_rows)]
    if kind == "copies":
        return X[random.integers(n_rows // 4 + 1, size=n_rows)]
    if kind == "low rank":
        return X[:, :2] @ random.normal(size=(min(width, 2), width))
    if kind == "uneven":
        return X * 10 ** random.uniform(-2, 1, width)
    if kind == "heavy tails":
        return np.exp(1.5 * X)
    if kind == "one large column":
        return X * np.r_[1e3, np.ones(width - 1)]
    if kind == "binary":
        return (random.uniform(size=X.shape) < random.uniform(size=width) ** 2) * 1.0
    if kind == "rare":
        return X * (random.uniform(size=X.shape) < np.maximum(0.8 / (1 + np.arange(width)), 0.01))
    return np.round(2 * X) if kind == "integers" else X


def _weights(random: np.random.Generator, n_rows: int, kind: str) -> np.ndarray | None:
    if kind == "unweighted":
        return None
    if kind == "counts":
        return np.r_[1, random.integers(4, size=n_rows - 1)].astype(float)
    return np.exp(random.normal(size=n_rows) * (2.5 if kind == "wild weights" else 0.5))


def _model(random: np.random.Generator, X: np.ndarray) -> Any:
    model = _pick(random, wm.SVC, wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM)()
    kernels = "rbf", "rbf", "rbf", "linear", "linear", "poly", "sigmoid", "precomputed"
    choices = {
        "kernel": _pick(random, *kernels, laplacian_kernel),
        "gamma": _pick(
            random, "scale", 10 ** random.uniform(-2, 1.3) / (X.shape[1] * (X.var() or 1))
        ),
        "degree": _pick(random, 2, 3, 5),
        "coef0": _pick(random, 0.0, 1.0),
        "C": 10 ** random.uniform(-2, 3),
        "nu": _pick(random, 0.02, 0.1, 0.3, 0.5, 0.8),
        "epsilon": _pick(random, 0.0, 0.1, 0.5),
        "tol": _pick(random, 1e-3, 1e-3, 1e-2, 1e-5),
        "class_weight": _pick(random, None, None, "balanced"),
        "probability": _pick(random, False, False, False, True),
        "cache_size": _pick(random, 200, 200, 1),
        "decision_function_shape": "ovo",
        "random_state": 0,
        "max_time": PATIENCE,
    }
    return model.set_params(**{k: v for k, v in choices.items() if k in model.get_params()})


def draw(seed: int, number: int, largest: int = SIZES[-1]) -> Case:
    """Return problem `number` of the series `seed`, with at most `largest` rows."""
    random = np.random.default_rng([seed, number])
    n_rows = min(_pick(random, *SIZES), largest)
    kinds = "normal", "clusters", "copies", "low rank", "uneven", "binary", "rare", "integers"
    kind = _pick(random, *kinds, "heavy tails", "one large column")
    X = _features(random, n_rows + 40, kind)
    signal = np.sin(X @ random.normal(size=X.shape[1]) / (X.std() * X.shape[1] ** 0.5 or 1))
    signal = (signal + _pick(random, 0, 0.2, 1) * random.normal(size=len(X)))[:n_rows]
    scale = _pick(random, 1, 1, 1, 1e-4, 0.1, 10, 1e4)
    X = X * scale
    model, y = _model(random, X), None
    if model.kernel == "linear" and hasattr(model, "C"):
        model.C /= scale**2  # the same problem in other units
    if is_classifier(model):
        n_classes = min(_pick(random, 2, 2, 2, 3, 6), n_rows)
        y = signal.argsort().argsort() ** _pick(random, 1, 1.5)
        y = np.minimum(y * n_classes // y.max(), n_classes - 1).astype(int)
    elif is_regressor(model):
        y = signal * _pick(random, 1, 1, 0.01, 100) + _pick(random, 0, 0, 1e4)
    shift = _pick(random, 0, 0, 1e3, 1e9) if model.kernel == "rbf" else 0
    X[:, 0] += shift * scale
    storage = _pick(random, *STORAGES)
    if model.kernel == "precomputed":
        X, storage = laplacian_kernel(X / scale, X[:n_rows] / scale), "dense"
    elif callable(model.kernel):
        X, storage = X / scale, "dense"
    weighting = _pick(random, "unweighted", "unweighted", "counts", "weights", "wild weights")
    traits = [kind, f"scale {scale:g}", f"shift {shift:g}", storage, weighting]
    store = STORAGES[storage]
    weights = _weights(random, n_rows, weighting)
    return Case(model, store(X[:n_rows]), y, weights, store(X[n_rows:]), traits)


def fit_and_check(case: Case) -> str:
    """Fit and check one problem. Return how it ended, or raise if anything is wrong."""
    model = case.model
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", KernelWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(case.X, case.y, case.weights)
        except ValueError as error:
            if isinstance(model, wm.NuSVC | wm.SVC) and REFUSALS.search(str(error)):
                return "refused with its reason"
            raise
        _check_predictions(case)
    assert bool(caught) == bool(model.fit_status_), "the warning and fit_status_ disagree"
    found = reference.violation(model, case.X, case.y, case.weights)
    noise = reference.rounding(model, case.X, case.weights)
    assert found <= model.kkt_violation_ + noise, (
        f"the violation is {found:.3g}, but {model.kkt_violation_:.3g} was reported"
    )
    if not caught:
        assert model.kkt_violation_ <= model.tol, "converged above tol"
        return "optimal"
    assert 100 * noise > model.tol, f"float64 was no obstacle: {caught[0].message}"
    return "warned at the limit of float64"


def _check_predictions(case: Case) -> None:
    model, X = case.model, case.X_new
    expected = reference.decisions(model, case.X, X)
    values = model.predict(X) if is_regressor(model) else model.decision_function(X)
    error = np.abs(values.reshape(expected.shape) - expected).max()
    unit = np.ptp(case.y) if is_regressor(model) else 1
    noise = 1e-6 * unit + reference.rounding(model, case.X, X=X)
    assert error <= noise, f"decision values are off by {error:.3g}"
    if not is_regressor(model):
        sure = np.abs(expected).min(axis=1) > noise
        assert (model.predict(X) == reference.labels(model, expected))[sure].all(), "wrong labels"
    if hasattr(model, "predict_proba"):
        assert np.allclose(model.predict_proba(X).sum(axis=1), 1), "probabilities do not sum to 1"
