"""The cross-validation functions give what scikit-learn's give, which fit every fold for real."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection, svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UndefinedMetricWarning
from sklearn.feature_selection import SelectKBest
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import widemargin as wm
from widemargin.model_selection import cross_validation, fold_models, plans

TIGHT = {"tol": 1e-7}
NARROW, WIDE = (48, 4), (30, 60)


def data(shape, n_classes):
    """The rows' sizes vary, so each training fold has its own scaler, gamma and class weights."""
    random = np.random.default_rng(n_classes)
    X = random.normal(size=shape) * random.uniform(0.5, 2, (shape[0], 1)) + 1
    y = X[:, 0] + 0.5 * random.normal(size=shape[0])
    if n_classes:
        cuts = np.quantile(y, np.linspace(0.15, 1, n_classes + 1)[1:-1])
        y = np.array(list("cabd"))[np.digitize(y, cuts)]
    return X, y


@pytest.fixture
def shared(monkeypatch):
    """Make a failure of the shared route an error, where it would fall back on scikit-learn."""
    monkeypatch.setattr(cross_validation, "FAILURES", ())


def assert_same_outputs(estimator, X, y, **options):
    methods = ["predict"] + ["decision_function"] * hasattr(estimator, "decision_function")
    for method in methods:
        ours, theirs = (
            library.cross_val_predict(estimator, X, y, method=method, **options)
            for library in (wm, model_selection)
        )
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind == "f":
            assert_allclose(ours, theirs, atol=1e-4)
        else:
            assert_array_equal(ours, theirs)


def assert_same_test(estimator, X, y, **options):
    ours, theirs = (
        library.permutation_test_score(estimator, X, y, n_permutations=9, **options)
        for library in (wm, model_selection)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, atol=1e-4)


def model(n_classes, **parameters):
    if n_classes:
        return wm.SVC(class_weight="balanced", **TIGHT, **parameters)
    return wm.SVR(**TIGHT, **parameters)


# On permuted targets, the real fits of the reference may warn that their model is useless.
@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@pytest.mark.parametrize("scaler", [None, StandardScaler(), MinMaxScaler()], ids=repr)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("shape", [NARROW, WIDE])
def test_folds_and_permutations(shared, monkeypatch, shape, n_classes, kernel, scaler):
    monkeypatch.setattr(cross_validation, "MIN_TASKS", 2)
    X, y = data(shape, n_classes)
    estimator = model(n_classes, kernel=kernel)
    estimator = estimator if scaler is None else make_pipeline(scaler, estimator)
    assert_same_outputs(estimator, X, y, cv=3)
    assert_same_test(estimator, X, y, cv=3, random_state=4)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_rows_too_many_for_one_batch(shared, monkeypatch, n_classes, gamma):
    monkeypatch.setattr(plans, "MAX_SMALL_VARIABLES", 0)
    assert_same_test(model(n_classes, gamma=gamma), *data(NARROW, n_classes), cv=3)


def test_the_results_are_those_of_scikit_learn_s_own_svm(shared):
    X, y = data((90, 5), 3)
    options = {"class_weight": "balanced", "kernel": "poly", "coef0": 1, **TIGHT}
    ours = wm.cross_val_predict(wm.SVC(**options), X, y, method="decision_function")
    theirs = model_selection.cross_val_predict(svm.SVC(**options), X, y, method="decision_function")
    assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("shape", [NARROW, WIDE])
@pytest.mark.parametrize(
    "scaler", [StandardScaler(with_mean=False), StandardScaler(with_std=False)]
)
def test_a_scaler_s_options_and_a_feature_that_only_a_held_out_row_has(shared, shape, scaler):
    X, y = data(shape, 2)
    X[1:, 1] = 0.1
    assert_same_outputs(make_pipeline(scaler, model(2, kernel="poly")), X, y, cv=3)


@pytest.mark.parametrize("gamma", ["scale", 0.2])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_nu(shared, n_classes, gamma):
    estimator = (wm.NuSVC if n_classes else wm.NuSVR)(nu=0.4, gamma=gamma, **TIGHT)
    assert_same_outputs(estimator, *data(NARROW, n_classes), cv=3)
    assert_same_test(estimator, *data(NARROW, n_classes), cv=3)


@pytest.mark.parametrize("shape", [NARROW, WIDE])
@pytest.mark.parametrize("sizes", [(1e3, 1e5), (1, 1e9)])
def test_a_linear_kernel_on_large_columns(shape, sizes):
    X, y = data(shape, 2)
    X[:, : shape[1] // 2] *= sizes[0]
    X[:, -1] *= sizes[1]
    options = {"cv": 3, "method": "decision_function"}
    expected = model_selection.cross_val_predict(wm.SVC(kernel="linear"), X, y, **options)
    assert_allclose(
        wm.cross_val_predict(wm.SVC(kernel="linear"), X, y, **options), expected, atol=0.02
    )


@pytest.mark.parametrize("C", [1e-3, 10])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_leave_one_out(shared, monkeypatch, n_classes, C):
    monkeypatch.setattr(cross_validation, "MIN_TASKS", 1)
    estimator = (wm.SVC if n_classes else wm.SVR)(kernel="linear", C=C, **TIGHT)
    assert_same_outputs(estimator, *data(NARROW, n_classes), cv=LeaveOneOut())


def test_leaving_out_a_row_that_is_no_support_vector_costs_no_fit(shared, monkeypatch):
    X, y = data((100, 3), 2)
    folds, solve = [], fold_models.solve_batch

    def counted(engine, batch, settings):
        folds.append(len(batch.fold_weights))
        return solve(engine, batch, settings)

    monkeypatch.setattr(fold_models, "solve_batch", counted)
    monkeypatch.setattr(cross_validation, "MIN_TASKS", 1)
    wm.cross_val_score(estimator := wm.SVC(kernel="linear"), X, y, cv=LeaveOneOut())
    assert sum(folds) == 1 + len(estimator.fit(X, y).support_) < 50


@pytest.mark.parametrize("shape", [NARROW, WIDE])
def test_permutations_within_groups(shared, shape):
    X, y = data(shape, 2)
    options = {"groups": np.array(list("xzy"))[np.arange(len(y)) % 3], "cv": LeaveOneGroupOut()}
    assert_same_test(make_pipeline(StandardScaler(), model(2)), X, y, **options)


def test_a_step_that_sees_the_labels_is_fitted_for_each_permutation(shared, monkeypatch):
    monkeypatch.setattr(cross_validation, "MIN_TASKS", 1)
    assert_same_test(make_pipeline(SelectKBest(k=5), model(2)), *data(WIDE, 2), cv=KFold(3))


@pytest.mark.parametrize("kind", ["sparse", "list", "float32", "precomputed", "function", "object"])
def test_other_inputs_and_kernels(shared, kind):
    X, y = data(NARROW, 3)
    X, kernel = {
        "sparse": (sp.coo_matrix(X), "rbf"),
        "list": (X.tolist(), "rbf"),
        "float32": (X.astype(np.float32), "rbf"),
        "precomputed": (rbf_kernel(X), "precomputed"),
        "function": (X, laplacian_kernel),
        "object": (X, wm.kernels.Matern() + wm.kernels.Linear()),
    }[kind]
    assert_same_outputs(model(3, kernel=kernel), X, y, cv=3)
    assert_same_test(model(3, kernel=kernel), X, y, cv=3)


def test_a_frame_goes_to_the_pipeline_with_its_columns(shared):
    X, y = data(NARROW, 2)
    frame = pd.DataFrame(X, index=np.arange(48)[::-1]).add_prefix("x").assign(kind=["u", "v"] * 24)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    estimator = make_pipeline(encoder, StandardScaler(), model(2))
    assert_same_outputs(estimator, frame, pd.Series(y, index=frame.index))
    assert_same_outputs(estimator[1:], frame.drop(columns="kind"), y)


@pytest.mark.parametrize(
    ("n_classes", "scoring"),
    [
        (2, "roc_auc"),
        (2, "neg_log_loss"),
        (3, "balanced_accuracy"),
        (3, "f1_macro"),
        (2, lambda pipeline, X, y: len(pipeline.named_steps["svc"].support_) + X[0, 0]),
        (0, "neg_root_mean_squared_error"),
    ],
)
def test_scorers(shared, n_classes, scoring):
    X, y = data(NARROW, n_classes)
    options = {"probability": True, "random_state": 0} if n_classes else {}
    estimator = make_pipeline(StandardScaler(), model(n_classes, **options))
    options = {"scoring": scoring, "cv": ShuffleSplit(3, test_size=0.3, random_state=0)}
    expected = model_selection.cross_val_score(estimator, X, y, **options)
    assert_allclose(wm.cross_val_score(estimator, X, y, **options), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [NARROW, WIDE])
def test_weights_enter_the_fits_and_not_the_scores(shared, shape):
    X, y = data(shape, 2)
    params = {"sample_weight": np.random.default_rng(0).uniform(0.2, 3, len(y))}
    assert_same_outputs(model(2), X, y, params=params)
    assert_same_test(model(2), X, y, params=params, cv=3)


SEARCHES = [
    GridSearchCV(model(2), {"C": [10, 0.1, 1], "gamma": ["scale", 0.01]}, cv=2),
    GridSearchCV(
        model(2), [{"C": [1e-3]}, {}], cv=StratifiedKFold(3, shuffle=True, random_state=0)
    ),
    GridSearchCV(model(2), [{"kernel": ["linear"]}, {"C": [3]}], cv=2, scoring="roc_auc"),
    GridSearchCV(
        make_pipeline(SelectKBest(), model(2)), {"selectkbest__k": [3, 1], "svc__C": [1, 9]}, cv=2
    ),
    GridSearchCV(make_pipeline(StandardScaler(), model(2)), {"svc__C": [0.3, 30]}, cv=2),
    make_pipeline(StandardScaler(), GridSearchCV(model(2), {"C": [0.3, 30]}, cv=2)),
]


@pytest.mark.parametrize("search", SEARCHES)
def test_nested_validation(shared, search):
    X, y = data(NARROW, 2)
    assert_same_outputs(search, X, y, cv=3)
    expected = model_selection.cross_val_score(search, X, y, cv=3)
    assert_allclose(wm.cross_val_score(search, X, y, cv=3), expected)


def test_a_permutation_test_repeats_the_search(shared):
    assert_same_test(SEARCHES[4], *data(WIDE, 2), cv=KFold(2))


def test_threads_change_nothing(shared):
    X, y = data(NARROW, 0)
    one, three = (wm.permutation_test_score(wm.SVR(), X, y, n_jobs=n)[1] for n in (1, 3))
    assert_array_equal(one, three)


def test_progress(shared, capsys):
    wm.cross_val_score(wm.SVC(), *data(NARROW, 2), verbose=1)
    assert "Cross-validating" in capsys.readouterr().err


def test_an_interruption_is_not_taken_for_a_failed_fit():
    calls = []

    def interrupt(*_):
        calls.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wm.cross_val_score(wm.SVC(), *data(NARROW, 2), scoring=interrupt, n_jobs=1)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "estimator", [svm.SVC(), wm.SVC(break_ties=True), wm.SVCCV([1, 10], [0.1], cv=2)], ids=repr
)
def test_other_estimators_go_to_scikit_learn(estimator):
    X, y = data(NARROW, 3)
    assert_same_outputs(estimator, X, y, cv=2)
    expected = model_selection.cross_val_score(estimator, X, y, cv=KFold(2))
    assert_array_equal(wm.cross_val_score(estimator, X, y, cv=KFold(2).split(X)), expected)


def test_a_late_failure_does_not_use_up_the_random_numbers():
    def scoring(estimator, X, y):
        if not isinstance(estimator, wm.SVC):
            raise TypeError
        return estimator.score(X, y)

    def run(library):
        random = np.random.RandomState(0)
        options = {"cv": KFold(3, shuffle=True, random_state=random), "random_state": random}
        return library.permutation_test_score(
            wm.SVC(), *data(NARROW, 2), scoring=scoring, n_permutations=3, **options
        )[1]

    assert_array_equal(run(wm), run(model_selection))


def test_probabilities_and_routed_metadata_go_to_scikit_learn():
    X, y = data(NARROW, 2)
    estimator = wm.SVC(probability=True, random_state=0)
    expected = model_selection.cross_val_predict(estimator, X, y, method="predict_proba")
    assert_array_equal(wm.cross_val_predict(estimator, X, y, method="predict_proba"), expected)
    with config_context(enable_metadata_routing=True):
        estimator = (
            wm.SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        )
        params = {"sample_weight": np.arange(1.0, 49)}
        expected = model_selection.cross_val_score(estimator, X, y, params=params)
        assert_array_equal(wm.cross_val_score(estimator, X, y, params=params), expected)


def test_folds_that_fail_or_warn_do_so_as_in_scikit_learn():
    X, y = data(NARROW, 2)
    with pytest.warns(FitFailedWarning):
        scores = wm.cross_val_score(wm.SVC(), X, np.arange(48) < 9, cv=KFold(3), error_score=-1)
    assert scores[0] == -1 < scores[1]
    with pytest.warns(ConvergenceWarning):
        wm.cross_val_score(wm.SVC(max_iter=2), X, y)
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(wm.cross_val_score(wm.SVR(), X[:9], X[:9, 0], cv=LeaveOneOut())).all()


@pytest.mark.parametrize(
    ("function", "estimator", "options"),
    [
        ("cross_val_score", wm.SVC(C=-1), {"error_score": "raise"}),
        ("cross_val_score", wm.NuSVC(nu=0.99), {"error_score": "raise"}),
        ("cross_val_score", wm.SVC(), {"scoring": "acuracy"}),
        ("cross_val_score", wm.SVC(), {"error_score": "rise"}),
        ("cross_val_score", wm.SVC(), {"cv": 100}),
        ("cross_val_score", wm.SVC(), {"n_jobs": 0}),
        ("cross_val_score", wm.SVC(), {"cv": "five"}),
        ("cross_val_score", wm.SVC(), {"cv": LeaveOneGroupOut()}),
        ("cross_val_predict", wm.SVC(), {"cv": ShuffleSplit()}),
        ("permutation_test_score", wm.SVC(), {"groups": [1, 2]}),
        ("permutation_test_score", wm.SVC(), {"n_permutations": 0}),
        ("permutation_test_score", wm.SVC(), {"random_state": "seed"}),
        ("permutation_test_score", wm.SVC(), {"params": {"weight": 1}}),
    ],
)
def test_bad_input_gets_scikit_learn_s_errors(function, estimator, options):
    errors = []
    for library in wm, model_selection:
        with pytest.raises((ValueError, TypeError)) as caught:
            getattr(library, function)(clone(estimator), *data(NARROW, 2), **options)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(0)], ids=type)
@pytest.mark.parametrize("n_splits", [2, 5, None])
def test_direct_splits_are_scikit_learn_s(n_splits, seed):
    cv = LeaveOneOut()
    if n_splits:
        cv = StratifiedKFold(n_splits, shuffle=seed is not None, random_state=seed)
    X, y = data((61, 2), 4)
    dataset = cross_validation.make_dataset(plans.make_plan(wm.SVC()), X, y, {})
    ours, theirs, random = deepcopy(cv), deepcopy(cv), np.random.default_rng(0)
    for n_rows in range(54, 62):
        rows = random.permutation(61)[:n_rows]
        found = plans.direct_splits(ours, dataset, rows)
        for split, expected in zip(found, theirs.split(X[rows], y[rows]), strict=True):
            assert_array_equal(split[0], rows[expected[0]])
            assert_array_equal(split[1], rows[expected[1]])


def test_a_class_with_fewer_rows_than_folds_gets_scikit_learn_s_warning(shared):
    with pytest.warns(UserWarning, match="least populated class"):
        wm.cross_val_score(wm.SVC(), data(NARROW, 2)[0], np.arange(48) < 4)


def test_a_splitter_with_its_own_generator_shuffles_anew_for_each_permutation(shared):
    def run(library):
        cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
        return library.permutation_test_score(model(2), *data(NARROW, 2), cv=cv, n_permutations=4)

    assert_array_equal(run(wm)[1], run(model_selection)[1])


@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@pytest.mark.parametrize("gamma", ["scale", 0.01])
def test_a_scaler_on_wide_rows_with_more_folds_than_rows(shared, monkeypatch, gamma):
    monkeypatch.setattr(cross_validation, "MIN_TASKS", 1)
    estimator = make_pipeline(StandardScaler(), model(0, gamma=gamma))
    options = {"cv": ShuffleSplit(20, test_size=4, random_state=0)}
    expected = model_selection.cross_val_score(estimator, *data((12, 40), 0), **options)
    assert_allclose(wm.cross_val_score(estimator, *data((12, 40), 0), **options), expected, 1e-4)
