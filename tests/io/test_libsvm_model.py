import ctypes
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from libsvm import svm, svmutil
from sklearn.datasets import dump_svmlight_file
from threadpoolctl import threadpool_limits

import widemargin as wm
from tests.io.problems import LANDMARKS, NAMES, assert_same_answers, problem
from widemargin.io.libsvm.ranges import unwrap_libsvm_model

TYPES = {"SVC": 0, "NuSVC": 1, "OneClassSVM": 2, "SVR": 3, "NuSVR": 4}
KERNELS = {"linear": 0, "poly": 1, "rbf": 2, "sigmoid": 3}
COUPLING = 5e-3  # where LIBSVM stops iterating for the probabilities


def rows(X, first=1):
    return [{j + first: v for j, v in enumerate(row) if v} for row in X.tolist()]


@pytest.fixture(autouse=True, scope="module")
def serial_libsvm():
    with threadpool_limits(1, "openmp"):  # or its sums would round differently each time
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "libsvm.model"


def train(path, y, data, options):
    svmutil.svm_save_model(str(path), svmutil.svm_train(list(y), data, f"-q {options}"))


def libsvm_predict(path, data, probabilities=False):
    """Return the labels, the decision values or probabilities, and the order of the classes."""
    # Not `svm_predict`, whose buffer is too short for a ν-SVC with several classes.
    model, labels, values = svmutil.svm_load_model(str(path)), [], []
    predict = svm.libsvm.svm_predict_probability if probabilities else svm.libsvm.svm_predict_values
    for row in data:
        values.append((ctypes.c_double * 16)())
        nodes = svm.gen_svm_nodearray(row, isKernel=0 in row)[0]
        labels.append(predict(model, nodes, values[-1]))
    return np.array(labels), np.array(values), model.get_labels()


def assert_agrees(model, path, X, data):
    labels, values, order = libsvm_predict(path, data)
    np.testing.assert_allclose(model.predict(X), labels, atol=1e-9)
    if len(getattr(model, "classes_", ())) == 2:
        sign = 1 if order[0] == model.classes_[1] else -1
        np.testing.assert_allclose(model.decision_function(X), sign * values[:, 0], atol=1e-9)
    if hasattr(model, "predict_proba"):
        probabilities = libsvm_predict(path, data, probabilities=True)[1][:, np.argsort(order)]
        np.testing.assert_allclose(model.predict_proba(X), probabilities, atol=COUPLING)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", NAMES)
def test_reading_and_writing_back(name, kernel, path):
    X, y, new = problem(name)
    train(path, y, rows(X), f"-s {TYPES[name]} -t {KERNELS[kernel]} -g 0.1 -r 0.3 -d 2 -b 1")
    model = wm.io.read_libsvm_model(path)
    assert type(model) is getattr(wm, name)
    assert_agrees(model, path, new, rows(new))
    expected = libsvm_predict(path, rows(new), probabilities=True)
    wm.io.write_libsvm_model(model, path)
    np.testing.assert_equal(libsvm_predict(path, rows(new), probabilities=True), expected)


@pytest.mark.filterwarnings("ignore::widemargin.estimators.KernelWarning")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("name", "n_classes"), [("SVC", 2), *((name, 4) for name in NAMES)])
def test_writing_and_reading_back(name, n_classes, kernel, path):
    X, y, new = problem(name, n_classes)
    options = {"probability": True} if "SVC" in name else {}
    options |= {"nu": 0.8} if name == "NuSVC" else {}
    model = getattr(wm, name)(kernel=kernel, gamma=0.1, coef0=0.3, **options)
    new = new[new.any(axis=1)]
    wm.io.write_libsvm_model(model.fit(sp.csr_array(X) if kernel == "rbf" else X, y), path)
    assert_agrees(model, path, new, rows(new))
    assert_same_answers(model, wm.io.read_libsvm_model(path), new, 1e-10, 1e-10)


@pytest.mark.parametrize("labels", [(1, -1), (0, 7), (7, 3), (5, -2, 9, 0, 4)])
def test_labels_in_order_of_first_appearance(labels, path, tmp_path):
    X, _, new = problem()
    y = np.resize(labels, len(X))  # noise, so that votes are often tied
    train(path, y, rows(X), "-b 1 -c 10")
    model = wm.io.read_libsvm_model(path)
    assert model.classes_.tolist() == sorted(labels)
    if len(labels) > 2:
        votes = np.sort(np.rint(model.decision_function(new)))
        assert (votes[:, -1] == votes[:, -2]).sum() > 5
    wm.save(model, tmp_path / "model.wm")
    for copy in (model, wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
        assert_agrees(copy, path, new, rows(new))
    assert_same_answers(wm.SVC(gamma=0.2, probability=True).fit(X, y), model.fit(X, y), new, 0, 1)


def test_a_one_class_decision_of_zero_is_an_outlier_in_libsvm_and_an_inlier_here(path):
    X, on_boundary = np.array([[1.0], [2.0]]), np.array([[1.0]])
    train(path, [1, 1], rows(X), "-s 2 -t 0")
    path.write_text(re.sub("rho .*", "rho 1", path.read_text()))
    assert libsvm_predict(path, rows(on_boundary))[1][0, 0] == 0
    imported = wm.io.read_libsvm_model(path)
    converted = wm.io.to_sklearn(imported)
    for model in (imported, converted, wm.io.from_sklearn(converted)):
        assert model.predict([[1.0], [np.nextafter(1, 2)]]).tolist() == [-1, 1]
    wm.io.write_libsvm_model(imported, path)
    assert "rho 1.0\n" in path.read_text()

    imported.expansion_.intercept[:] = -1
    own = pickle.loads(pickle.dumps(imported))
    wm.io.write_libsvm_model(own, path)
    assert own.predict(on_boundary) == libsvm_predict(path, rows(on_boundary))[0] == 1


@pytest.mark.parametrize("options", ["-s 0 -c 9", "-s 2", "-s 3", "-s 3 -t 0"])
@pytest.mark.parametrize("with_ranges", [False, True])
def test_the_transformer_aligns_and_scales_as_libsvm_does(options, with_ranges, path, tmp_path):
    X, y, new = problem()
    # These ranges take four features from (0, 4) to (-1, 1), and subtract 1 from the labels.
    ranges = tmp_path / "range"
    ranges.write_text("y\n-1 1\n0 2\nx\n-1 1\n1 0 4\n2 0 4\n3 0 4\n4 0 4\n")
    train(path, y - 1, rows(X[:, :4]), options)
    model = unwrap_libsvm_model(wm.io.read_libsvm_model(path), ranges if with_ranges else None)
    expected = libsvm_predict(path, rows(new[:, :4] / 2 - 1 if with_ranges else new))[0]
    expected += with_ranges and options != "-s 2"
    dump_svmlight_file(new, np.zeros(len(new)), str(tmp_path / "test"), zero_based=False)
    data = wm.io.read_data(tmp_path / "test")[0]
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-9)
    shapley = wm.explain.shapley(model, data, data[np.arange(5)])
    assert shapley.feature_names == [*(f"feature {n}" for n in range(1, 5)), "unseen features"]


def test_a_decision_of_zero_goes_to_the_files_second_label(path):
    train(path, [1, -1], [{1: 1}, {1: -1}], "-t 0")
    assert wm.io.read_libsvm_model(path).predict([[0.0]]) == libsvm_predict(path, [{}])[0] == -1


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", ["-t 0", "-t 1", "-t 2", "-s 3", "-s 2"])
def test_narrower_and_wider_rows(options, storage, path):
    X, y, new = problem(n_classes=2)
    train(path, y, rows(X[:, :4]), options)
    model = wm.io.read_libsvm_model(path)
    for width in (2, 5, 4, 5):
        assert_agrees(model, path, storage(new[:, :width]), rows(new[:, :width]))


def test_a_stated_width_is_enforced(path):
    X, y, new = problem()
    train(path, y, rows(X[:, :4]), "")
    model = wm.io.read_libsvm_model(path, n_features=5)
    assert_agrees(model, path, new, rows(new))
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(new[:, :4])
    with pytest.raises(ValueError, match="4 features, more than n_features"):
        wm.io.read_libsvm_model(path, n_features=3)


def test_the_model_remembers_index_zero(path):
    X, y, new = problem()
    new[:, 0] = 0
    train(path, y, rows(X, first=0), "")
    model = wm.io.read_libsvm_model(path)
    assert_agrees(model, path, new, rows(new, first=0))
    with pytest.raises(ValueError, match="uses index 0"):
        wm.io.read_libsvm_model(path, zero_based=False)
    wm.io.write_libsvm_model(model, path)
    assert_agrees(model, path, new, rows(new, first=0))


@pytest.mark.parametrize("trained_from", [0, 1])
@pytest.mark.parametrize("tested_from", [0, 1, 3])
def test_a_data_file_is_aligned_by_its_indices(trained_from, tested_from, path, tmp_path):
    X, y, new = problem(n_classes=2)
    train(path, y, rows(X, trained_from), "")
    data = rows(new, tested_from)
    lines = (" ".join(["1", *(f"{j}:{v}" for j, v in row.items())]) + "\n" for row in data)
    (tmp_path / "test").write_text("".join(lines))
    assert_agrees(wm.io.read_libsvm_model(path), path, wm.io.read_data(tmp_path / "test")[0], data)


def test_a_precomputed_kernel(path):
    X, y, new = problem()

    def numbered(K):
        return [dict(enumerate([number, *row])) for number, row in enumerate(K.tolist(), 1)]

    problem_ = svmutil.svm_problem(y.tolist(), numbered(X @ X.T), isKernel=True)
    svmutil.svm_save_model(str(path), svmutil.svm_train(problem_, "-q -t 4"))
    model = wm.io.read_libsvm_model(path)
    assert_agrees(model, path, new @ X.T, numbered(new @ X.T))
    with pytest.raises(ValueError, match="one for each training row"):
        model.predict(new)
    model = wm.SVC(kernel="precomputed").fit(X @ X.T, y)
    wm.io.write_libsvm_model(model, path)
    assert_agrees(model, path, new @ X.T, numbered(new @ X.T))


@pytest.mark.parametrize("name", LANDMARKS)
def test_a_landmark_model(name, path):
    X, y, new = problem(name)
    model = getattr(wm, name)(n_landmarks=8).fit(X, y)
    wm.io.write_libsvm_model(model, path)
    assert_agrees(model, path, new, rows(new))


@pytest.mark.filterwarnings("ignore:All targets lie within epsilon")
def test_models_with_a_part_missing(path):
    X, y, new = problem()
    no_class_1 = wm.SVC(probability=True).fit(X, y, sample_weight=y != 1)
    for model in (no_class_1, wm.SVR(epsilon=9).fit(X, y)):
        wm.io.write_libsvm_model(model, path)
        assert_agrees(model, path, new, rows(new))
        assert_same_answers(model, wm.io.read_libsvm_model(path), new, 1e-10, 1e-5)


def test_a_file_saved_by_an_editor(path):
    X, y, new = problem()
    train(path, y, rows(X), "")
    model = wm.io.read_libsvm_model(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert_same_answers(model, wm.io.read_libsvm_model(path), new)


def test_what_libsvm_cannot_hold_is_named(path):
    X, y, _ = problem()
    with pytest.raises(ValueError, match="32-bit integers"):
        wm.io.write_libsvm_model(wm.SVC().fit(X, y.astype(str)), path)
    with pytest.raises(ValueError, match="not Laplacian"):
        wm.io.write_libsvm_model(wm.SVC(kernel=wm.kernels.Laplacian(0.2)).fit(X, y), path)
    with pytest.raises(ValueError, match="not fitted"):
        wm.io.write_libsvm_model(wm.SVC(), path)
    assert not path.exists()


def test_a_model_fitted_to_a_files_matrix_keeps_the_files_indices(path, tmp_path):
    X, y, _ = problem()
    dump_svmlight_file(X, y, str(tmp_path / "data"), zero_based=False)
    data, labels = wm.io.read_data(tmp_path / "data")
    model = wm.SVC(gamma="auto").fit(data.matrix, labels)
    assert model.gamma_ == 1 / X.shape[1]
    wm.io.write_libsvm_model(model, path)
    assert_agrees(model, path, X, rows(X))
    assert_agrees(wm.io.read_libsvm_model(path), path, data.matrix, rows(X))


@pytest.mark.parametrize("n_features", [None, 5])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array, pd.DataFrame])
def test_a_matrix_that_may_start_at_index_zero_is_refused(storage, n_features, path, tmp_path):
    X, y, new = problem()
    X[:, 0] = new[:, 0] = 0  # So no support vector shows that the file counts from 0.
    train(path, y, rows(X, first=0), "")
    model = wm.io.read_libsvm_model(path, n_features=n_features)
    wm.save(model, tmp_path / "model.wm")
    for copy in (model, wm.load(tmp_path / "model.wm")):
        with pytest.raises(ValueError, match="index 0 or index 1"):
            copy.predict(storage(new))
    stated = wm.io.read_libsvm_model(path, zero_based=True)
    assert_agrees(stated, path, storage(new), rows(new, first=0))
