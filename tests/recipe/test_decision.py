"""One rule turns scores into labels, whatever is asked of the model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import metrics, svm

import widemargin as wm
from widemargin.estimators.pairs import class_pairs
from widemargin.model_selection.evaluation import OutOfFold
from widemargin.recipe.decision import Calibration

QUICK = {"gamma": 0.1, "scale": "standard"}


def loans(n_rows, seed=0):
    """Rows, their labels, and the true probability of the rarer one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    risk = expit(1.5 * X[:, 0] - X[:, 1] - 1.8)
    return X, np.where(rng.random(n_rows) < risk, "bad", "good"), risk


X, Y, _ = loans(700)
X_NEW, Y_NEW, RISK = loans(3000, seed=1)


@pytest.fixture(scope="module")
def model():
    return wm.train(X, Y, class_weight={"bad": 5}, probability=True, **QUICK)


def test_class_weights_are_costs(model):
    def cost(labels):
        return np.mean((labels != Y_NEW) * np.where(Y_NEW == "bad", 5, 1))

    assert (model.summary.metric, model.positive_) == ("cost", "bad")
    assert model.threshold_ == pytest.approx(1 / 6)
    assert cost(model.predict(X_NEW)) < 1.08 * cost(np.where(RISK > 1 / 6, "bad", "good"))
    scores = model.evaluate(X_NEW, Y_NEW)
    assert scores.metrics["cost"] == pytest.approx(cost(model.predict(X_NEW)))
    assert scores.baseline["cost"] == pytest.approx(min(cost("bad"), cost("good")), rel=0.5)
    assert scores.interval[0] < scores.metrics["cost"] < scores.interval[1]


def test_probabilities_are_the_true_ones_whatever_the_costs(model):
    assert np.abs(model.predict_proba(X_NEW)[:, 0] - RISK).mean() < 0.05


def test_labels_scores_probabilities_and_explanations_agree(model):
    is_bad = model.predict(X_NEW) == "bad"
    assert_array_equal(is_bad, model.decision_function(X_NEW) < 0)
    assert_array_equal(is_bad, model.predict_proba(X_NEW)[:, 0] > model.threshold_)
    assert_array_equal(is_bad, model.estimator.predict(model.transform(X_NEW)) == 0)
    assert_array_equal(is_bad, np.asarray(next(model.predict_batches([X_NEW]))["score"]) > 0)
    for position in np.argsort(np.abs(model.decision_function(X_NEW)))[:3]:
        reasons = model.explain(X_NEW, position)
        assert (reasons.prediction == "bad") == is_bad[position]
        assert reasons.decision > 0


@pytest.mark.parametrize("given", [QUICK, QUICK | {"C": 2}])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_asking_for_probabilities_changes_no_label(given, n_classes):
    y = np.where(Y[:200] == "bad", 0, 1 + np.arange(200) % (n_classes - 1))
    plain, asked = (wm.train(X[:200], y, probability=p, **given) for p in (False, True))
    labels = plain.predict(X_NEW)
    assert_array_equal(labels, asked.predict(X_NEW))
    if n_classes == 2:
        assert_array_equal(
            labels, (asked.predict_proba(X_NEW) * asked.rule.probability_weights).argmax(axis=1)
        )
    else:
        assert_array_equal(labels, plain.decision_function(X_NEW).argmax(axis=1))


@pytest.mark.parametrize(("positive", "threshold"), [("bad", 0.1), ("good", 0.6)])
def test_a_threshold_is_a_probability_of_the_positive_class(positive, threshold):
    model = wm.train(X, Y, positive=positive, threshold=threshold, C=1, **QUICK)
    probabilities = model.predict_proba(X_NEW)[:, model.classes_.tolist().index(positive)]
    labels = model.predict(X_NEW)
    assert_array_equal(labels == positive, probabilities > threshold)
    expected = {
        "precision": metrics.precision_score(Y_NEW, labels, pos_label=positive),
        "recall": metrics.recall_score(Y_NEW, labels, pos_label=positive),
        "average_precision": metrics.average_precision_score(positive == Y_NEW, probabilities),
        "log_loss": metrics.log_loss(positive == Y_NEW, probabilities),
    }
    found = model.evaluate(X_NEW, Y_NEW).metrics
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_given_parameters_keep_libsvms_boundary():
    settings = {"C": 1, "gamma": 0.1, "class_weight": {"bad": 3}}
    model = wm.train(X, Y, scale="none", probability=True, **settings)
    expected = svm.SVC(**settings).fit(X, Y).decision_function(X_NEW)
    assert_allclose(model.decision_function(X_NEW), expected, atol=0.02)


@pytest.mark.parametrize(
    ("labels", "positive"), [(("no", "yes"), "yes"), ((0, 1), 1), (("cat", "dog"), "cat")]
)
def test_the_positive_class_is_the_affirmative_or_the_rarer(labels, positive):
    assert wm.train(X[:60], np.where(Y[:60] == "bad", *labels), C=1, **QUICK).positive_ == positive


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"positive": "fine"}, "positive names 'fine'"),
        (Y, {"threshold": 1.0}, "between 0 and 1"),
        (Y, {"class_weight": {"bad": -1}}, "finite cost"),
        (np.arange(700) % 3, {"threshold": 0.5}, "needs two classes"),
        (X[:, 0], {"threshold": 0.5}, "no use for threshold"),
    ],
)
def test_a_rule_that_means_nothing_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        wm.train(X, y, **options)


def test_calibration_finds_the_slope_and_shifts_only_where_they_are_real():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(3000, 3))
    y = (rng.random((3000, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)
    first, second = class_pairs(3)
    for shifts in ([0, 0, 0], [0.8, 0, -0.4]):
        scores = (logits - shifts) / 2.5
        decisions = scores[:, first] - scores[:, second]
        validated = OutOfFold(np.arange(3000), decisions)
        found = Calibration.fit(validated, y, np.ones(3000), np.ones(3), may_shift=True)
        assert found.slope == pytest.approx(2.5, rel=0.1)
        assert_allclose(found.biases - found.biases[1], shifts, atol=0.15 * any(shifts))
