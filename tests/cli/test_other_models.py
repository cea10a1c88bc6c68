"""The commands on LIBSVM's models and on saved estimators, and the export of models."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import widemargin as wm
from tests.io.problems import problem
from tests.io.test_libsvm_model import libsvm_predict, serial_libsvm  # noqa: F401
from widemargin.cli import main
from widemargin.cli.libsvm import scale

pytestmark = pytest.mark.filterwarnings("ignore:Scaling turned")

X, LABELS, NEW = problem(n_classes=4)
UNITS, OFFSETS = np.array([1, 100, 0.01, 5, 1]), np.array([0, 300, 0, -20, 0])
RAW, RAW_NEW = X * UNITS + OFFSETS, NEW * UNITS + OFFSETS
PRICES = 2e5 + 3e4 * (X[:, 0] + np.sin(X[:, 1]))
FIXED = {"C": 4, "gamma": 0.2, "scale": "standard"}
NAMES = list("abcde")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(capfd):
    def run(line, command=main, status=0):
        capfd.readouterr()
        try:
            command(line.split())
        except SystemExit as stop:
            assert stop.code == status, capfd.readouterr().err  # noqa: PT017
        else:
            assert status == 0
        printed = capfd.readouterr()
        return printed.err if status else printed.out

    return run


def predicted(run, arguments):
    return pd.read_csv(io.StringIO(run(f"predict {arguments}")))


@pytest.mark.parametrize("svm_type", [0, 2, 3])
@pytest.mark.filterwarnings("ignore:range has no range")
def test_a_libsvm_model_with_its_ranges(svm_type, run, folder):
    y = PRICES if svm_type == 3 else np.resize([5, -2, 9, 0], len(X))  # Noise, so that votes tie.
    dump_svmlight_file(RAW[:, :4], y, "train", zero_based=False)
    dump_svmlight_file(RAW_NEW, np.resize(y, len(NEW)), "test", zero_based=False)
    target = "-y -1 1" if svm_type == 3 else ""
    (folder / "train.scaled").write_text(run(f"-s range {target} train", scale.main))
    (folder / "test.scaled").write_text(run("-r range test", scale.main))
    fitted = svmutil.svm_train(*svmutil.svm_read_problem("train.scaled"), f"-q -c 9 -s {svm_type}")
    svmutil.svm_save_model("model", fitted)
    expected = libsvm_predict("model", svmutil.svm_read_problem("test.scaled")[1])[0]
    np.testing.assert_allclose(predicted(run, "model test.scaled").prediction, expected, atol=1e-9)

    if svm_type == 3:
        expected = y.min() + np.ptp(y) * (expected + 1) / 2
    found = predicted(run, "model test --range range").prediction
    np.testing.assert_allclose(found, expected, rtol=1e-5)  # svm-scale prints six digits.
    reasons = json.loads(run("explain model test --range range --row 2 --json"))
    assert reasons["prediction"] == pytest.approx(expected[1], rel=1e-5)
    if svm_type == 0:
        scores = json.loads(run("evaluate model test --range range --json"))
        assert scores["score"] == pytest.approx(np.mean(expected == np.resize(y, len(NEW))))


def test_indices_that_a_libsvm_model_never_saw_count_in_the_distance(run):
    dump_svmlight_file(X[:, :3], X[:, 0], "train")
    dump_svmlight_file(NEW, NEW[:, 0], "test")
    svmutil.svm_save_model(
        "model", svmutil.svm_train(*svmutil.svm_read_problem("train"), "-q -s 3")
    )
    expected = libsvm_predict("model", svmutil.svm_read_problem("test")[1])[0]
    np.testing.assert_allclose(predicted(run, "model test").prediction, expected, atol=1e-9)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.SVC(probability=True), np.array(list("wxyz"))[LABELS]),
        (make_pipeline(StandardScaler(), wm.NuSVC()), LABELS > 1),
        (make_pipeline(wm.TableTransformer(), wm.SVC()), LABELS),
        (make_pipeline(wm.features.PolynomialMap(2), wm.SVR(kernel="linear")), X[:, 0] * X[:, 1]),
        (wm.SVRCV([1], [0.2], preprocess=MinMaxScaler()), X[:, 0]),
        (TransformedTargetRegressor(wm.SVR(), transformer=StandardScaler()), PRICES),
        (TransformedTargetRegressor(wm.SVR(), func=np.log, inverse_func=np.exp), PRICES),
        (make_pipeline(wm.AutoSVC(probability=True, **FIXED)), np.array(list("wxyz"))[LABELS]),
        (make_pipeline(wm.AutoSVR(**FIXED)), PRICES),
        (make_pipeline(StandardScaler(), wm.AutoSVC(**FIXED)), np.where(LABELS, "yes", "no")),
        (TransformedTargetRegressor(wm.AutoSVR(**FIXED), transformer=MinMaxScaler()), PRICES),
        (wm.OneClassSVM(), np.resize([1, -1], len(X))),
    ],
)
def test_any_saved_estimator(model, y, named, run):
    rows, new = (pd.DataFrame(each, columns=NAMES) if named else each for each in (X, NEW[:80]))
    wm.save(model.fit(rows, y), "model.wm")
    order = NAMES[::-1] if named else NAMES
    table = pd.DataFrame(NEW[:80], columns=NAMES)[order]
    table.to_csv("new.csv", index=False)
    table.assign(target=y).to_csv("labelled.csv", index=False)

    found = predicted(run, "model.wm new.csv")
    score = json.loads(run("evaluate model.wm labelled.csv --json"))["score"]
    if y.dtype.kind == "f":
        np.testing.assert_allclose(found.prediction, model.predict(new), rtol=1e-9, atol=1e-9)
        assert score == pytest.approx(model.score(new, y))
    else:
        assert found.prediction.tolist() == model.predict(new).tolist()
        assert score == pytest.approx(np.mean(model.predict(new) == y))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(found.filter(like="probability"), model.predict_proba(new))
    assert "Row 3" in run("explain model.wm new.csv --row 3")
    assert "reason_1" in run("predict model.wm new.csv --reasons 1")


def test_a_libsvm_file_for_a_saved_estimator(run):
    wm.save(model := wm.SVC().fit(sp.csr_array(X), LABELS), "model.wm")
    dump_svmlight_file(NEW[:, :4], np.zeros(len(NEW)), "narrow", zero_based=False)
    expected = model.predict(NEW * [1, 1, 1, 1, 0])
    assert predicted(run, "model.wm narrow").prediction.tolist() == expected.tolist()
    dump_svmlight_file(NEW, np.zeros(len(NEW)), "from_zero", zero_based=True)
    assert "indices from 1 to 5" in run("predict model.wm from_zero", status=1)
    assert "goes with a LIBSVM model" in run("predict model.wm narrow --range r", status=1)


def test_a_gap_is_not_filled_for_a_model_that_learned_no_stand_in(run, folder):
    wm.save(wm.SVC().fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), LABELS), "model.wm")
    (folder / "new.csv").write_text("a,b\n1,2\n3,\n")
    assert "'b' in line 3" in run("predict model.wm new.csv", status=1)


def with_gaps():
    table = pd.DataFrame(RAW, columns=NAMES)
    table.loc[:9, "b"] = np.nan
    return wm.train(table, PRICES, **FIXED)


def from_file(zero_based):
    dump_svmlight_file(RAW, 2 * (LABELS > 1) - 1, "train", zero_based=zero_based)
    return wm.train(*wm.io.read_data("train"), **FIXED)


LENGTH_SCALED = wm.kernels.RBF(0.2).with_length_scale([1, 2, 9, 3, 0.5])
EXPORTS = {
    "gaps": with_gaps,
    "anomalies": lambda: wm.AutoOneClassSVM(false_alarms=0.2).fit(RAW),
    "scales": lambda: wm.SVRCV(learn_scales=True, preprocess=StandardScaler()).fit(RAW, PRICES),
    "file": lambda: from_file(zero_based=False),
    "zero-based file": lambda: from_file(zero_based=True),
    "labels": lambda: wm.train(RAW, np.array([10, -3, 7, 2])[LABELS], probability=True, **FIXED),
    "wrapped table model": lambda: make_pipeline(wm.AutoSVC(**FIXED)).fit(RAW, LABELS),
    "table transformer": lambda: make_pipeline(wm.TableTransformer(), wm.SVC()).fit(RAW, LABELS),
    "lengths": lambda: make_pipeline(StandardScaler(), wm.SVC(kernel=LENGTH_SCALED)).fit(
        RAW, LABELS
    ),
    "target": lambda: TransformedTargetRegressor(
        make_pipeline(MinMaxScaler(), wm.SVR(kernel="poly")), transformer=StandardScaler()
    ).fit(RAW, PRICES),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_libsvm_gives_an_exports_true_labels_and_units(kind, run, folder):
    wm.save(model := EXPORTS[kind](), "model.wm")
    run("export model.wm --libsvm out")
    dump_svmlight_file(RAW_NEW, np.zeros(len(NEW)), "test", zero_based="zero" in kind)
    (folder / "scaled").write_text(run("-r out.range test", scale.main))
    found = libsvm_predict("out", svmutil.svm_read_problem("scaled")[1])[0]
    expected = model.predict(pd.DataFrame(RAW_NEW, columns=NAMES) if kind == "gaps" else RAW_NEW)
    assert len(set(expected)) > 1
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: wm.train(X, np.array(["no", "yes"])[LABELS // 2], **FIXED), "'no', 'yes'"),
        (lambda: wm.train({"a": X[:, 0], "c": list("pq" * 40)}, LABELS, **FIXED), "uses 'c'"),
        (lambda: wm.train(X, LABELS, **FIXED | {"scale": "log"}), "--scale standard"),
        (lambda: wm.load(Path(__file__).parents[1] / "io/version2/years.wm"), "at the last value"),
        (lambda: make_pipeline(Normalizer(), wm.SVC()).fit(X, LABELS), "Normalizer"),
    ],
)
def test_an_export_to_libsvm_says_why_it_cannot(fit, cause, run, folder):
    wm.save(fit(), "model.wm")
    assert cause in run("export model.wm --libsvm out", status=1)
    assert [path.name for path in folder.iterdir()] == ["model.wm"]


def test_an_export_to_onnx(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    table = pd.DataFrame({"size": RAW[:, 1], "colour": np.where(X[:, 0] > 0, "red", "blue")})
    wm.save(model := wm.train(table, PRICES, **FIXED), "model.wm")
    table.to_csv("rows.csv")
    assert "Input colour: A category" in run("export model.wm --onnx out --check rows.csv")
    feeds = {"size": np.array([[250.0]]), "colour": np.array([["Red"]])}
    (found,) = onnxruntime.InferenceSession("out").run(None, feeds)
    assert found == pytest.approx(model.predict({"size": 250, "colour": "red"}))
    assert "Choose one format" in run("export model.wm", status=1)
    wm.save(StandardScaler().fit(X), "scaler.wm")
    assert "does not predict" in run("export scaler.wm --onnx out", status=1)
    assert "would overwrite" in run("export model.wm --onnx model.wm", status=1)


def test_a_file_that_may_count_from_zero_is_not_read_in_silence(run):
    rows = X * [0, 1, 1, 1, 1]
    wm.save(wm.SVC().fit(rows, LABELS), "model.wm")
    dump_svmlight_file(rows, LABELS, "from_one", zero_based=False)
    dump_svmlight_file(rows, LABELS, "from_zero", zero_based=True)
    run("predict model.wm from_one")
    with pytest.raises(UserWarning, match="counted from 0"):
        run("predict model.wm from_zero")
