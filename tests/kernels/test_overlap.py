"""Tanimoto and MinMax on fingerprints: wide, mostly zero, and stored as integers."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import widemargin as wm
from tests import reference
from tests.engines.contract import assert_contract
from tests.kernels.catalogue import CATALOGUE, naive
from widemargin.engines import LocalData
from widemargin.kernels import RBF, MinMax, Tanimoto

NAMES = ["tanimoto", "minmax"]
both_kernels = pytest.mark.parametrize("kernel", [Tanimoto(), MinMax()], ids=NAMES)


def counts(n_rows, seed=0):
    """Rows with dense, frequent and rare columns. The first two are empty."""
    random = np.random.default_rng(seed)
    present = random.random((n_rows, 1024)) < np.r_[np.geomspace(0.9, 0.05, 40), [0.01] * 984]
    present[:2] = False
    return (present * random.integers(1, 200, present.shape)).astype(np.uint8)


def activity(X):
    return (X[:, 5:25] > 0) @ np.cos(np.arange(20))


@both_kernels
def test_bits_give_the_jaccard_index(kernel):
    bits = counts(60) > 0
    assert_allclose(kernel(bits), 1 - cdist(bits, bits, "jaccard"), atol=1e-15)
    assert_array_equal(kernel(bits[:3])[0], [1, 1, 0])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_engine_keeps_its_contract_with_every_kind_of_column(name, form):
    (kernel, formula), X = CATALOGUE[name], counts(130).astype(float)
    engine = LocalData(form(X)).engine(kernel)
    layout = engine.tiler.layout
    assert 0 < layout.n_dense < layout.first_rare < layout.width
    assert_contract(engine, naive(formula, X, X), 70)


@pytest.mark.parametrize("name", NAMES)
def test_columns_that_training_never_saw_still_count(name):
    (kernel, formula), X, new = CATALOGUE[name], counts(8) / 1, counts(40, seed=1) / 1
    engine = LocalData(sp.csr_array(X)).engine(kernel)
    for rows in new, sp.csr_array(new):
        values = engine.with_rows(rows).submatrix(np.arange(40), np.arange(8))
        assert_allclose(values, naive(formula, new, X), atol=1e-14)


@both_kernels
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_integers_give_the_model_of_floats_without_a_copy(kernel, dtype):
    X, new = counts(300).astype(dtype), counts(2000, seed=1).astype(dtype)
    y = activity(X) > 0
    model, floats = (wm.SVC(kernel=kernel, C=10).fit(rows, y) for rows in (X, X / 1))
    assert reference.violation(model, X / 1, y) <= model.tol
    assert model.support_vectors_.dtype == np.float64
    assert_allclose(model.decision_function(new), floats.decision_function(new / 1), atol=1e-7)
    tracemalloc.start()
    labels = model.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * new.size / 2
    assert_array_equal(labels, model.decision_function(new) > 0)
    with pytest.raises(ValueError, match="has 1000 features"):
        model.predict(new[:, :1000])


@both_kernels
def test_dense_integers_do_not_overflow(kernel):
    X = np.random.default_rng(0).integers(256, size=(200, 600), dtype=np.uint8)
    model = wm.SVR(kernel=kernel).fit(X, y := X[:, 0] / 255)
    assert reference.violation(model, X / 1, y) <= model.tol


@both_kernels
def test_every_estimator_and_search(kernel):
    X, new = counts(150) > 0, counts(120, seed=1) > 0
    targets = activity(X)
    classes = np.digitize(targets, np.quantile(targets, [1 / 3, 2 / 3]))
    for estimator, y in (wm.NuSVC, classes), (wm.NuSVR, targets), (wm.OneClassSVM, None):
        model = estimator(kernel=kernel).fit(X, y)
        assert reference.violation(model, X / 1, y) <= model.tol
    for model, y in (
        (wm.SVCCV(kernel=kernel, cv=3), classes),
        (wm.SVRCV(kernel=kernel + RBF(), cv=3), targets),
        (wm.LandmarkSVC(100, kernel=kernel, C=10, random_state=0), classes),
    ):
        assert model.fit(X, y).score(X, y) > 0.7
    found = wm.explain.influence(model := wm.SVR(kernel=kernel).fit(X, targets), new, top=3)
    assert_allclose(found.decision, model.predict(new))
    assert_allclose(found.similarities, np.take_along_axis(kernel(new, X), found.rows, 1))


@both_kernels
def test_float32_is_not_trusted_with_tiny_rows(kernel):
    X = counts(20) / 1
    X[5:7] *= 1e-50
    assert LocalData(X).engine(kernel).error_bound(False) == np.inf
    assert_allclose(kernel(X)[5, 6], kernel(counts(20))[5, 6])


def test_minmax_refuses_negative_values_by_name():
    X = counts(120).astype(np.int16)
    model = wm.SVR(kernel=MinMax()).fit(X, y := activity(X))
    for call in model.predict, lambda X: model.fit(X, y), model.kernel:
        for negative in -X, X - 0.5, sp.csr_array(-X):
            with pytest.raises(ValueError, match=r"Negative values.*MinMax"):
                call(negative)


def test_an_overflow_is_an_error():
    X = counts(30) / 1
    model = wm.SVR(kernel=Tanimoto()).fit(X, y := activity(X))
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match="overflow"):
            call(X * 1e200)
