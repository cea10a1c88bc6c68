"""The problems that the benchmarks time: 26 on public data, and a few that are generated.

A public set is one file, ``NAME.npz``, with the unscaled arrays ``X_train``, ``y_train``,
``X_test`` and ``y_test``. A sparse matrix is stored as its CSR parts: ``X_train_data``,
``X_train_indices``, ``X_train_indptr`` and ``X_train_shape``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

SKLEARN, INTELEX = "scikit-learn", "intelex"
PREPARATIONS: dict[str, Callable[[], Any]] = {
    "standard": StandardScaler,
    "unit": MinMaxScaler,
    "pixels": lambda: FunctionTransformer(lambda X: X / 255),
    "dense": lambda: FunctionTransformer(lambda X: X.toarray()),
    "rotated": lambda: FunctionTransformer(_rotated),
}


class Split(NamedTuple):
    """Float64 data, ready to fit and to score."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


@dataclass(frozen=True)
class Workload:
    """A data set, its preparation, and the estimator to fit on it."""

    source: str | Callable[[], tuple[Any, np.ndarray]]  # a public set's name, or a generator
    parameters: dict[str, Any]
    preparation: str | None = None
    estimator: str = "SVC"
    positive: tuple[int, ...] | None = None  # these labels against all the others
    n_rows: int | None = None
    peers: tuple[str, ...] = (INTELEX,)  # those not known to be far behind, the likeliest first

    def build(self, library: Any, **changes: Any) -> Any:
        """Return the unfitted estimator from `library`, such as widemargin or sklearn.svm."""
        return getattr(library, self.estimator)(**self.parameters | changes)

    def load(self, folder: str | Path | None = None) -> Split:
        """Return the prepared data. A public set is read from `folder`."""
        if callable(self.source):
            X, y = self.source()
            cut = len(y) * 4 // 5
            X, y, X_test, y_test = X[:cut], y[:cut], X[cut:], y[cut:]
        elif folder is None:
            raise ValueError(f"Give the folder that holds {self.source}.npz.")
        else:
            with np.load(Path(folder, f"{self.source}.npz")) as file:
                X, y, X_test, y_test = (
                    _read(file, key) for key in ("X_train", "y_train", "X_test", "y_test")
                )
        X, y = X[: self.n_rows], y[: self.n_rows]
        if self.preparation:
            step = PREPARATIONS[self.preparation]().fit(X)
            X, X_test = step.transform(X), step.transform(X_test)
        return Split(X, self._targets(y, y), X_test, self._targets(y_test, y))

    def _targets(self, y: np.ndarray, training: np.ndarray) -> np.ndarray:
        if self.estimator.endswith("SVR"):
            return (y - training.mean()) / training.std()
        return (
            y.astype(int) if self.positive is None else np.where(np.isin(y, self.positive), 1, -1)
        )


def _read(file: Any, key: str) -> Any:
    if key in file:
        return file[key].astype(np.float64)
    # 32-bit indices, since scikit-learn's SVMs take no others.
    indices, starts = (file[f"{key}_{part}"].astype(np.int32) for part in ("indices", "indptr"))
    values = file[f"{key}_data"].astype(np.float64)
    return sp.csr_matrix((values, indices, starts), shape=tuple(file[f"{key}_shape"]))


def _rotated(pixels: np.ndarray) -> np.ndarray:
    """Turn images by one random rotation, which keeps their distances and leaves no zeros."""
    normal = np.random.default_rng(0).normal(size=(pixels.shape[1],) * 2)
    return pixels @ (np.linalg.qr(normal)[0] / 255)


def checkerboard(
    n_rows: int = 50_000, noise: float = 0.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Rows on a board of 4 × 4 squares, with the share `noise` of their labels flipped."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 4, (n_rows, 2))
    return X, (np.floor(X).sum(axis=1) + (random.random(n_rows) < noise)) % 2


def _clusters() -> tuple[np.ndarray, np.ndarray]:
    return make_classification(12_500, 40, n_informative=20, n_classes=10, random_state=0)


def _documents() -> tuple[Any, np.ndarray]:
    """Bags of 60 words by Zipf's law, in which each topic has its own version of some words."""
    random, n_rows, length, vocabulary = np.random.default_rng(0), 5_000, 60, 20_000
    topics = random.integers(0, 2, (n_rows, 1))
    words = random.zipf(1.2, (n_rows, length)) + 50 * topics * (
        random.random((n_rows, length)) < 0.1
    )
    places = np.repeat(np.arange(n_rows), length), words.ravel() % vocabulary
    counts = sp.csr_matrix((np.ones(words.size), places), shape=(n_rows, vocabulary))
    return TfidfTransformer().fit_transform(counts), topics.ravel()


def _friedman() -> tuple[np.ndarray, np.ndarray]:
    return make_friedman1(10_000, noise=1.0, random_state=0)


_BOTH, _SKLEARN_FIRST = (INTELEX, SKLEARN), (SKLEARN, INTELEX)
_MAGIC = {"C": 1, "gamma": 0.1}

PUBLIC = {
    "a9a": Workload("a9a", {"C": 1, "gamma": 0.05}, "dense"),
    "ijcnn1": Workload("ijcnn1", {"C": 32, "gamma": 2}),
    "codrna": Workload("codrna", {"C": 8, "gamma": 0.125}),
    "skin": Workload("skin", {"C": 10, "gamma": 1}, "standard", positive=(1,), peers=_BOTH),
    "covtype": Workload("covtype", {"C": 32, "gamma": 32}, "unit", positive=(2,)),
    "magic-hard": Workload("magic", {"C": 1000, "gamma": 0.1}, "standard"),
    "letter": Workload("letter", {"C": 16, "gamma": 0.125}, "standard", peers=_SKLEARN_FIRST),
    "usps": Workload("usps", {"C": 10, "gamma": 0.008}, peers=_SKLEARN_FIRST),
    "mnist": Workload("mnist", {"C": 10, "gamma": 0.02}, "pixels"),
    # intelex gives a wrong model on sparse data with empty rows.
    "w8a-sparse": Workload("w8a", {"C": 32, "gamma": 0.05}, peers=(SKLEARN,)),
    "reuters-sparse": Workload("reuters", {"C": 10, "gamma": 1}),
    "sector-sparse": Workload("sector", {"C": 10, "gamma": 0.5}),
    "magic-poly": Workload("magic", {"kernel": "poly", "coef0": 1, **_MAGIC}, "standard"),
    "codrna-linear": Workload("codrna", {"kernel": "linear", "C": 1}),
    "codrna-nu": Workload("codrna", {"nu": 0.2, "gamma": 0.125}, estimator="NuSVC"),
    "cadata-svr": Workload("cadata", {"C": 10, "gamma": 0.5}, "standard", "SVR"),
    "cadata-nusvr": Workload("cadata", {"C": 1, "nu": 0.5, "gamma": 0.5}, "standard", "NuSVR"),
    "ijcnn1-oneclass": Workload(
        "ijcnn1", {"nu": 0.1, "gamma": 2}, estimator="OneClassSVM", peers=(SKLEARN,)
    ),
    "mnist-dense": Workload("mnist", {"C": 10, "gamma": 0.02}, "rotated", n_rows=12_000),
    "covtype-noisy": Workload(
        "covtype", {"C": 10, "gamma": 0.05}, "standard", positive=(2,), n_rows=20_000
    ),
    "usps-binary": Workload("usps", {"C": 10, "gamma": 0.008}, positive=(1, 3, 5, 7, 9)),
    "usps-poly": Workload(
        "usps", {"kernel": "poly", "degree": 2, "coef0": 1}, n_rows=2500, peers=_BOTH
    ),
    "a9a-4000": Workload("a9a", {"C": 10, "gamma": 0.05}, n_rows=4000, peers=_BOTH),
    "abalone-svr": Workload("abalone", {"C": 10, "gamma": 0.1}, "standard", "SVR", peers=_BOTH),
    "small-200": Workload("magic", _MAGIC, "standard", n_rows=200, peers=_BOTH),
    "small-2000": Workload("magic", _MAGIC, "standard", n_rows=2000, peers=_BOTH),
}
GENERATED = {
    "checkerboard": Workload(checkerboard, {"C": 10, "gamma": 4}, peers=_BOTH),
    "clusters": Workload(_clusters, {"C": 10, "gamma": 0.025}, "standard", peers=_BOTH),
    "documents-sparse": Workload(_documents, {"C": 10, "gamma": 1}),
    "friedman-svr": Workload(_friedman, {"C": 3, "gamma": 0.1}, "standard", "SVR", peers=_BOTH),
}
WORKLOADS = PUBLIC | GENERATED
