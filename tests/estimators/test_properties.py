"""What must hold for every formulation, kernel and storage."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.base import clone

import widemargin as wm
from tests import random_problems, reference
from tests.estimators.family import (
    SAME,
    assert_same,
    each_classifier,
    each_estimator,
    each_size,
    make,
    subset,
    tight,
    values,
)
from tests.estimators.family import problem as centred_problem
from widemargin.solver import Route, heuristics

each_kernel = pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])


def problem(kind, n_rows, **options):
    """Rows away from the origin, so that a linear one-class model is not trivial."""
    X, y = centred_problem(kind, n_rows, 20, **{"n_classes": 3, "density": 0.2, **options})
    X[:, :2] += 2
    return X, y


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_random_problems_pass_the_float64_check(first):
    endings = [
        random_problems.fit_and_check(random_problems.draw(0, number, 400))
        for number in range(first, first + 20)
    ]
    assert endings.count("optimal") >= 15


def test_heavy_rows_leave_a_linear_model_independent_of_its_origin():
    assert (
        random_problems.fit_and_check(random_problems.draw(seed=5, number=1024, largest=700))
        == "optimal"
    )


def test_dual_coefficients_give_the_decisions_where_one_large_column_dwarfs_other_large_ones():
    assert (
        random_problems.fit_and_check(random_problems.draw(seed=31, number=21, largest=700))
        == "optimal"
    )


def test_random_problems_pass_on_the_routes_of_large_ones():
    cases = [random_problems.draw(seed=1, number=number, largest=400) for number in range(40)]
    with heuristics.override(**random_problems.AS_IF_LARGE):
        assert [random_problems.fit_and_check(case) for case in cases].count("optimal") >= 32
    routes = set().union(*(getattr(case.model, "_routes", ()) for case in cases))
    assert routes >= {Route.SUBSAMPLE_START, Route.WORKING_SETS, Route.SHRINKING, Route.NEWTON}


@each_estimator
@pytest.mark.parametrize("fault", ["intercept_", "dual_coef_"])
def test_the_float64_check_sees_a_wrong_model(kind, fault):
    X, y = problem(kind, 100)
    model = tight(kind).fit(X, y)
    assert reference.violation(model, X, y) < 1e-6
    setattr(model, fault, getattr(model, fault) * 0.98 + 0.01 * (fault == "intercept_"))
    try:
        found = reference.violation(model, X, y)
    except AssertionError:  # a bound or a sum is broken
        found = np.inf
    assert found > 1e-3


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("n_rows", [100, 2300])
@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
def test_weighted_fits_are_optimal_in_float64(kind, kernel, n_rows):
    X, y = problem(kind, n_rows, n_classes=2)
    weights = np.random.default_rng(0).uniform(-0.2, 2, n_rows)
    model = make(kind, kernel=kernel, gamma=0.02, coef0=0.2, C=3).fit(X, y, weights)
    assert reference.violation(model, X, y, weights) - 1e-10 <= model.kkt_violation_ <= model.tol
    np.testing.assert_allclose(
        values(model, X[:99]), reference.decisions(model, X, X[:99])[:, 0], rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR])
def test_a_large_C_is_optimal_in_float64(kind):
    X, y = centred_problem(kind, 1200, 3)
    model = kind(C=1000).fit(X, y)
    assert reference.violation(model, X, y) - 1e-8 <= model.kkt_violation_ <= model.tol


@each_estimator
@each_kernel
@pytest.mark.parametrize("n_classes", [2, 4])
def test_attributes_are_scikit_learns(kind, kernel, n_classes):
    X, y = problem(kind, 80, n_classes=n_classes, density=1)
    ours = kind(kernel=kernel, tol=1e-8, coef0=1).fit(X, y)
    theirs = getattr(sklearn.svm, kind.__name__)(kernel=kernel, tol=1e-8, coef0=1).fit(X, y)
    assert set(theirs.get_params()) <= set(ours.get_params())
    names = "support_ support_vectors_ n_support_ dual_coef_ intercept_ coef_ offset_ classes_"
    for name in [*names.split(), "class_weight_", "shape_fit_", "fit_status_", "n_features_in_"]:
        if hasattr(theirs, name):
            np.testing.assert_allclose(
                getattr(ours, name), getattr(theirs, name), 1e-3, 2e-3, err_msg=name, strict=True
            )
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert_same(theirs, ours, X, atol=2e-3)


@each_estimator
@each_kernel
@each_size
class TestOneOptimum:
    @pytest.fixture
    def fitted(self, kind, kernel, n_rows):
        X, y = problem(kind, n_rows)
        return tight(kind, kernel=kernel, gamma=0.1, coef0=1).fit(X, y), X, y

    def test_row_order_changes_nothing(self, fitted):
        model, X, y = fitted
        order = np.random.default_rng(0).permutation(len(X))
        assert_same(model, clone(model).fit(X[order], subset(y, order)), X)

    def test_sparse_equals_dense(self, fitted):
        model, X, y = fitted
        assert_same(model, clone(model).fit(sp.csr_array(X), y), X, sp.csr_array(X))

    def test_one_row_equals_the_batch(self, fitted):
        model, X, _ = fitted
        for method in model.predict, lambda rows: values(model, rows):
            singly = np.concatenate([method(X[row : row + 1]) for row in range(20)])
            np.testing.assert_allclose(singly, method(X)[:20], rtol=0, atol=1e-9)

    def test_warm_equals_cold(self, fitted):
        model, X, y = fitted
        others = {"C": 5} if hasattr(model, "C") else {"nu": 0.7}
        warm = clone(model).set_params(warm_start=True, gamma=0.2, **others).fit(X, y)
        assert_same(
            model, warm.set_params(**{**model.get_params(), "warm_start": True}).fit(X, y), X
        )


@each_classifier
@each_kernel
@each_size
def test_relabelling_changes_nothing(kind, kernel, n_rows):
    X, y = problem(kind, n_rows)
    model, renamed = (tight(kind, kernel=kernel).fit(X, labels) for labels in (y, 2 - y))
    np.testing.assert_allclose(values(renamed, X), -values(model, X)[:, ::-1], atol=SAME)


@each_estimator
@each_size
def test_a_shift_changes_no_distance_kernel(kind, n_rows):
    X, y = problem(kind, n_rows)
    moved = X + np.geomspace(1, 1e8, X.shape[1])
    assert_same(tight(kind, gamma=0.1).fit(X, y), tight(kind, gamma=0.1).fit(moved, y), X, moved)


@each_kernel
@each_size
def test_the_support_vectors_alone_give_the_same_model(kernel, n_rows):
    X, y = problem(wm.SVC, n_rows, n_classes=2)
    model = tight(wm.SVC, kernel=kernel, gamma=0.1, coef0=1).fit(X, y)
    assert len(model.support_) < 0.8 * n_rows
    assert_same(model, clone(model).fit(X[model.support_], y[model.support_]), X)


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid"])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
def test_the_thread_count_changes_no_bit(kind, kernel, store):
    X, y = problem(kind, 2400, n_classes=2 + (kind is wm.NuSVC))
    results = []
    for n_jobs in 1, 3:
        model = make(
            kind,
            kernel=kernel,
            gamma=0.01,
            C=0.1,
            nu=0.6,
            probability=kernel == "rbf",
            n_jobs=n_jobs,
        )
        model.fit(store(X), y)
        probabilities = model.predict_proba(X) if hasattr(model, "predict_proba") else None
        results.append(
            [
                reference.dense(model.dual_coef_),
                model.n_iter_,
                values(model, store(X)),
                probabilities,
            ]
        )
    np.testing.assert_equal(*results)


@each_classifier
def test_predict_agrees_with_float64_at_the_boundary(kind):
    X, y = centred_problem(kind, 1500, 2, n_classes=2)
    model = kind().fit(X, y)
    low, high = (np.c_[np.full(2000, side), np.linspace(-1, 1, 2000)] for side in (-1.0, 1.0))
    for _ in range(30):
        middle = (low + high) / 2
        above = (model.decision_function(middle) > 0)[:, None]
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    assert not model.predict(low).any()
    assert model.predict(high).all()
