import signal
import sys
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests import reference
from widemargin.estimators import KernelWarning


def labelled(n_rows=600, n_classes=2, seed=0, width=4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, width))
    score = np.sin(2 * X[:, 0]) + X[:, 1] + 0.5 * random.normal(size=n_rows)
    return X, np.argsort(np.argsort(score)) * n_classes // n_rows


def measured(n_rows=600, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=n_rows)


def true_gap(model, X, y, weights=None, output=0):
    """How far the objective is above LIBSVM's dual bound on explicit features of the landmarks.

    For a classifier, `y` holds the signs of the pair `output`, and 0 for the other rows.
    """
    beta = reference.coefficient_columns(model)[:, output]
    landmarks, beta = reference.dense(X)[model.support_[beta != 0]], beta[beta != 0]
    assert 1 < len(beta) <= model.n_landmarks
    assert abs(beta.sum()) < 1e-9 * np.abs(beta).sum()
    weights = np.ones(len(y)) if weights is None else weights
    classifying = hasattr(model, "classes_")
    kept = (weights > 0) & ((y != 0) | (not classifying))
    X, y, weights = X[kept], y[kept], weights[kept]
    square, centring = reference.kernel_matrix(model, landmarks, landmarks), np.eye(len(beta))
    centring -= 1 / len(beta)
    values, vectors = np.linalg.eigh(centring @ square @ centring)
    used = values > 1e-10 * values[-1]
    K = reference.kernel_matrix(model, X, landmarks)
    features = K @ centring @ vectors[:, used] / np.sqrt(values[used])
    f = K @ beta + model.intercept_[output]
    if classifying:
        peer = SVC(kernel="linear", C=model.C, tol=1e-5).fit(features, y, weights)
        loss, gain = np.maximum(1 - y * f, 0), np.abs(peer.dual_coef_).sum()
    else:
        peer = SVR(kernel="linear", C=model.C, epsilon=model.epsilon, tol=1e-5)
        dual = peer.fit(features, y, weights).dual_coef_[0]
        loss = np.maximum(np.abs(y - f) - model.epsilon, 0)
        gain = dual @ y[peer.support_] - model.epsilon * np.abs(dual).sum()
    objective = beta @ square @ beta / 2 + model.C * weights @ loss
    gap = 1 - (gain - np.square(peer.coef_).sum() / 2) / objective
    assert gap > -1e-7
    return gap


def assert_optimal(model, X, y, weights=None):
    assert model.fit_status_ == 0
    assert model.kkt_violation_ <= model.tol
    if not hasattr(model, "classes_"):
        assert true_gap(model, X, y, weights) <= model.kkt_violation_ + 1e-6
        return
    for pair, (first, second) in enumerate(combinations(model.classes_, 2)):
        signs = ((y == first) * 1.0 - (y == second)) * (-1 if len(model.classes_) == 2 else 1)
        assert true_gap(model, X, signs, weights, pair) <= model.kkt_violation_ + 1e-6


KERNELS = [
    "rbf",
    "linear",
    "poly",
    wm.kernels.RBF(0.3) + 0.5 * wm.kernels.Linear(),
    wm.kernels.Power(1),
    lambda A, B: (1 + A @ B.T / 4) ** 2,
]
BOTH = pytest.mark.parametrize(
    ("estimator", "data"), [(wm.LandmarkSVC, labelled), (wm.LandmarkSVR, measured)]
)


@BOTH
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_true_loss_is_minimised(estimator, data, kernel):
    X, y = data()
    assert_optimal(estimator(40, kernel=kernel, C=2, random_state=0).fit(X, y), X, y)


@BOTH
@pytest.mark.parametrize(("n_landmarks", "C"), [(2, 1), (7, 1e-2), (150, 30)])
def test_a_fine_tolerance_is_met(estimator, data, n_landmarks, C):
    X, y = data()
    assert_optimal(estimator(n_landmarks, C=C, tol=1e-7, random_state=0).fit(X, y), X, y)


@BOTH
def test_subsamples_and_shrinking_lose_no_row(estimator, data):
    X, y = data(9000)
    assert_optimal(estimator(50, C=0.3, tol=1e-5, random_state=0).fit(X, y), X, y)


@BOTH
def test_weights_and_copies(estimator, data):
    X, y = data()
    X, y = np.r_[X, X[:200]], np.r_[y, y[:200]]
    weights = np.random.default_rng(1).integers(0, 4, len(y)) * 0.7
    model = estimator(30, random_state=0).fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert weights[model.support_].all()


def test_each_pair_of_classes_has_its_own_landmarks():
    X, y = labelled(900, 3)
    model = wm.LandmarkSVC(25, class_weight={0: 3}, decision_function_shape="ovo", random_state=0)
    assert_optimal(model.fit(X, y), X, y, np.where(y == 0, 3.0, 1.0))
    np.testing.assert_allclose(model.decision_function(X), reference.decisions(model, X, X))
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    np.testing.assert_array_equal(model.n_support_, np.bincount(y[model.support_]))


@BOTH
def test_sparse_and_precomputed_input(estimator, data):
    X, y = data()
    X[np.abs(X) < 0.5] = 0
    model = estimator(30, gamma=0.3, random_state=0)
    assert_optimal(model.fit(sp.csr_matrix(X), y), X, y)
    assert sp.issparse(model.support_vectors_)
    K = reference.kernel_matrix(model, X, X)
    given = estimator(30, kernel="precomputed", random_state=0).fit(K, y)
    assert given.score(K, y) == pytest.approx(model.score(X, y), abs=0.02)


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_with_enough_landmarks_the_model_is_exact(n_rows):
    X = labelled(n_rows)[0]
    y = X[:, 0] > 0
    model, exact = wm.LandmarkSVC(300, C=10, tol=1e-6).fit(X, y), SVC(C=10, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(X), atol=1e-3)
    assert model.kkt_violation_ <= model.tol


def test_chosen_landmarks_beat_random_ones():
    X = np.random.default_rng(0).uniform(-4, 4, (6000, 2))
    y = np.sin(3 * X[:, 0]) * (np.abs(X).max(axis=1) < 1.5)
    model = wm.LandmarkSVR(40, gamma=2, C=10, epsilon=0.05, random_state=0).fit(X[:3000], y[:3000])
    peer = make_pipeline(
        Nystroem(gamma=2, n_components=40, random_state=0), SVR(kernel="linear", epsilon=0.05)
    ).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > peer.score(X[3000:], y[3000:]) + 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_seed_fixes_every_bit_whatever_the_threads(n_classes):
    X, y = labelled(4000, n_classes)
    one, three, other = (
        wm.LandmarkSVC(280, n_jobs=n_jobs, random_state=seed).fit(X, y)
        for n_jobs, seed in [(1, 0), (3, 0), (1, 1)]
    )
    for name in "support_", "dual_coef_", "intercept_", "kkt_violation_":
        np.testing.assert_array_equal(getattr(one, name), getattr(three, name))
    assert set(one.support_) != set(other.support_)


@BOTH
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_timestamps_cost_no_accuracy(estimator, data, kernel):
    X, y = data()
    model = estimator(30, kernel=kernel, gamma=0.3, random_state=0)
    shifted = X + np.array([0, 1.7e9, 0, 0])
    score = clone(model).fit(X, y).score(X, y)
    assert model.fit(shifted, y).score(shifted, y) == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_unit_of_the_targets_does_not_matter(factor):
    X, y = measured()
    model = wm.LandmarkSVR(30, C=factor, epsilon=0.1 * factor, random_state=0).fit(X, factor * y)
    plain = wm.LandmarkSVR(30, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X) / factor, plain.predict(X), atol=0.02)


def test_one_wild_target_does_not_loosen_the_fit():
    X, y = measured()
    wild, tame = (
        wm.LandmarkSVR(30, random_state=0).fit(X, np.r_[first, y[1:]]) for first in (1e12, 100)
    )
    np.testing.assert_allclose(wild.predict(X), tame.predict(X), atol=0.02)


def test_targets_within_epsilon_give_a_constant():
    X, y = measured()
    with pytest.warns(KernelWarning, match="lower epsilon"):
        model = wm.LandmarkSVR(30, epsilon=10).fit(X, y)
    assert len(model.support_) == 0
    assert np.abs(model.predict(X) - y).max() <= 10


def test_a_rare_class_is_found_among_many_rows():
    X = labelled(30_000)[0]
    X[:12] += 6
    X[12:40] = X[40:68]  # with the other label, so that no exact fit is sparse
    y = np.arange(len(X)) < 40
    model = wm.LandmarkSVC(20, C=10, random_state=0).fit(X, y)
    assert model.predict(X[:12]).sum() >= 10
    assert model.predict(X[68:]).sum() < 5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_as_good_as_the_exact_models(n_classes):
    (X, y), (X_test, y_test) = labelled(1200, n_classes), labelled(2000, n_classes, seed=1)
    model = wm.LandmarkSVC(60, probability=True, random_state=0).fit(X, y)
    exact = wm.SVC(probability=True, random_state=0).fit(X, y)
    ours, theirs = (log_loss(y_test, m.predict_proba(X_test)) for m in (model, exact))
    assert ours < theirs + 0.02
    plain = wm.LandmarkSVC(60, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.dual_coef_, plain.dual_coef_)


@BOTH
@pytest.mark.parametrize("limit", [{"max_time": 1e-9}, {"max_iter": 6}])
def test_a_stopped_fit_warns_and_can_go_on(estimator, data, limit):
    X, y = data()
    model = estimator(60, warm_start=True, random_state=0, **limit)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model.fit(X, y)
    assert model.fit_status_ == 1
    assert model.kkt_violation_ > model.tol
    assert np.isfinite(model.predict(X)).all()
    kept = set(model.support_)
    assert_optimal(model.set_params(max_time=None, max_iter=-1).fit(X, y), X, y)
    assert kept < set(model.support_)


def test_memory_is_far_below_rows_times_landmarks():
    X, y = labelled(40_000, width=6)
    model = wm.LandmarkSVC(300, random_state=0)
    model.fit(X[:3000], y[:3000])  # compiling takes memory too
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.support_) == 300
    assert peak < 8 * len(X) * 300 / 3


def test_progress_shows_the_gap(capsys):
    wm.LandmarkSVC(30, verbose=True).fit(*labelled())
    captured = capsys.readouterr()
    assert "violation" in captured.err
    assert not captured.out


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_an_interrupted_fit_leaves_the_estimator_as_it_was():
    model = wm.LandmarkSVC(30, random_state=0).fit(*labelled())
    X, y = labelled(100_000, width=20)
    before, handler = model.dual_coef_, signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_landmarks=3000).fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert model.dual_coef_ is before
    assert model.n_features_in_ == 4


@BOTH
@pytest.mark.parametrize(
    ("name", "value"),
    [("n_landmarks", 1), ("n_landmarks", 2.5), ("n_landmarks", 10**6), ("C", np.inf)],
)
def test_bad_parameters_are_named(estimator, data, name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        estimator(**{name: value}).fit(*data(50))


@parametrize_with_checks(
    [wm.LandmarkSVC(), wm.LandmarkSVR(), wm.LandmarkSVC(12), wm.LandmarkSVR(12)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
