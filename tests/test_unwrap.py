"""However a model is nested, its unwrapped form predicts, explains, draws and exports alike."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin.unwrap import unwrap, unwrap_any

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(90, 3)) * [1, 20, 1], columns=["dose", "age", "noise"])
TABLE = X.assign(ward=RANDOM.choice(["north", "south"], len(X)))
PRICES = (900 + 80 * X["dose"] + X["age"]).to_numpy()
LABELS = np.array(["low", "middle", "high"])[np.digitize(PRICES, [860, 940])]
FIXED = {"C": 4, "gamma": 0.2, "scale": "standard"}


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def with_target(regressor, transformer):
    return TransformedTargetRegressor(regressor, transformer=transformer)


def searched(estimator, parameter="C"):
    return GridSearchCV(estimator, {parameter: [4]}, cv=2)


CASES = {
    "search of a table model": lambda: (searched(wm.AutoSVC(**FIXED)), TABLE, LABELS),
    "pipeline of a table model": lambda: (make_pipeline(wm.AutoSVC(**FIXED)), TABLE, LABELS),
    "table model with costs": lambda: (
        wm.AutoSVC(class_weight={True: 9}, probability=True, **FIXED),
        TABLE,
        PRICES > 900,
    ),
    "frozen table model": lambda: (
        FrozenEstimator(wm.AutoSVR(**FIXED).fit(TABLE, PRICES)),
        TABLE,
        PRICES,
    ),
    "target around a table model": lambda: (
        with_target(wm.AutoSVR(**FIXED), MinMaxScaler()),
        TABLE,
        PRICES,
    ),
    "table transformer": lambda: (make_pipeline(wm.TableTransformer(), wm.SVC()), TABLE, LABELS),
    "nested pipelines": lambda: (
        Pipeline([("a", scaled(MinMaxScaler())), ("b", "passthrough"), ("c", scaled(wm.SVC()))]),
        X,
        LABELS,
    ),
    "nested targets": lambda: (
        with_target(scaled(with_target(searched(wm.SVR()), StandardScaler())), MinMaxScaler()),
        X,
        PRICES,
    ),
    "one class": lambda: (scaled(wm.OneClassSVM()), X, None),
}


@cache
def fitted(case):
    model, rows, y = CASES[case]()
    return model.fit(rows, y), rows, y


def assert_same(found, expected):
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, rtol=1e-9)
    else:
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("case", CASES)
def test_the_unwrapped_form_predicts_as_the_model_does(case):
    model, rows, y = fitted(case)
    found, expected = unwrap(model), model.predict(rows)
    assert len(set(expected)) > 1
    assert_same(found.predict(rows), expected)
    assert_same(found.with_transformers().predict(found.transform(rows)), expected)
    if y is not None:
        assert_same(found.support_targets, y[found.support])


@pytest.mark.parametrize("case", CASES)
def test_it_is_explained_and_drawn_from_rows_or_from_features(case):
    model, rows, y = fitted(case)
    found = unwrap(model)
    features = found.transform(rows)
    by_column = wm.explain.shapley(model, rows[:5], rows[:9])
    assert sorted(by_column.feature_names) == sorted(rows.columns)
    by_feature = wm.explain.shapley(found.with_transformers(), features[:5], features[:9])
    for shapley in (by_column, by_feature):
        assert_allclose(shapley.values.sum(axis=1) + shapley.base_values, by_column.decision)
    assert_allclose(wm.explain.influence(model, rows[:5]).decision, by_column.decision)
    if found.is_regression:
        assert_allclose(by_column.decision, model.predict(rows[:5]))
    drawings = [
        wm.plot.boundary(one, rows, y, resolution=5, ax=Figure().subplots())
        for one in (model, found)
    ]
    assert_allclose(*(drawing.artists["regions"].get_array() for drawing in drawings))


@pytest.mark.parametrize("case", CASES)
def test_it_is_exported_to_onnx(case):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, rows, _ = fitted(case)
    session = onnxruntime.InferenceSession(wm.io.to_onnx(model).SerializeToString())
    names = [each.name for each in session.get_inputs()]
    feeds = {name: (rows if name == "X" else rows[[name]]).to_numpy() for name in names}
    assert_same(session.run(None, feeds)[0], model.predict(rows))


def test_a_step_before_a_table_model_is_traced_to_the_users_columns():
    renaming = FunctionTransformer(lambda table: table.rename(columns=str.upper))
    model = make_pipeline(renaming, wm.AutoSVR(**FIXED)).fit(TABLE, PRICES)
    assert wm.explain.importance(model, TABLE).to_frame().index[0] == "dose"


def test_a_curved_transformation_of_the_target_stays_outside_the_expansion():
    inner = with_target(wm.SVR(), StandardScaler())
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp).fit(X, PRICES)
    found = unwrap(model)
    assert_allclose(found.predict(X), model.predict(X))
    assert_allclose(found.expansion(X.to_numpy())[:, 0], np.log(model.predict(X)))


def test_a_large_offset_of_the_target_is_still_linear():
    model = with_target(wm.SVR(), StandardScaler()).fit(X, 1e14 + PRICES)
    assert unwrap(model).target_transformers == ()


def test_an_ensemble_is_a_weighted_list():
    model = CalibratedClassifierCV(scaled(OneVsRestClassifier(wm.SVC())), cv=2).fit(X, LABELS)
    found = unwrap_any(model)
    sums = dict.fromkeys(model.classes_, 0)
    for member, weight in zip(found.members, found.weights, strict=True):
        sums[member.classes[1]] += weight * member.expansion(member.transform(X))[:, 0]
    folds = [one.estimator.decision_function(X) for one in model.calibrated_classifiers_]
    assert_allclose(np.column_stack(list(sums.values())), np.mean(folds, axis=0))


def test_what_cannot_be_unwrapped_is_named():
    with pytest.raises(TypeError, match="Ridge"):
        unwrap(scaled(Ridge()).fit(X, PRICES))
    with pytest.raises(NotFittedError):
        unwrap(scaled(wm.AutoSVC()))
    with pytest.raises(TypeError, match="is an ensemble"):
        unwrap(OneVsRestClassifier(scaled(wm.SVC())).fit(X, LABELS))
    with pytest.raises(TypeError, match="one of its estimators_"):
        unwrap_any(MultiOutputRegressor(scaled(wm.SVR())).fit(X, np.c_[PRICES, -PRICES]))
