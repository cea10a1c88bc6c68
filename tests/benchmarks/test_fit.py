import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from benchmarks import fit, optimality, serial, summary
from benchmarks.workloads import Split, Workload
from tests import reference


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_the_tiled_check_equals_the_reference(name, storage, monkeypatch):
    monkeypatch.setattr(optimality, "TILE", 32)
    X = np.random.default_rng(0).normal(size=(90, 3))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    model = getattr(wm, name)().fit(storage(X), y)
    model.intercept_ += 0.1
    expected = reference.violation(model, X, None if name == "OneClassSVM" else y)
    assert expected > 0.05
    assert optimality.violation(model, storage(X), y) == pytest.approx(expected, abs=1e-9)


def test_a_public_set_is_scaled_by_its_training_rows(tmp_path):
    X = np.array([[0], [2], [4], [100]], np.uint8)
    np.savez(tmp_path / "set.npz", X_train=X, y_train=[1, 2, 3, 1], X_test=X[3:], y_test=[2])
    data = Workload("set", {}, "unit", positive=(2,), n_rows=3).load(tmp_path)
    assert [part.ravel().tolist() for part in data] == [[0, 0.5, 1], [-1, 1, -1], [25], [1]]


def test_only_a_peer_with_the_right_score_counts(monkeypatch, tmp_path):
    def times(seconds, score):
        keys = "fit", "predict", "one_row", "one_row_sklearn", "floor"
        return {"outcome": "ok", "score": score} | dict.fromkeys(keys, seconds)

    def run(peer, name, folder, limit=None):
        return times(2, 0.5) if peer.dtype == "float32" else times(4, 0.9)

    monkeypatch.setattr(fit, "run", run)
    monkeypatch.setattr(fit, "find_spec", bool)
    peers = fit.race("a9a", None, 0.9, everyone=False)
    assert peers["intelex f32 2000"]["outcome"] == "wrong score"
    assert peers["scikit-learn f64 2000"]["outcome"] == "skipped"
    report = {"workloads": {"a9a": {"ours": times(0.5, 0.9), "peers": peers}}}
    assert summary.means(summary.rows(report))["fit_ratio"] == pytest.approx(8)
    summary.draw_chart(report, tmp_path / "chart.svg")
    assert "geometric mean 8.0" in (tmp_path / "chart.svg").read_text("utf-8")


def test_the_serial_share_leaves_out_the_parallel_loops():
    X = np.random.default_rng(0).normal(size=(3000, 5))
    data = Split(X, X[:, 0] * X[:, 1] > 0, X, X[:, 0])
    seconds, share, smo = serial.shares(wm.SVC(n_jobs=1), data)
    assert seconds > 0
    assert 0 < smo < share < 1
