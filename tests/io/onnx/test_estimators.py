"""Exported estimators, in onnxruntime, on rows that the export's own check did not see."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.io.problems import LANDMARKS, NAMES, problem
from tests.kernels import catalogue
from widemargin.io.onnx import svm

METHODS = {"prediction": "predict", "probabilities": "predict_proba", "score": "decision_function"}
# These kernels are tabulated, with branches that depend on the values.
TABULATED = {"matern-0.3", "matern-1", "matern-7.2"}


def assert_exports(model, X):
    exported = wm.io.to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    assert names == [name for name, method in METHODS.items() if hasattr(model, method)]
    for name, found in zip(names, session.run(None, {"X": np.asarray(X)}), strict=True):
        expected = getattr(model, METHODS[name])(X)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
        else:
            assert found.tolist() == expected.tolist()
    assert not any(map(len, session.run(None, {"X": np.asarray(X)[:0]})))


@pytest.mark.parametrize("name", NAMES + LANDMARKS)
def test_every_estimator(name):
    X, y, new = problem(name)
    options = {"probability": True} if "SVC" in name else {}
    options |= {"n_landmarks": 8} if name in LANDMARKS else {}
    assert_exports(getattr(wm, name)(**options).fit(X, y), new)


@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", sorted(catalogue.CATALOGUE.keys() - TABULATED))
def test_every_kernel(name, storage):
    kernel = catalogue.CATALOGUE[name][0]
    X, new = (catalogue.rows(kernel, 30, density=0.7, seed=seed) for seed in range(2))
    assert_exports(wm.SVR(kernel=kernel).fit(storage(X), np.arange(30) % 3), new)


@pytest.mark.parametrize(
    "options",
    [{}, {"break_ties": True}, {"decision_function_shape": "ovo"}, {"class_weight": {"c": 0}}],
)
@pytest.mark.parametrize("labels", ["abc", "edcba"])
def test_votes_that_tie_and_classes_that_are_absent(labels, options):
    X, _, new = problem()
    y = np.resize(list(labels), len(X))
    assert_exports(wm.SVC(C=10, probability=True, **options).fit(X, y), new)


@pytest.mark.parametrize("labels", [[False, True], [-1, 7], [1.0, 2.0], ["é", "no"]])
def test_labels_keep_their_type(labels):
    X, y, new = problem(n_classes=2)
    assert_exports(wm.SVC(probability=True).fit(X, np.array(labels)[y]), new)


@pytest.mark.filterwarnings("ignore:All targets lie within epsilon")
def test_unusual_models(tmp_path):
    X, y, new = problem(n_classes=4)
    assert_exports(wm.SVR(epsilon=9).fit(X, y), new)
    assert_exports(wm.SVC(kernel="precomputed").fit(X @ X.T, y), new @ X.T)
    offset = np.array([1e6, 0, 0, 0, 0]) * (y[:, None] > 1)
    assert_exports(wm.SVR(gamma=0.3).fit(X + offset, y), new[: len(X)] + offset)
    wm.io.write_libsvm_model(wm.SVC().fit(X, y), tmp_path / "model")
    assert_exports(wm.io.read_libsvm_model(tmp_path / "model"), new)
    in_dollars = TransformedTargetRegressor(wm.SVR(), transformer=preprocessing.StandardScaler())
    assert_exports(in_dollars.fit(X, 900 + 50 * y), new)
    assert_exports(wm.SVCCV([1], [0.2], preprocess=preprocessing.MinMaxScaler()).fit(X, y), new)


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False).set_output(transform="pandas"),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer(),
    ],
    ids=repr,
)
def test_a_pipeline_fitted_to_a_frame(scaler):
    X, y, new = problem()
    X, new = (pd.DataFrame(rows, columns=list("abcde")) for rows in (X, new))
    assert_exports(make_pipeline(scaler, wm.SVC()).fit(X, y), new)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (wm.SVC(kernel=wm.kernels.Matern(nu=1)), r"Matern\(nu=1\)"),
        (wm.SVC(kernel=lambda X, Y: X @ Y.T), "<lambda>"),
        (make_pipeline(PCA(2), wm.SVC()), "PCA"),
    ],
)
def test_what_cannot_be_exported_is_named(model, name, tmp_path):
    with pytest.raises(ValueError, match=name):
        wm.io.to_onnx(model.fit(*problem()[:2]), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_with_other_answers_is_refused(monkeypatch):
    decisions = svm.decisions
    monkeypatch.setattr(svm, "decisions", lambda *given: decisions(*given) + 1e-4)
    with pytest.raises(ValueError, match="prediction differs from the model's on 100 of 100"):
        wm.io.to_onnx(wm.SVR().fit(*problem()[:2]))
