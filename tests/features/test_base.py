"""What all feature maps promise."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from widemargin.features import LandmarkMap, PolynomialMap, TaylorMap, base

MAPS = [
    PolynomialMap(2, coef0=1),
    TaylorMap(0.1, 2),
    LandmarkMap(n_landmarks=5),
    LandmarkMap(landmarks="kmeans", n_landmarks=5, whiten=True),
]


@pytest.mark.parametrize("transformer", MAPS, ids=repr)
def test_follows_scikit_learn(transformer):
    estimator_checks.check_estimator(transformer, on_skip=None)
    name = type(transformer).__name__
    estimator_checks.check_transformer_get_feature_names_out_pandas(name, transformer)
    estimator_checks.check_set_output_transform(name, transformer)


@pytest.mark.parametrize(
    ("transformer", "name"),
    [
        (PolynomialMap(coef0=-1), "coef0"),
        (PolynomialMap(degree=2.5), "degree"),
        (TaylorMap(gamma=-1), "gamma"),
        (LandmarkMap(kernel="rbf"), "kernel"),
        (LandmarkMap(landmarks="grid"), "landmarks"),
        (LandmarkMap(landmarks=10), "landmarks"),
        (LandmarkMap(n_landmarks=0), "n_landmarks"),
        (LandmarkMap(cutoff=1), "cutoff"),
    ],
)
def test_parameters_are_refused_by_name(transformer, name):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        transformer.fit(np.eye(3))


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (PolynomialMap(9), r"3,911,395,881,900 features.*kernels\.Polynomial\(degree=9\)"),
        (TaylorMap(0.5, 10_000), r"e\+242 features.*kernels\.RBF\(gamma=0\.5\)"),
    ],
)
def test_a_huge_map_is_refused_with_its_size_and_its_kernel(transformer, message):
    with pytest.raises(base.MapTooLargeError, match=message):
        transformer.fit(np.ones((2, 100)))
    with pytest.raises(NotFittedError):
        transformer.transform(np.ones((2, 100)))


@pytest.mark.parametrize("transformer", [PolynomialMap(3), LandmarkMap(n_landmarks=2000)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_too_many_rows_are_refused(transformer, form, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e8))
    X = form(np.random.default_rng(0).normal(size=(10_000, 20)))
    with pytest.raises(base.MapTooLargeError, match="10,000 rows"):
        transformer.fit_transform(X)
    assert transformer.fit(X).transform(X[:3]).shape == (3, transformer.n_features_out_)
    with pytest.raises(base.MapTooLargeError, match="10,000 rows"):
        transformer.transform(X)
