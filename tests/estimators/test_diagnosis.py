"""A model that is unlikely to predict well comes with a warning that names the cause."""

import warnings

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.datasets import load_digits, load_iris
from sklearn.preprocessing import normalize, scale

import widemargin as wm
from tests import reference
from tests.estimators.family import each_estimator, each_size, each_storage, make, problem
from widemargin.estimators import KernelWarning


def test_gamma_auto_on_raw_pixels_warns():
    X, y = load_digits(return_X_y=True)
    with pytest.warns(KernelWarning, match="nearly the identity"):
        assert wm.SVC(gamma="auto").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) < 0.6
    assert wm.SVC(gamma=0.005).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize("kind", [wm.SVR, wm.NuSVR])
def test_targets_that_dwarf_C_warn(kind):
    X, y = problem(kind)
    with pytest.warns(KernelWarning, match="Scale the targets"):
        assert kind().fit(X, 1e5 * y).score(X, 1e5 * y) < 0.1
    assert kind(C=1e5).fit(X, 1e5 * y).score(X, 1e5 * y) > 0.8


def test_a_margin_closed_by_a_saturated_sigmoid_says_so():
    with pytest.raises(ValueError, match=r"margin .* is zero.*saturated sigmoid"):
        wm.NuSVC(kernel="sigmoid").fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
def test_a_saturated_sigmoid_warns(kind):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(KernelWarning, match="sigmoid.*StandardScaler"):
        make(kind, kernel="sigmoid").fit(X, y)


@each_estimator
@each_storage
@each_size
def test_a_kernel_near_the_identity_warns(kind, store, n_rows):
    X, y = problem(kind, n_rows, 10)
    with pytest.warns(KernelWarning, match="nearly the identity.*lower gamma"):
        model = make(kind, gamma=100).fit(store(X), y)
    assert reference.violation(model, X, y) <= model.tol


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR, wm.OneClassSVM])
@each_storage
@each_size
def test_a_nearly_constant_kernel_warns_and_names_the_column(kind, store, n_rows):
    X, y = problem(kind, n_rows)
    X[:, 3] = 1000
    with pytest.warns(KernelWarning, match="nearly constant.*column 3.*StandardScaler"):
        model = make(kind).fit(store(X), y)
    assert model.gamma_ == pytest.approx(1 / (4 * X.var()))
    assert reference.violation(model, X, y) <= model.tol


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.LandmarkSVC])
@pytest.mark.parametrize("n_rows", [150, 900])
@pytest.mark.parametrize("offset", [0, 3, 8, 15, 40, 2024])
@pytest.mark.parametrize("jitter", [0, 1])
def test_an_offset_column_warns_if_and_only_if_the_model_suffers(kind, n_rows, offset, jitter):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 3)) * [1, 1, jitter] + [0, 0, offset]
    y = X[:, 0] * X[:, 1]
    y = np.tanh(3 * y) if kind is wm.SVR else y > 0
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        score = make(kind).fit(X, y).score(X, y)
    useless, useful = (0.25, 0.6) if kind is wm.SVR else (0.6, 0.75)
    if seen:
        assert score < useful
        assert "nearly constant" in str(seen[0].message)
    else:
        assert score > useless


def test_noise_on_centred_columns_does_not_blame_the_kernel():
    X, _ = problem(wm.SVC, 600)
    y = np.random.default_rng(1).random(600) < 0.1
    assert not wm.SVC().fit(X, y).predict(X).any()


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[5]], ids=["a price", "one outlier"])
def test_large_values_that_set_gamma_warn(kind, kernel, rows):
    X, y = problem(kind, 300)
    X[rows, 3] = 1e5 * np.exp(X[rows, 3])
    with pytest.warns(KernelWarning, match="nearly constant.*column 3"):
        assert kind(kernel=kernel).fit(X, y).score(X, y) < (0.65 if kind is wm.SVC else 0.1)


@each_storage
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("spread", [0, 0.05])
def test_targets_inside_the_tube_give_a_constant(store, kernel, spread, recwarn):
    X, _ = problem(wm.SVR)
    model = wm.SVR(kernel=kernel).fit(store(X), 7 + spread * np.linspace(-1, 1, len(X)))
    assert ["lower epsilon" in str(warning.message) for warning in recwarn] == [True] * (spread > 0)
    assert model.support_vectors_.shape == (0, 4)
    np.testing.assert_allclose(model.predict(X), 7)
    assert kernel != "linear" or not reference.dense(model.coef_).any()


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("n_rows", [100, 1000])
@pytest.mark.parametrize(("nu", "size"), [(0.1, 1), (0.5, 1e3), (0.1, 1e-6)])
def test_a_one_class_model_of_centred_rows_warns(kernel, n_rows, nu, size):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    X = size * (X - X.mean(axis=0))
    with pytest.warns(KernelWarning, match="weights are zero.*kernel='rbf'"):
        wm.OneClassSVM(kernel=kernel, nu=nu).fit(X)


def test_the_mean_of_centred_rows_is_no_model():
    X = np.random.default_rng(0).normal(size=(500, 3))
    with pytest.warns(KernelWarning, match="weights are zero"):
        wm.OneClassSVM(kernel="linear", nu=1).fit(X - X.mean(axis=0))


def test_a_small_but_real_one_class_model_of_centred_rows_does_not_warn():
    X = scale(load_iris().data)
    rejected = wm.OneClassSVM(kernel="poly", nu=0.5).fit(X).predict(X) < 0
    assert rejected.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("nu", [0.002, 0.1, 1])
@pytest.mark.parametrize("rows", ["shifted", "digits", "words"])
def test_a_one_class_model_of_rows_away_from_the_origin_does_not_warn(kernel, nu, rows):
    random = np.random.default_rng(0)
    X = {
        "shifted": lambda: 3 + random.normal(size=(600, 5)),
        "digits": lambda: load_digits().data[:600],
        "words": lambda: normalize(random.random((400, 300)) < 0.1),
    }[rows]()
    assert np.mean(wm.OneClassSVM(kernel=kernel, nu=nu).fit(X).predict(X) < 0) <= nu


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR, wm.LandmarkSVC])
@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": "poly", "gamma": 1}])
@each_storage
def test_features_too_small_for_C_warn(kind, options, store):
    X = np.random.default_rng(0).normal(size=(300, 20))
    y = X[:, 0] > 0.2 if is_classifier(kind()) else X[:, 0]
    with pytest.warns(KernelWarning, match="vary by only.*StandardScaler, or raise C"):
        assert kind(**options).fit(store(1e-6 * X), y).score(1e-6 * X, y) < 0.65


@pytest.mark.parametrize(
    ("model", "size", "has_signal"),
    [
        (wm.SVC(kernel="linear", C=1e12), 1e-6, True),
        (wm.SVC(kernel="linear", C=1e12), 1e-6, False),
        (wm.SVC(kernel="linear"), 1, False),
        (wm.SVC(kernel="linear", C=1e-5), 1, True),
        (wm.SVC(kernel="linear"), 0.03, True),
        (wm.NuSVC(kernel="linear"), 1e-6, True),
        (wm.SVC(), 1e-6, True),
    ],
)
def test_small_features_or_a_flat_model_alone_do_not_blame_the_kernel(model, size, has_signal):
    X = np.random.default_rng(0).normal(size=(300, 6))
    y = X[:, 0] > (0.2 if has_signal else 1.3)
    X = size * X[:, 0 if has_signal else 1 :]
    assert model.fit(X, y).score(X, y) > 0.5  # Any warning is an error.
