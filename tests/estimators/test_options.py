"""Limits, warm starts, progress, the extra attributes, and life inside scikit-learn's tools."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn.svm
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import widemargin as wm
from tests import reference
from tests.estimators.family import (
    TIGHT_TOL,
    assert_same,
    each_classifier,
    each_estimator,
    each_size,
    each_storage,
    make,
    problem,
    subset,
    tight,
    values,
)
from widemargin.runtime import Deadline


@each_estimator
@pytest.mark.parametrize("n_rows", [100, 2500])
@pytest.mark.parametrize("max_iter", [0, 7])
def test_max_iter_stops_warns_and_reports_the_violation(kind, n_rows, max_iter):
    X, y = problem(kind, n_rows, n_classes=3)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}") as caught:
        model = make(kind, max_iter=max_iter).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.all(model.n_iter_ == max_iter)
    assert model.fit_status_ == 1
    assert model.kkt_violation_ > model.tol
    assert np.isfinite(values(model, X)).all()
    if kind is not wm.NuSVC:  # whose margin, the unit of the violation, is not known yet
        assert reference.violation(model, X, y) <= model.kkt_violation_ + 1e-9


@each_estimator
def test_a_limit_that_is_not_reached_changes_nothing(kind):
    X, y = problem(kind, 400)
    free = make(kind).fit(X, y)
    limited = make(kind, max_iter=2 * int(np.max(free.n_iter_)), max_time=1e3).fit(X, y)
    np.testing.assert_array_equal(limited.dual_coef_, free.dual_coef_)


@each_estimator
@pytest.mark.parametrize("n_looks", [0, 3])
def test_max_time_keeps_a_model_that_a_warm_start_finishes(kind, n_looks, monkeypatch):
    X, y = problem(kind, 3000)
    looks = iter(range(n_looks))
    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "expired", lambda _: next(looks, None) is None)
        with pytest.warns(ConvergenceWarning, match="max_time=60.*warm_start=True"):
            model = tight(kind, max_time=60, warm_start=True, probability=True).fit(X, y)
    assert model.fit_status_ == 1
    assert np.isfinite(values(model, X)).all()
    assert_same(tight(kind).fit(X, y), model.fit(X, y), X)


def test_max_time_reads_the_clock():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        wm.SVC(max_time=1e-9).fit(*problem(wm.SVC, n_classes=3))


def test_folds_that_are_cut_short_warn():
    X, y = problem(wm.SVC, 400)
    model = wm.SVC(warm_start=True).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model.set_params(probability=True, max_iter=5).fit(X, y)


@each_estimator
@each_storage
def test_a_warm_start_at_the_optimum_takes_almost_no_steps(kind, store):
    X, y = problem(kind, 700, n_classes=3)
    rows = np.r_[:700, :100]
    X, y = store(X[rows]), subset(y, rows)
    model = make(kind, warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold / 10


@each_estimator
@pytest.mark.parametrize(("n_rows", "width", "n_classes"), [(90, 4, 2), (500, 7, 5)])
def test_a_warm_start_on_other_data_is_still_optimal(kind, n_rows, width, n_classes):
    model = make(kind, warm_start=True).fit(*problem(kind, 200, n_classes=3))
    X, y = problem(kind, n_rows, width, n_classes, seed=1)
    assert reference.violation(model.fit(X, y), X, y) <= model.tol


@each_estimator
@each_size
def test_verbose_writes_only_to_standard_error(kind, n_rows, capsys):
    X, y = problem(kind, n_rows, n_classes=3)
    quiet = make(kind).fit(X, y)
    assert capsys.readouterr() == ("", "")
    loud = make(kind, verbose=True).fit(X, y)
    out, err = capsys.readouterr()
    assert (out, "violation" in err) == ("", True)
    np.testing.assert_array_equal(loud.dual_coef_, quiet.dual_coef_)


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_margin_is_one_over_the_norm(kind, kernel, n_classes):
    X, y = problem(kind, 700, n_classes=n_classes)
    model = make(kind, kernel=kernel).fit(X + 2, y)
    K = reference.kernel_matrix(model, model.support_vectors_, model.support_vectors_)
    columns = reference.coefficient_columns(model)
    expected = np.einsum("ik,ij,jk->k", columns, K, columns) ** -0.5
    np.testing.assert_allclose(model.margin_, expected.squeeze(), rtol=1e-3, strict=True)


@each_classifier
def test_break_ties_follows_the_scores(kind):
    X, y = problem(kind, 200, n_classes=6)
    grid = np.random.default_rng(0).normal(size=(5000, 4))
    model = make(kind).fit(X, y)
    voted = model.predict(grid)
    np.testing.assert_array_equal(voted, reference.labels(model, model.decision_function(grid)))
    model.set_params(decision_function_shape="ovr", break_ties=True)
    np.testing.assert_array_equal(model.predict(grid), model.decision_function(grid).argmax(axis=1))
    assert (model.predict(grid) != voted).any()


@each_estimator
def test_parameters_set_after_fitting_do_not_change_the_model(kind):
    X, y = problem(kind)
    model = make(kind).fit(X, y)
    expected = values(model, X)
    model.set_params(kernel="precomputed", gamma=7)
    np.testing.assert_array_equal(values(pickle.loads(pickle.dumps(model)), X), expected)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR"])
def test_a_grid_search_over_a_pipeline_scores_as_scikit_learns(name):
    X, y = problem(getattr(wm, name))
    grid = {f"{name.lower()}__gamma": [0.03, 0.3]}
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), getattr(library, name)(tol=TIGHT_TOL)), grid, cv=3
        )
        .fit(X * [1, 10, 100, 1000], y)
        .cv_results_["mean_test_score"]
        for library in (wm, sklearn.svm)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = problem(wm.SVC)
    scores = cross_val_score(wm.SVC(kernel="precomputed"), rbf_kernel(X, gamma=0.2), y)
    np.testing.assert_array_equal(scores, cross_val_score(wm.SVC(gamma=0.2), X, y))


@each_estimator
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("prepare", [np.asarray, scale])
def test_usual_fits_are_silent(kind, name, prepare):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for options in {}, {"kernel": "poly"}, {"kernel": "linear"}, {"C": 1e-3}, {"C": 1e3}:
            is_centred_one_class = kind is wm.OneClassSVM and prepare is scale
            if not (is_centred_one_class and options == {"kernel": "linear"}):  # It has w = 0.
                make(kind, **options).fit(prepare(X[::2]), y[::2])
    assert [str(warning.message) for warning in caught] == []
