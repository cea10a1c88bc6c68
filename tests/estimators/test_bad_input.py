"""Bad input gets an error that names the cause, and leaves the estimator as it was."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

import widemargin as wm
from tests.estimators.family import (
    FAMILY,
    each_classifier,
    each_estimator,
    each_storage,
    make,
    problem,
    values,
)
from widemargin.estimators import KernelWarning


def spoiled(array, value):
    array = np.array(array, dtype=object if isinstance(value, str | None) else float)
    array.flat[5] = value
    return array


BAD_ROWS = {
    "NaN": lambda X: spoiled(X, np.nan),
    "contains NaN": lambda X: sp.csr_array(spoiled(X, np.nan)),
    "Input X contains NaN": lambda X: spoiled(X, None),
    "infinity": lambda X: spoiled(X, -np.inf).astype(np.float32),
    "could not convert string to float: 'tall'": lambda X: pd.DataFrame(spoiled(X, "tall")),
    "0 sample": lambda X: X[:0],
    "0 feature": lambda X: X[:, :0],
    "Expected 2D array": lambda X: X[:, 0],
    "dim 3": lambda X: X[:, :, None],
    "Complex data": lambda X: X * 1j,
    "indices must be < 4": lambda X: sp.csr_array(([1.0], [9], [0] + [1] * len(X)), X.shape),
}
BAD_PARAMETERS = [
    *[("C", value) for value in (0, -1, np.nan, "1", None)],
    *[("gamma", value) for value in (-1, np.inf, np.nan, "Scale", [1.0])],
    *[("nu", value) for value in (0, 1.1)],
    *[("degree", value) for value in (-1, 2.5, 10**9)],
    *[("n_jobs", value) for value in (0, 1.5)],
    *{"kernel": "gaussian", "epsilon": -1, "coef0": np.nan, "tol": 0, "cache_size": 0}.items(),
    *{"max_iter": -2, "max_time": 0, "class_weight": "auto", "random_state": -1}.items(),
    *{"probability": "yes", "decision_function_shape": None, "verbose": -1}.items(),
]


@each_estimator
@pytest.mark.parametrize("cause", BAD_ROWS)
def test_bad_rows(kind, cause):
    X, y = problem(kind)
    model = kind().fit(X, y)
    expected = values(model, X)
    for call in model.predict, lambda rows: model.fit(rows, y):
        with pytest.raises(ValueError, match=cause):
            call(BAD_ROWS[cause](X))
    np.testing.assert_array_equal(values(model, X), expected)


@each_estimator
@each_storage
@pytest.mark.parametrize("width", [3, 5])
def test_the_wrong_width(kind, store, width):
    model = kind().fit(*problem(kind))
    with pytest.raises(ValueError, match=f"X has {width} features.*expecting 4"):
        model.predict(store(np.ones((2, width))))


@pytest.mark.parametrize(("name", "value"), BAD_PARAMETERS)
def test_a_bad_parameter_is_named(name, value):
    for kind in [kind for kind in FAMILY if name in kind().get_params()]:
        with pytest.raises(ValueError, match=f"The '{name}' parameter of {kind.__name__} must be"):
            kind(**{name: value}).fit(*problem(kind))


@pytest.mark.parametrize("kind", FAMILY[:4])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda y: spoiled(y, np.nan), "y contains NaN"),
        (lambda y: spoiled(y, np.inf), "y contains infinity"),
        (lambda y: spoiled(y, None), "y contains NaN|missing labels"),
        (lambda y: pd.Series(spoiled(y, np.nan), dtype="Float64"), "y contains NaN"),
        (lambda y: y[1:], "inconsistent numbers of samples"),
        (lambda y: np.c_[y, y], "y should be a 1d array"),
        (lambda y: None, "requires y"),
    ],
)
def test_bad_targets(kind, spoil, cause):
    X, y = problem(kind)
    model = kind()
    with pytest.raises(ValueError, match=cause):
        model.fit(X, spoil(y))
    with pytest.raises(NotFittedError):
        model.predict(X)


@each_classifier
def test_bad_labels(kind):
    X, y = problem(kind)
    with pytest.raises(ValueError, match="greater than one; got 1 class"):
        kind().fit(X, 0 * y)
    with pytest.raises(ValueError, match="continuous"):
        kind().fit(X, X[:, 0])
    with pytest.raises(ValueError, match="missing labels"):
        kind().fit(X, pd.Series(["a", "b", None] * 40))
    with pytest.raises(ValueError, match="not in class_weight"):
        kind(class_weight={"0": 1, "1": 2}).fit(X, y)
    with pytest.raises(ValueError, match="class_weight must be finite"):
        kind(class_weight={0: np.nan}).fit(X, y)


def test_labels_that_look_like_a_regression_target_warn():
    with pytest.warns(UserWarning, match="unique classes"):
        wm.SVC().fit(problem(wm.SVC, 22)[0], np.arange(22) % 12)


@each_estimator
def test_bad_weights(kind):
    X, y = problem(kind)
    for weights in (
        spoiled(np.ones(120), np.nan),
        np.ones(119),
        np.ones((120, 1)),
        np.full(120, 1e307),
    ):
        with pytest.raises(ValueError, match="sample_weight"):
            kind().fit(X, y, weights)


@each_estimator
def test_bad_kernel_matrices(kind):
    X, y = problem(kind)
    with pytest.raises(ValueError, match="must be a square matrix"):
        kind(kernel="precomputed").fit(X, y)
    with pytest.warns(KernelWarning, match="not symmetric"):
        kind(kernel="precomputed").fit(np.eye(120) + np.eye(120, k=4) / 10, y)
    with pytest.raises(ValueError, match="one value for each pair"):
        kind(kernel=lambda A, B: A).fit(X, y)
    with pytest.raises(ValueError, match="returned NaN"):
        kind(kernel=lambda A, B: A @ B.T * np.nan).fit(X, y)


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
def test_values_whose_squares_overflow(kind, kernel):
    X, y = problem(kind)
    with pytest.raises(ValueError, match=r"overflow.*Scale the features"):
        make(kind, kernel=kernel).fit(X * 1e200, y)


def test_new_rows_that_overflow_the_kernel():
    X, y = problem(wm.SVC)
    with pytest.raises(ValueError, match="overflows on these rows"):
        wm.SVC(kernel="poly").fit(X, y).predict(X * 1e150)
    far = wm.SVC().fit(X, y)
    np.testing.assert_allclose(far.decision_function(X * 1e200), far.intercept_[0])


def test_more_classes_than_pairs_can_be_fitted_for_are_refused():
    with pytest.raises(ValueError, match="10,000 classes, and the limit is 2,000"):
        wm.SVC().fit(np.arange(30_000.0)[:, None], np.arange(30_000) % 10_000)
