"""Exact or on landmarks; here, on a device or on a cluster."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin.engines.array_api import device as opening
from widemargin.engines.array_api.device import Device
from widemargin.recipe import fitting, training

FIXED = {"C": 10, "gamma": 0.5, "scale": "standard"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 2))
CLEAN, NOISY = X[:, 0] > 0, X[:, 0] + RNG.normal(size=1500) > 0
WAVE = np.sin(X[:200, 0])


def test_landmarks_are_chosen_by_the_support_vectors_that_an_exact_fit_would_have(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_SIZES", (150, 600))
    # Patience for 300 support vectors.
    work = 300 * len(X) * (2 + fitting.KERNEL_COST)
    monkeypatch.setattr(fitting, "WORK_PER_SECOND", work / fitting.PATIENCE_SECONDS)
    assert type(wm.train(X, CLEAN, **FIXED).estimator) is wm.SVC
    model = wm.train(X, NOISY, **FIXED)
    assert type(model.estimator) is wm.LandmarkSVC
    assert "approximated on landmarks" in model.summary.notes[-1]
    assert type(wm.train(X, NOISY, landmarks=False, **FIXED).estimator) is wm.SVC


@pytest.mark.parametrize("y", [NOISY, X[:, 0] + RNG.normal(0, 0.5, 1500)])
def test_a_landmark_model_is_scored_saved_and_explained(y, tmp_path):
    wm.save(wm.train(X, y, n_landmarks=30, **FIXED), tmp_path / "model")
    model = wm.load(tmp_path / "model")
    assert model.summary.landmarks
    assert model.summary.n_centres <= 30
    assert model.score(X, y) > 0.7
    assert model.explain(X, int(X[:, 0].argmax())).columns[0].column == "column1"


def assert_same_model(model, y):
    expected = wm.train(X[:200], y, **FIXED)
    assert_allclose(model.predict(X), expected.predict(X), atol=0.02)
    assert model.summary.scores.metrics == pytest.approx(expected.summary.scores.metrics, abs=0.01)


@pytest.fixture
def moved(monkeypatch):
    """Stand the strict array library in for PyTorch, and list the shapes that go to a device."""
    strict, shapes = pytest.importorskip("array_api_strict"), []

    def zeros(size, dtype, device):
        return strict.zeros(size, dtype=dtype, device=strict.Device(device))

    def put(device, values, *arguments, put=Device.put):
        shapes.append(np.shape(values))
        return put(device, values, *arguments)

    torch = SimpleNamespace(zeros=zeros, float32=strict.float32)
    monkeypatch.setattr(opening, "find_spec", lambda name: name == "torch")
    monkeypatch.setattr(opening, "import_module", {"torch": torch}.get)
    monkeypatch.setattr(Device, "put", put)
    return shapes


def test_a_device_is_given_the_features(moved):
    assert_same_model(wm.train(X[:200], WAVE, device="device1", **FIXED), WAVE)
    assert (200, 2) in moved
    with pytest.raises(ValueError, match="The device 'warp' cannot be used"):
        wm.train(X, CLEAN, device="warp")


def test_a_device_without_float64_is_refused_before_the_search(moved, monkeypatch):
    monkeypatch.setattr(Device, "has_float64", False)
    monkeypatch.delattr(training, "choose_plan")
    with pytest.raises(ValueError, match="has no float64"):
        wm.train(X, CLEAN, device="device1")


def test_a_device_without_its_library_is_refused(monkeypatch):
    monkeypatch.setattr(opening, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="needs CuPy"):
        wm.train(X, CLEAN, device="cuda")


def test_a_scheduler_is_given_the_work():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        model = wm.train(X[:200], WAVE, scheduler=cluster.scheduler_address, **FIXED)
        assert all(worker.state.executed_count for worker in cluster.workers.values())
    assert_same_model(model, WAVE)
