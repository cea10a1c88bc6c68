"""The array engine against the CPU. Tests without the `device` fixture use array-api-strict."""

import pickle

import array_api_strict as xp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor

import widemargin as wm
from tests import reference
from tests.engines.contract import (
    KERNELS,
    assert_contract,
    assert_landmarks_match,
    assert_search_matches,
    problem,
    rows_for_any_kernel,
)
from widemargin.engines import ArrayData, DeviceRows, EngineHeuristics
from widemargin.engines.array_api.device import Device, warn_of_reduced_precision

DEVICE = Device(xp, xp.Device("device1"))
SMALL_TILES = EngineHeuristics(device_tile_values=400)
put, get = DEVICE.put, DEVICE.get


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_contract_across_tiles(kernel, device):
    X = rows_for_any_kernel(150)
    engine = ArrayData(DeviceRows(device, device.put(X))).engine(kernel, heuristics=SMALL_TILES)
    assert_contract(engine, kernel(X), 70)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(C=10),
        wm.SVC(kernel="poly", coef0=1, class_weight="balanced"),
        wm.NuSVC(nu=0.3),
        wm.SVR(kernel="linear"),
        wm.NuSVR(kernel=wm.kernels.RBF(gamma=0.3) + wm.kernels.Laplacian(gamma=0.1)),
        wm.OneClassSVM(nu=0.2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_fits_match_the_cpu(model, device):
    X, labels, targets = problem(500, n_classes=3)
    y = labels if is_classifier(model) else targets if is_regressor(model) else None
    weights = np.arange(500) % 3 * 1.0
    model = clone(model).set_params(tol=1e-7)
    local = clone(model).fit(X, y, weights)
    model = clone(model).fit(device.put(X), y if y is None else device.put(y), device.put(weights))
    assert reference.violation(model, X, y, weights) <= model.kkt_violation_ + 1e-12 <= model.tol
    assert model.gamma_ == pytest.approx(local.gamma_, rel=1e-12)
    assert_allclose(reference.decisions(model, X, X), reference.decisions(local, X, X), atol=1e-4)
    predicted = model.predict(device.put(X))
    assert Device.of(predicted) == device
    assert_allclose(device.get(predicted), model.predict(X), atol=1e-9)
    if y is not None:
        assert model.score(device.put(X), device.put(y)) == pytest.approx(model.score(X, y))


def test_landmarks_are_as_good_as_the_cpus(device):
    assert_landmarks_match(device.put, device.get)


def test_a_search_on_the_device(device):
    assert_search_matches(device.put)


def test_a_fit_in_working_sets_moves_only_the_support_vectors(monkeypatch):
    X, y, _ = problem(3000, n_features=7)
    fetched = []
    monkeypatch.setattr(Device, "get", lambda _, a: fetched.append(a.shape) or np.from_dlpack(a))
    model = wm.SVC().fit(put(X.astype(np.float32)), y)
    assert reference.violation(model, X.astype(np.float32), y) <= model.tol
    assert max(shape[0] for shape in fetched if shape[1:] == (7,)) == len(model.support_)


@pytest.mark.parametrize("n_float32_calls", [0, 1])
def test_tf32_does_not_fool_the_check(n_float32_calls, monkeypatch):
    """TF32 keeps 10 bits of each factor, and may be switched on at any moment."""
    kind, calls = type(put(np.ones(1))), []
    multiply = kind.__matmul__

    def tf32(left, right):
        if left.dtype == xp.float32:
            calls.append(left.shape)
            if len(calls) > n_float32_calls:
                bits = (get(side).view(np.uint32) + 0x1000 & 0xFFFFE000 for side in (left, right))
                left, right = (put(side.view(np.float32)) for side in bits)
        return multiply(left, right)

    monkeypatch.setattr(kind, "__matmul__", tf32)
    X, y, _ = problem(2200)
    warn_of_reduced_precision.cache_clear()
    with pytest.warns(UserWarning, match="TF32") as warned:
        model = wm.SVC(C=3).fit(put(X), y)
    assert len(warned) == 1
    assert len(calls) > n_float32_calls
    assert reference.violation(model, X, y) <= model.kkt_violation_ + 1e-12 <= model.tol
    assert_array_equal(get(model.predict(put(X))), model.decision_function(X) >= 0)


@pytest.mark.parametrize("spread", [1, 1e7])
def test_timestamps_do_not_cancel(spread, device):
    random = np.random.default_rng(3)
    x = random.integers(0, 64, 200) + spread * random.integers(0, 3, 200)
    X, y = np.c_[x + 1.7e9, random.normal(size=200)], np.sin(x / 3) > 0
    model = wm.SVC(gamma=0.1).fit(device.put(X), device.put(y))
    assert reference.violation(model, X, y) <= model.tol
    assert_allclose(
        device.get(model.decision_function(device.put(X))), model.decision_function(X), atol=1e-9
    )


def test_a_shifted_linear_kernel_predicts_the_same(device):
    X, y, _ = problem(100)
    shifted = (
        wm.SVC(kernel="linear").fit(device.put(X + 1e5), y).decision_function(device.put(X + 1e5))
    )
    assert_allclose(
        device.get(shifted), wm.SVC(kernel="linear").fit(X, y).decision_function(X), atol=1e-4
    )


def test_a_cpu_model_predicts_on_the_device_and_still_pickles():
    X, y, _ = problem(200, n_classes=3)
    names = np.array(["a", "b", "c"])[y]
    model = wm.SVC(probability=True, random_state=0).fit(sp.csr_array(X), names)
    assert_array_equal(model.predict(put(X)), model.predict(X))
    assert_allclose(get(model.predict_log_proba(put(X))), model.predict_log_proba(X), atol=1e-9)
    assert b"array_api_strict" not in pickle.dumps(model)


def test_the_cpu_stands_in_where_the_device_cannot_serve():
    X, y, _ = problem(100)
    X = X.astype(np.float32)
    narrow = xp.asarray(X, device=xp.Device("no_float64"))
    wanted = wm.SVC(kernel="linear").fit(X, y).decision_function(X)
    K = put(X.astype(float) @ X.T)
    for kernel, rows in ("linear", narrow), ("precomputed", K), (lambda A, B: A @ B.T, put(X)):
        decisions = wm.SVC(kernel=kernel).fit(rows, y).decision_function(rows)
        assert decisions.device == rows.device
        assert_allclose(get(decisions), wanted, atol=1e-3)


def test_whole_numbers_and_constants():
    X = np.random.default_rng(4).integers(0, 5, (60, 3))
    model = wm.SVC().fit(put(X), X[:, 0] > 2)
    assert reference.violation(model, X, X[:, 0] > 2) <= model.tol
    assert ArrayData(DeviceRows(DEVICE, put(np.full((9, 3), 0.1)))).variance(None) == 0


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.r_[np.ones((3, 4)), np.full((1, 4), np.nan)], "contains NaN"),
        (np.r_[np.ones((3, 4)), np.full((1, 4), np.inf)], "contains infinity"),
        (np.ones(4), "Expected 2D array"),
        (np.ones((0, 4)), "0 sample"),
        (np.ones((4, 4), complex), "Complex data"),
        (np.ones((4, 3)), "has 3 features, but SVC is expecting 4"),
    ],
)
def test_bad_input_is_named(X, message, device):
    model = wm.SVC().fit(*problem(30)[:2])
    with pytest.raises(ValueError, match=message):
        model.predict(device.put(X))
