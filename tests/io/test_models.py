import datetime
import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing, svm
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.io.problems import LANDMARKS, NAMES, assert_same_answers, problem
from tests.kernels import catalogue
from tests.reference import dense
from widemargin.io.model_file.objects import CLASSES, SCALERS


@pytest.fixture
def reload(tmp_path):
    def reload(model):
        wm.save(model, tmp_path / "model.wm")
        return wm.load(tmp_path / "model.wm")

    return reload


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", NAMES + LANDMARKS)
def test_every_attribute_and_answer_survives(name, storage, reload):
    X, y, new = problem(name)
    options = {"probability": True, "class_weight": {0: 1.1}} if "SVC" in name else {}
    options |= {"n_landmarks": 8} if name in LANDMARKS else {}
    model = getattr(wm, name)(**options).fit(storage(X), y)
    loaded = reload(model)
    assert type(loaded) is type(model)
    # The routes that the solver took are a private record for its tests and benchmarks.
    assert vars(loaded).keys() == vars(model).keys() - {"_routes"}
    for key in vars(loaded).keys() - {"expansion_"}:
        before, after = getattr(model, key), getattr(loaded, key)
        assert sp.issparse(after) == sp.issparse(before)
        np.testing.assert_equal(*(dense(v) if sp.issparse(v) else v for v in (after, before)))
    assert_same_answers(model, loaded, new)


@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@pytest.mark.parametrize("name", sorted(catalogue.CATALOGUE.keys() - {"own"}))
def test_every_kernel_survives(name, reload):
    kernel = catalogue.CATALOGUE[name][0]
    X, new = (catalogue.rows(kernel, 30, seed=seed) for seed in range(2))
    model = wm.SVC(kernel=kernel).fit(X, np.arange(30) % 3)
    loaded = reload(model)
    assert loaded.kernel == loaded.kernel_ == kernel
    assert_same_answers(model, loaded, new)


def test_a_precomputed_kernel(reload):
    X, y, new = problem()
    model = wm.SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_same_answers(model, reload(model), new @ X.T)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", "$array", "c" * 300]),
        np.array(["a", "b", "c"], object),
        np.array([-1, 0, 2**62]),
        np.array([1, 2, 3], np.float32),
        np.array([True, False, False]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, reload):
    X, y, new = problem()
    model = wm.SVC(class_weight={labels[0]: 2}).fit(X, labels[y])
    loaded = reload(model)
    assert loaded.class_weight == model.class_weight
    assert_same_answers(model, loaded, new)


def test_column_names_are_still_checked(reload):
    X, y, _ = problem()
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.raises(ValueError, match="feature names"):
        reload(wm.SVC().fit(frame, y)).predict(frame[list("edcba")])


@pytest.mark.filterwarnings("ignore:All targets lie within epsilon")
def test_unusual_models(reload):
    X, y, new = problem()
    hard = wm.SVC(C=np.inf, gamma=2).fit(X[:20], y[:20])
    assert np.inf == reload(hard).C
    no_class_0 = wm.SVC(probability=True).fit(X, y, sample_weight=y > 0)
    constant = wm.SVR(epsilon=9).fit(X, y)
    changed = wm.SVC().fit(X, y).set_params(kernel="linear", gamma=7)
    for model in (hard, no_class_0, constant, changed):
        assert_same_answers(model, reload(model), new)


@pytest.mark.parametrize("scaler", SCALERS)
def test_a_pipeline_with_a_scaler(scaler, reload):
    X, y, new = problem()
    model = make_pipeline(getattr(preprocessing, scaler)(), "passthrough", wm.SVC()).fit(X, y)
    assert_same_answers(model, reload(model), new)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "step",
    [
        wm.features.PolynomialMap(2, coef0=1),
        wm.features.TaylorMap(0.1),
        wm.features.LandmarkMap(n_landmarks=20, random_state=0),
        wm.features.LandmarkMap(n_landmarks=20, whiten=True, random_state=0),
    ],
    ids=repr,
)
def test_a_pipeline_with_a_feature_map(step, storage, reload):
    X, y, new = problem()
    model = make_pipeline(clone(step), wm.SVC(kernel="linear")).fit(storage(X), y)
    assert_same_answers(model, reload(model), new)
    assert_same_answers(model[0], reload(model[0]), new)


@pytest.mark.parametrize("preprocess", [None, preprocessing.StandardScaler()])
@pytest.mark.parametrize("name", ["SVCCV", "SVRCV"])
def test_a_search(name, preprocess, reload):
    X, y, new = problem(name)
    search = getattr(wm, name)(np.array([1, 9]), range(1, 3), cv=2, preprocess=preprocess).fit(X, y)
    loaded = reload(search)
    assert vars(loaded).keys() == vars(search).keys()
    np.testing.assert_equal(loaded.cv_results_, search.cv_results_)
    assert np.ma.isMaskedArray(loaded.cv_results_["param_C"])
    assert loaded.score(X, y) == search.score(X, y)
    assert_same_answers(search, loaded, new)
    assert_same_answers(search, wm.io.to_sklearn(loaded), new, atol=1e-9)
    assert clone(loaded).fit(X, y).best_params_ == search.best_params_


def test_a_search_with_objects_of_its_own(reload, tmp_path):
    X, y, new = problem()
    search = wm.SVCCV([1], [0.2], cv=KFold(2), scoring=lambda model, X, y: model.score(X, y))
    loaded = reload(search.fit(X, y))
    assert_same_answers(search, loaded, new)
    with pytest.raises(ValueError, match="function that was not saved"):
        loaded.score(X, y)
    with pytest.raises(ValueError, match="KFold that was not saved"):
        loaded.set_params(scoring=None).fit(X, y)
    assert reload(search.set_params(refit=False).fit(X, y)).best_params_ == search.best_params_
    search.set_params(refit=True, preprocess=PCA(2)).fit(X, y)
    with pytest.raises(TypeError, match="PCA"):
        reload(search)
    with pytest.raises(TypeError, match="prepares its features"):
        wm.io.write_libsvm_model(search, tmp_path / "model")


@pytest.mark.parametrize(
    "options",
    [{}, {"transformer": preprocessing.StandardScaler()}, {"func": np.log, "inverse_func": np.exp}],
)
def test_a_transformed_target(options, reload):
    X, y, new = problem("SVR")
    model = TransformedTargetRegressor(wm.SVR(), **options).fit(X, np.exp(y))
    assert_same_answers(model, reload(model), new)


def test_a_pipeline_that_takes_a_table(reload):
    X, y, _ = problem()
    table = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    model = make_pipeline(wm.TableTransformer(), wm.SVC()).fit(table, y)
    assert_same_answers(model, reload(model), table)


@pytest.mark.parametrize("kind", [wm.RFE, wm.RFECV])
def test_a_feature_elimination(kind, reload):
    X, y, _ = problem()
    model = kind(wm.SVC(kernel="linear")).fit(X, y)
    again = reload(model)
    np.testing.assert_array_equal(again.ranking_, model.ranking_)
    np.testing.assert_array_equal(again.decision_function(X), model.decision_function(X))


def test_every_public_estimator_is_known():
    ours = {name for name in wm.__all__ if name[0].isupper()} - {"LinearSVC", "LinearSVR"}
    assert ours <= CLASSES.keys()


def test_a_prepared_model(reload):
    X, y, _ = problem()
    table = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    model = wm.train(
        table,
        np.array(["low", "mid", "high"])[y],
        C=1,
        gamma=0.5,
        scale="standard",
        probability=True,
    )
    loaded = reload(model)
    assert loaded.summary == model.summary
    assert_same_answers(model, loaded, table)


def test_a_loaded_model_fits_again(reload):
    X, y, new = problem()
    model = wm.SVC(warm_start=True).fit(X, y)
    warm = reload(model).set_params(C=2).fit(X, y)
    assert_same_answers(clone(warm).fit(X, y), warm, new, atol=1e-6)


def test_an_object_that_only_fitting_needs_is_missed_by_the_next_fit(reload):
    X, y, new = problem()
    model = wm.SVC(probability=True, random_state=np.random.RandomState(0)).fit(X, y)
    loaded = reload(model)
    assert_same_answers(model, loaded, new)
    with pytest.raises(ValueError, match="RandomState that was not saved"):
        reload(loaded).fit(X, y)


class RBF(wm.kernels.RBF):
    """A user's kernel, which shares a name with one of ours."""


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wm.SVC(kernel=lambda X, Y: X @ Y.T), "'<lambda>'.* holds no code"),
        (wm.SVC(kernel=wm.kernels.Linear() + RBF()), "test_models.RBF.* holds no code"),
        (make_pipeline(PCA(2), wm.SVC()), "PCA.* Pickle"),
        (svm.SVC(), "from_sklearn"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(model, message, tmp_path):
    X, y, _ = problem()
    (tmp_path / "model.wm").write_text("old")
    with pytest.raises(TypeError, match=message):
        wm.save(model.fit(X, y), tmp_path / "model.wm")
    assert (tmp_path / "model.wm").read_text() == "old"
    assert os.listdir(tmp_path) == ["model.wm"]


def test_only_a_fitted_model_is_saved(tmp_path):
    with pytest.raises(NotFittedError):
        wm.save(wm.SVC(), tmp_path / "model.wm")
    with pytest.raises(ValueError, match="a str is not a model"):
        wm.save("model.wm", wm.SVC())
    with pytest.raises(TypeError, match=r"datetime\.date"):
        wm.save(datetime.date.min, tmp_path / "model.wm")


def test_the_same_model_gives_the_same_bytes(tmp_path, reload):
    X, y, _ = problem()
    wm.save(reload(wm.SVC().fit(X, y)), tmp_path / "again.wm")
    wm.save(wm.load(tmp_path / "again.wm"), tmp_path / "third.wm")
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1
