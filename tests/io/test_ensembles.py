"""Models with one estimator for each class, label or target, in a model file."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.io.problems import METHODS, problem
from tests.io.test_damaged_models import ROUNDS, damage_archive, is_refused, members, pack
from widemargin.arrays import to_dense
from widemargin.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Label .* is present in all training examples")

X, CODES, NEW = problem(n_classes=3)
LABELS = np.column_stack([X[:, :2] > 0, np.zeros(len(X)), np.ones(len(X))]).astype(int)
SCALED_SVC = make_pipeline(StandardScaler(), wm.SVC())
CASES = {
    "two classes": (OneVsRestClassifier(wm.SVC()), np.where(CODES, "yes", "no")),
    "classes": (OneVsRestClassifier(wm.SVC(probability=True)), np.array(list("cab"))[CODES]),
    "two labels": (OneVsRestClassifier(SCALED_SVC), LABELS[:, :2]),
    "constant labels": (OneVsRestClassifier(wm.SVC(probability=True)), LABELS),
    "constant first label": (OneVsRestClassifier(wm.SVC(probability=True)), LABELS[:, ::-1]),
    "sparse labels": (OneVsRestClassifier(wm.SVCCV([1], [0.2])), sp.csr_matrix(LABELS[:, :2])),
    "targets": (make_pipeline(StandardScaler(), MultiOutputRegressor(wm.SVR())), X[:, :3]),
    "table models": (MultiOutputRegressor(wm.AutoSVR(C=1, gamma=0.2, scale="none")), X[:, :2]),
    "scaled targets": (
        TransformedTargetRegressor(MultiOutputRegressor(wm.NuSVR()), transformer=StandardScaler()),
        100 * X[:, :2],
    ),
}


def saved(case, path):
    model, y = CASES[case]
    wm.save(clone(model).fit(X, y), path)
    return members(path)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_gives_the_same_answers(case, named, tmp_path):
    rows, new = (pd.DataFrame(A, columns=list("abcde")) if named else A for A in (X, X[::-1] / 2))
    model = clone(CASES[case][0]).fit(rows, CASES[case][1])
    wm.save(model, tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    for method in [method for method in METHODS if hasattr(model, method)]:
        found, expected = (getattr(one, method)(new) for one in (loaded, model))
        assert type(found) is type(expected)
        np.testing.assert_array_equal(to_dense(found), to_dense(expected), strict=True)


@pytest.mark.parametrize("case", ["classes", "constant labels", "targets"])
def test_random_damage(case, tmp_path):
    contents, random = saved(case, tmp_path / "model"), np.random.default_rng(0)
    paths = (pack(tmp_path / "damaged", damage_archive(contents, random)) for _ in range(ROUNDS))
    assert sum(is_refused(wm.load, path) for path in paths) > ROUNDS / 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fit: fit["estimators"].pop(), "one estimator for each class"),
        (lambda fit: fit["estimators"][0]["$object"].update(fit=None), "not fitted"),
        (lambda fit: fit["estimators"].__setitem__(0, 2), "Expected a widemargin estimator"),
        (lambda fit: fit.update(target_type="binary"), "type of target"),
        (lambda fit: fit.update(n_features=4), "different numbers of features"),
    ],
)
def test_parts_that_disagree_are_named(change, cause, tmp_path):
    contents = saved("classes", tmp_path / "model")
    document = json.loads(contents["model.json"])
    change(document["model"]["$object"]["fit"])
    with pytest.raises(ValueError, match=f"damaged: .*{cause}"):
        wm.load(pack(tmp_path / "damaged", contents | {"model.json": json.dumps(document)}))


def test_another_librarys_estimator_is_named(tmp_path):
    with pytest.raises(TypeError, match="LogisticRegression"):
        wm.save(OneVsRestClassifier(LogisticRegression()).fit(X, CODES), tmp_path / "model")


@pytest.mark.parametrize(("case", "cause"), [("classes", "ensemble"), ("targets", "estimators_")])
def test_an_export_is_refused_without_a_traceback(case, cause, tmp_path, capsys):
    saved(case, tmp_path / "model")
    with pytest.raises(SystemExit, match="1"):
        main(["export", str(tmp_path / "model"), "--libsvm", str(tmp_path / "out")])
    assert cause in capsys.readouterr().err
