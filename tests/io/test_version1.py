"""Files of format version 1 must load for ever, and give the answers that they first gave.

``python -m tests.io.test_version1`` writes the file for a new kind, and leaves the others alone.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.io.problems import problem

FOLDER = Path(__file__).parent / "version1"
X, LABELS, _ = problem(n_rows=24)
TARGETS = X[:, 0] + X[:, 1]
NEW = np.cos(np.arange(3 * 5)).reshape(3, 5)


def imported():
    with tempfile.TemporaryDirectory() as folder:
        wm.io.write_libsvm_model(wm.SVC().fit(X, LABELS), Path(folder, "model"))
        return wm.io.read_libsvm_model(Path(folder, "model"))


def composite():
    return wm.kernels.RBF(0.3).on([0, 1]) + 2 * wm.kernels.Matern() * wm.kernels.Linear()


def pipeline():
    maps = wm.features.LandmarkMap(n_landmarks=4, whiten=True), wm.features.PolynomialMap(2)
    return make_pipeline(StandardScaler(), *maps, wm.SVC(kernel="linear"))


def table():
    return dict(zip("abcd", X.T, strict=False)) | {"e": np.where(X[:, 4] > 0, "up", "down")}


KINDS = {
    "svc": lambda: wm.SVC(probability=True).fit(X, LABELS),
    "nu-svc-composite": lambda: wm.NuSVC(kernel=composite()).fit(X, np.array(list("abb"))[LABELS]),
    "svr": lambda: wm.SVR(kernel="linear").fit(X, TARGETS),
    "nu-svr-sparse": lambda: wm.NuSVR(kernel="poly").fit(sp.csr_array(X), TARGETS),
    "one-class": lambda: wm.OneClassSVM().fit(X),
    "precomputed": lambda: wm.SVC(kernel="precomputed").fit(X[:5] @ X[:5].T, [0, 1, 0, 1, 1]),
    "landmark-svc": lambda: wm.LandmarkSVC(4).fit(X, LABELS),
    "landmark-svr": lambda: wm.LandmarkSVR(4).fit(X, TARGETS),
    "svc-search": lambda: wm.SVCCV([1, 4], [0.2], 2, preprocess=StandardScaler()).fit(X, LABELS),
    "svr-search": lambda: wm.SVRCV([1, 4], [0.2], KFold(2)).fit(X, TARGETS),
    "libsvm": imported,
    "pipeline": lambda: pipeline().fit(X, LABELS),
    "prepared-table": lambda: wm.train(table(), TARGETS > 0, probability=True),
    "prepared": lambda: wm.train(X, LABELS, C=1, gamma=0.2, scale="standard", probability=True),
}


def answers(model):
    methods = "predict_proba", "decision_function", "predict"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(NEW)


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_are_unchanged(kind):
    expected = json.loads((FOLDER / "answers.json").read_text())[kind]
    np.testing.assert_allclose(answers(wm.load(FOLDER / f"{kind}.wm")), expected, atol=1e-9)


if __name__ == "__main__":
    record = FOLDER / "answers.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    for kind, fit in KINDS.items():
        if not (FOLDER / f"{kind}.wm").exists():
            wm.save(model := fit(), FOLDER / f"{kind}.wm")
            known[kind] = answers(model).tolist()
            record.write_text(json.dumps(known, indent=1) + "\n")
