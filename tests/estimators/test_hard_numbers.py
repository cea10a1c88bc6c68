"""Numbers that break other SVMs: offsets, wild scales, huge C, and degenerate data."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests import reference
from tests.estimators.family import (
    FAMILY,
    SAME,
    TIGHT_TOL,
    assert_same,
    each_classifier,
    each_estimator,
    each_size,
    each_storage,
    make,
    problem,
    targets,
    tight,
    values,
)
from widemargin.estimators import KernelWarning

unsuited_kernel = pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")


@each_estimator
@each_storage
@pytest.mark.parametrize("n_rows", [200, 3000])
@pytest.mark.parametrize(("shift", "dtype"), [(1.7e9, float), (1e6, np.float32), (-1e15, float)])
def test_timestamps_give_the_unshifted_model(kind, store, n_rows, shift, dtype):
    X = np.random.default_rng(0).integers(65, size=(n_rows, 1)).astype(dtype)
    y = np.sin(X[:, 0] / 3) > 0
    shifted = store(X + dtype(shift))
    model = tight(kind, gamma=0.1, nu=0.2).fit(shifted, y)
    assert_same(tight(kind, gamma=0.1, nu=0.2).fit(X, y), model, X, shifted)
    assert kind is not wm.SVC or model.score(shifted, y) > 0.95


@each_estimator
@each_storage
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_timestamps_that_are_zero_in_some_rows(kind, store, share):
    X, y = problem(kind, 400, 40, density=0.05)
    X[:, 0] = np.round(3 * X[:, 0]) + 1.7e9 * (np.random.default_rng(1).uniform(size=400) < share)
    model = make(kind, gamma=0.3).fit(store(X), y)
    assert reference.violation(model, X, y) <= model.tol
    np.testing.assert_allclose(
        values(model, store(X)), reference.decisions(model, X, X)[:, 0], atol=1e-6
    )


def test_no_coefficient_ends_a_hair_from_its_bound():
    """It would count as free, and pull the bias to one end of its range."""
    for seed in range(110):
        X, y = problem(wm.NuSVR, 700, 3, seed=seed)
        sizes = np.abs(tight(wm.NuSVR, kernel="linear").fit(X, y).dual_coef_)
        assert ((sizes == 1) | (np.abs(sizes - 0.5) < 0.5 - 1e-13)).all(), seed


@pytest.mark.parametrize("kind", FAMILY[:4])
@each_storage
@each_size
@pytest.mark.parametrize("shift", [1e5, 1.7e9])
def test_a_shift_moves_only_the_linear_intercept(kind, store, n_rows, shift):
    X, y = problem(kind, n_rows, 3, n_classes=3)
    plain = tight(kind, kernel="linear").fit(X, y)
    shifted = tight(kind, kernel="linear").fit(store(X + shift), y)
    assert_same(plain, shifted, X, store(X + shift))
    np.testing.assert_allclose(reference.dense(shifted.coef_), plain.coef_, atol=SAME)


@each_storage
@each_size
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_infinite_C_gives_the_hard_margin(store, n_rows, kernel):
    X, _ = problem(wm.SVC, n_rows)
    y = np.sign(X[:, 0])
    model = wm.SVC(C=np.inf, kernel=kernel).fit(store(X), y)
    assert (y * model.decision_function(X)).min() == pytest.approx(1, abs=1e-3)
    assert reference.violation(model, X, y) <= model.tol


@each_size
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_infinite_C_names_the_classes_that_overlap(n_rows, kernel):
    X, y = problem(wm.SVC, n_rows, 2)
    X[:10, 1], y[:10] = 50, 2
    with pytest.raises(ValueError, match="classes 0 and 1 overlap"):
        wm.SVC(C=np.inf, kernel=kernel).fit(X, y)


def test_infinite_C_refuses_a_row_with_both_labels():
    X, y = problem(wm.SVC)
    with pytest.raises(ValueError, match="overlap"):
        wm.SVC(C=np.inf).fit(np.r_[X, X[:1]], np.r_[y, 1 - y[0]])


def test_infinite_C_in_regression():
    X, y = problem(wm.SVR)
    assert np.abs(wm.SVR(C=np.inf).fit(X, y).predict(X) - y).max() <= 0.101
    with pytest.raises(ValueError, match="within epsilon of every target"):
        wm.SVR(C=np.inf, kernel="linear").fit(X, y)
    with pytest.raises(ValueError, match="'C' parameter of NuSVR must be a finite"):
        wm.NuSVR(C=np.inf).fit(X, y)


@unsuited_kernel
@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("factor", [1e2, 1e4])
def test_one_outlying_row_does_not_stop_the_solver(kernel, factor):
    X, y = problem(wm.SVC, 400)
    X[0, 0] *= factor
    assert wm.SVC(kernel=kernel, gamma=0.25, coef0=1).fit(X, y).score(X[1:], y[1:]) > 0.88


@unsuited_kernel
@each_classifier
@each_storage
def test_two_rows_that_differ_in_the_last_digits(kind, store):
    X = store(np.array([[1.0, 99999], [2, 99999]]))
    assert kind(kernel="poly", degree=2, gamma="auto").fit(X, [0, 1]).predict(X).tolist() == [0, 1]


@each_estimator
def test_a_high_degree_gives_a_finite_model_and_owns_up_to_its_violation(kind, recwarn):
    X, y = problem(kind, 60, 3)
    model = make(kind, kernel="poly", degree=30, gamma=1, max_iter=100_000).fit(X + 10, y)
    assert np.isfinite(values(model, X + 10)).all()
    warned = any(warning.category is ConvergenceWarning for warning in recwarn)
    assert warned == (model.kkt_violation_ > model.tol)


@each_estimator
def test_overflow_names_degree_and_gamma(kind):
    X, y = problem(kind)
    with pytest.raises(ValueError, match="degree=300 and gamma=1"):
        make(kind, kernel="poly", degree=300, gamma=1).fit(X + 10, y)


@unsuited_kernel
@pytest.mark.parametrize("kind", [wm.SVC, *FAMILY[2:]])
@each_storage
@pytest.mark.parametrize("entry", [0.1, 0.0, 1e9 / 3])
def test_equal_entries_have_no_variance(kind, store, entry):
    X, y = store(np.full((30, 3), entry)), targets(kind, np.arange(30.0))
    model = make(kind).fit(X, y, sample_weight=np.linspace(0.1, 1, 30))
    assert model.gamma_ == 1
    assert np.ptp(values(model, X)) == 0


@each_storage
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("n_rows", [10, 160])
def test_rows_with_both_labels(store, kernel, n_rows):
    X = store(np.tile(problem(wm.SVC, n_rows)[0], (2, 1)))
    y = np.repeat([0, 1], n_rows)
    np.testing.assert_allclose(wm.SVC(kernel=kernel).fit(X, y).decision_function(X), 0, atol=1e-3)
    with pytest.raises(ValueError, match=r"margin .* is zero"):
        wm.NuSVC(kernel=kernel).fit(X, y)


def test_an_infeasible_nu_is_refused_before_any_kernel_work():
    X, _ = problem(wm.NuSVC, 150)
    y = np.repeat(["big", "medium", "small"], [95, 50, 5])
    with pytest.raises(ValueError, match=r"'big' and 'small' allow nu up to 0\.1,"):
        wm.NuSVC(kernel=lambda *_: pytest.fail("the kernel was called")).fit(X, y)
    assert reference.violation(wm.NuSVC(nu=0.1).fit(X, y), X, y) <= 1e-3


@each_estimator
@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1e20, 1e100])
def test_gamma_scale_makes_the_units_irrelevant(kind, scale):
    X, y = problem(kind, 400)
    assert_same(tight(kind).fit(X, y), tight(kind).fit(X * scale, y), X, sp.csr_array(X * scale))


@pytest.mark.parametrize("kind", [wm.SVR, wm.NuSVR])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_units_and_offset_of_the_targets_are_irrelevant(kind, scale):
    X, y = problem(kind, 400)
    scaled = make(kind, C=scale, epsilon=0.1 * scale, tol=TIGHT_TOL * scale)
    scaled.fit(X, (y + 1e6) * scale)
    np.testing.assert_allclose(
        scaled.predict(X) / scale - 1e6, tight(kind).fit(X, y).predict(X), atol=SAME
    )


@pytest.mark.parametrize(("gamma", "C"), [(1e-8, 1.49), (1e-9, 0.7), (0.5, 1e-42), (0.5, 1e-50)])
def test_float32_changes_no_label_of_a_nearly_constant_function(gamma, C):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 2)), np.arange(1000) < 400
    X[y, 0] += 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", KernelWarning)
        model = wm.SVC(gamma=gamma, C=C, class_weight="balanced").fit(X, y)
    new = random.normal(size=(1000, 2))
    np.testing.assert_array_equal(model.predict(new), model.decision_function(new) >= 0)
