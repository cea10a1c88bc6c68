import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.io.problems import LANDMARKS, NAMES, assert_same_answers, problem
from tests.reference import dense

pytestmark = [
    pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning"),
    pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning"),
]
# LIBSVM stops its iteration for probabilities early.
SLACK = {"atol": 1e-9, "probability_atol": 5e-3}
DIRECTIONS = [(wm, wm.io.to_sklearn, svm), (svm, wm.io.from_sklearn, wm)]
both_ways = pytest.mark.parametrize(("source", "convert", "target"), DIRECTIONS, ids=["to", "from"])


@both_ways
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("name", "n_classes"), [("SVC", 2), *((name, 4) for name in NAMES)])
def test_answers_and_attributes(name, n_classes, kernel, storage, source, convert, target):
    X, y, new = problem(name, n_classes)
    model = getattr(source, name)(kernel=kernel, coef0=0.3, **({"nu": 0.8} if "Nu" in name else {}))
    if "SVC" in name and "probability" in model.get_params():
        model.probability = True
    twin = convert(model.fit(storage(X), y))
    assert type(twin) is getattr(target, name)
    assert_same_answers(model, twin, storage(new[new.any(axis=1)]), **SLACK)
    for key in ("support_", "n_support_", "support_vectors_", "dual_coef_"):
        np.testing.assert_array_equal(dense(getattr(twin, key)), dense(getattr(model, key)))
    intercept = model.intercept_
    if name == "OneClassSVM":  # The two libraries put a decision of 0 on different sides.
        intercept = np.nextafter(intercept, np.inf if source is wm else -np.inf)
    np.testing.assert_array_equal(twin.intercept_, intercept)
    if kernel == "linear":
        np.testing.assert_allclose(dense(twin.coef_), dense(model.coef_), atol=1e-9)
    assert clone(twin).get_params()["gamma"] == "scale"


@both_ways
@pytest.mark.parametrize(
    "kernel",
    ["precomputed", lambda X, Y: (X @ Y.T + 1) ** 2, wm.kernels.RBF(0.3), wm.kernels.Matern()],
)
def test_other_kernels(kernel, source, convert, target):
    X, y, new = problem()
    if kernel == "precomputed":
        X, new = X @ X.T, new @ X.T
    model = source.SVC(kernel=kernel).fit(X, y)
    assert_same_answers(model, convert(model), new, **SLACK)


@both_ways
def test_a_pipeline_on_a_frame_with_text_labels(source, convert, target):
    X, y, new = problem()
    X, new = (pd.DataFrame(part, columns=list("abcde")) for part in (X, new))
    scaler = StandardScaler().set_output(transform="pandas")
    model = make_pipeline(scaler, source.SVC(break_ties=True)).fit(X, np.array(list("zyx"))[y])
    twin = convert(model)
    assert type(twin[-1]) is target.SVC
    assert_same_answers(model, twin, new, **SLACK)


@pytest.mark.parametrize("name", LANDMARKS)
def test_a_landmark_model(name):
    X, y, new = problem(name)
    model = getattr(wm, name)(n_landmarks=8).fit(X, y)
    assert_same_answers(model, wm.io.to_sklearn(model), new, **SLACK)


def test_models_with_a_part_missing():
    X, y, new = problem()
    no_class_0 = wm.SVC(probability=True).fit(X, y, sample_weight=y > 0)
    for model in (
        no_class_0,
        wm.SVR(epsilon=9).fit(X, y),
        wm.SVR(epsilon=9).fit(sp.csr_array(X), y),
    ):
        assert_same_answers(model, wm.io.to_sklearn(model), new, **SLACK)
    assert_same_answers(model, wm.io.from_sklearn(wm.io.to_sklearn(model)), new)


def test_the_wrong_object_is_named():
    with pytest.raises(NotFittedError):
        wm.io.from_sklearn(svm.SVC())
    with pytest.raises(TypeError, match="LinearSVC"):
        wm.io.from_sklearn(svm.LinearSVC())
    with pytest.raises(NotFittedError):
        wm.io.to_sklearn(wm.SVC())
    with pytest.raises(TypeError, match=r"not a sklearn\..*from_sklearn converts"):
        wm.io.to_sklearn(svm.SVC().fit(*problem()[:2]))


def test_a_search_stands_for_its_best_estimator():
    X, y, new = problem()
    search = GridSearchCV(svm.SVC(), {"C": [1, 9]}, cv=2).fit(X, y)
    np.testing.assert_array_equal(wm.io.from_sklearn(search).predict(new), search.predict(new))
