"""`probability=True`: as well calibrated as scikit-learn's Platt scaling, on any data."""

import numpy as np
import pytest
import sklearn.svm
from scipy.optimize import minimize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import widemargin as wm
from tests.estimators.family import SAME, each_classifier, make, problem, tight
from widemargin.estimators import pairs
from widemargin.runtime import Deadline
from widemargin.solver import batch, heuristics


def few_distinct_rows(return_X_y):
    random = np.random.default_rng(0)
    X = random.integers(2, size=(2000, 2))
    return X, X[:, 0] ^ (random.uniform(size=2000) < 0.2)


def noisy(return_X_y):
    return problem(wm.SVC, 1500, n_classes=3)


@each_classifier
@pytest.mark.parametrize(
    "load", [load_breast_cancer, load_wine, load_digits, noisy, few_distinct_rows]
)
@pytest.mark.filterwarnings("ignore:.*prob.*:FutureWarning")
def test_log_loss_matches_scikit_learns(kind, load):
    theirs = getattr(sklearn.svm, kind.__name__)(random_state=0)
    if "probability" not in theirs.get_params():
        pytest.skip("this scikit-learn has no probability option")
    X, y = load(return_X_y=True)
    X, X_test, y, y_test = train_test_split(scale(X), y, test_size=0.5, random_state=0)
    ours, expected = (
        log_loss(y_test, model.set_params(probability=True).fit(X, y).predict_proba(X_test))
        for model in (kind(random_state=0), theirs)
    )
    assert ours == pytest.approx(expected, rel=0.05, abs=0.01)


@each_classifier
def test_probabilities_leave_the_model_alone_and_follow_the_seed(kind):
    X, y = problem(kind, n_classes=3)
    first, again, other = (
        make(kind, probability=True, random_state=seed).fit(X, y) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first.dual_coef_, make(kind).fit(X, y).dual_coef_)
    np.testing.assert_array_equal(first.predict_proba(X), again.predict_proba(X))
    assert (first.probA_ != other.probA_).all()
    np.testing.assert_allclose(np.exp(first.predict_log_proba(X)), first.predict_proba(X))


def test_weights_that_sum_to_one_calibrate_like_no_weights():
    X, y = problem(wm.SVC, 200)
    plain = tight(wm.SVC, probability=True).fit(X, y)
    scaled = tight(wm.SVC, C=200, probability=True).fit(X, y, np.full(200, 1 / 200))
    np.testing.assert_allclose(scaled.predict_proba(X), plain.predict_proba(X), atol=SAME)


def test_class_weights_do_not_bias_the_probabilities():
    X, _ = problem(wm.SVC, 1000)
    y = X[:, 0] + np.random.default_rng(1).normal(size=1000) > 1.5
    model = wm.SVC(class_weight="balanced", probability=True, random_state=0).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 0, 0, 0, 0, 1], [0, 1, 2]])
def test_classes_of_a_single_row(y):
    X = np.arange(len(y))[:, None]
    probabilities = wm.SVC(probability=True).fit(X, y).predict_proba(X)
    assert (probabilities > 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_probabilities_must_be_asked_for_before_fitting():
    X, y = problem(wm.SVC)
    model = wm.SVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="fitted with probability=False"):
        model.set_params(probability=True).predict_proba(X)


def test_coupling_minimises_the_disagreement_between_pairs():
    decisions = np.random.default_rng(0).normal(size=(6, 1))
    r = np.zeros((4, 4))
    r[np.triu_indices(4, 1)] = 1 / (1 + np.exp(-2 * decisions[:, 0] + 0.3))
    r += np.tril(1 - r.T, -1)
    expected = minimize(
        lambda p: np.square(r.T * p[:, None] - r * p).sum(),
        np.full(4, 0.25),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    ).x
    found = pairs.probabilities(decisions, np.full(6, -2.0), np.full(6, 0.3), np.ones(4, bool))
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibrated_classifier_cv(n_classes):
    X, y = problem(wm.SVC, n_classes=n_classes)
    ours, theirs = (
        CalibratedClassifierCV(library.SVC(tol=1e-8), ensemble=False).fit(X, y).predict_proba(X)
        for library in (wm, sklearn.svm)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(("kind", "n_rows"), [(wm.SVC, 250), (wm.SVC, 1500), (wm.NuSVC, 250)])
def test_folds_that_run_out_of_time_leave_useful_probabilities(kind, n_rows, monkeypatch):
    X, y = problem(kind, n_rows)
    unlimited = make(kind, probability=True).fit(X, y)

    solve = batch.solve

    def solve_and_run_out(*arguments, **options):
        solution = solve(*arguments, **options)
        monkeypatch.setattr(Deadline, "expired", lambda _: True)
        return solution

    monkeypatch.setattr(batch, "solve", solve_and_run_out)
    with pytest.warns(ConvergenceWarning, match="max_time"), heuristics.override(batch_up_to=0):
        limited = make(kind, probability=True, max_time=1e6, warm_start=True).fit(X, y)
    losses = [log_loss(y, model.predict_proba(X)) for model in (limited, unlimited)]
    assert losses[0] < 1.1 * losses[1] < 0.4


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.LandmarkSVC])
@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_with_one_row_a_class_the_predicted_class_is_the_most_probable(kind, n_classes):
    X, y = 4.0 * np.eye(n_classes), np.arange(n_classes)
    model = make(kind, probability=True).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), y)


@pytest.mark.parametrize("seed", range(10))
def test_a_sigmoid_never_runs_against_its_decision_values(seed):
    X, y = np.random.default_rng(seed).normal(size=(12, 2)), np.arange(12) % 4
    assert (make(wm.SVC, probability=True).fit(X, y).probA_ <= 0).all()
