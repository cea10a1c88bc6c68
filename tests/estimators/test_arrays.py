"""However rows and labels are stored, the model is the same and the caller's arrays untouched."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from tests.estimators.family import (
    assert_same,
    each_classifier,
    each_estimator,
    each_storage,
    make,
    problem,
    tight,
    values,
)


def scrambled(X, dtype=float):
    """CSR with 64-bit indices, rows in reverse order, each entry split in two, and stored zeros."""
    rows, columns = np.nonzero((X != 0) | (np.arange(X.shape[1]) == 2))
    order = np.repeat(np.lexsort((-columns, rows)), 2)
    data = X[rows, columns][order] * np.tile([2, -1], len(rows))
    matrix = sp.csr_array(X.shape)
    matrix.data, matrix.indices = data.astype(dtype), columns[order].astype(np.int64)
    matrix.indptr = 2 * np.searchsorted(rows, np.arange(len(X) + 1)).astype(np.int64)
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), X.shape)


def frozen(X):
    for part in (X.data, X.indices, X.indptr) if sp.issparse(X) else (X,):
        part.flags.writeable = False
    return X


FORMS = {
    "scrambled": scrambled,
    "scrambled integers": lambda X: scrambled(X, np.int32),
    "scrambled float32": lambda X: scrambled(X, np.float32),
    "scrambled read-only": lambda X: frozen(scrambled(X)),
    "read-only CSR": lambda X: frozen(sp.csr_matrix(X)),
    "CSC": sp.csc_array,
    "COO": sp.coo_matrix,
    "read-only": lambda X: frozen(X.copy()),
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "int8": lambda X: X.astype(np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
}


def contents(X):
    parts = (X.data, X.indices, X.indptr) if getattr(X, "format", "") == "csr" else X
    return pickle.dumps(
        [np.array(part).tolist() for part in parts] if isinstance(parts, tuple) else X
    )


@each_estimator
@pytest.mark.parametrize("form", FORMS)
def test_storage_changes_nothing(kind, form):
    X, y = problem(kind, 120, 30, n_classes=3, density=0.1)
    X = np.round(3 * X)
    X[::10] = 0
    given = FORMS[form](X)
    before = contents(given)
    for kernel in "rbf", "linear":
        if kernel == "linear" and kind is wm.OneClassSVM:
            continue  # centred data surrounds the origin, so w = 0
        plain, other = (tight(kind, kernel=kernel, nu=0.7).fit(data, y) for data in (X, given))
        assert_same(plain, plain, X, given, atol=1e-9)
        assert_same(plain, other, X, given)
        assert_same(other, other, given, X, atol=1e-9)
    assert contents(given) == before


@each_estimator
def test_the_model_keeps_no_view_of_the_callers_arrays(kind):
    X, y = problem(kind)
    model, new = make(kind, C=1e-2, nu=1).fit(X, y), X.copy()
    expected = values(pickle.loads(pickle.dumps(model)), new)
    X[:] = 0
    np.testing.assert_array_equal(values(model, new), expected)


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("width", [2**31, 2**40])
def test_memory_follows_the_entries_and_not_the_width(kind, kernel, width):
    X, y = problem(kind, 400, 50, density=0.1)
    narrow = sp.csr_array(X + (np.arange(50) == 1))
    columns = (narrow.indices.astype(np.int64) + 1) * (width // 50) - 1
    wide = sp.csr_array((narrow.data, columns, narrow.indptr), (400, width))
    expected = tight(kind, kernel=kernel, gamma=0.2).fit(narrow, y)
    tracemalloc.start()
    try:
        model = tight(kind, kernel=kernel, gamma=0.2).fit(wide, y)
        assert_same(expected, model, narrow, wide)
        assert kernel != "linear" or model.coef_.shape == (1, width)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@each_estimator
@each_storage
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_a_memory_mapped_model_has_every_method(kind, store, kernel, tmp_path):
    X, y = problem(kind, n_classes=3)
    X = rbf_kernel(X) if kernel == "precomputed" else store(X + 1)
    model = tight(kind, kernel=kernel, probability=True, warm_start=True).fit(X, y)
    values(model, X)  # fills the caches that must not travel
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    for method in "predict", "decision_function", "predict_proba", "score_samples":
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert kernel != "linear" or loaded.coef_.shape == model.coef_.shape
    assert_same(model, loaded.fit(X, y), X)


@each_estimator
def test_data_frames_keep_their_column_names(kind):
    X, y = problem(kind)
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(X))[::-1])
    model = make(kind).fit(frame, None if y is None else pd.Series(y, frame.index))
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_same(make(kind).fit(X, y), model, X, frame, atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacd")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@each_classifier
@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y > 0,
        lambda y: y * 2.0 - 1,
        lambda y: y.astype(np.uint8)[:, None].ravel().tolist(),
        lambda y: y + 2**62,
        lambda y: np.array(["no", "yes"], object)[y],
        lambda y: pd.Series(["no", "yes"], dtype="string").iloc[y],
        lambda y: pd.Categorical.from_codes(y, ["no", "yes"]),
        lambda y: pd.Series(y, dtype="Int64"),
    ],
)
def test_labels_come_back_as_they_were_given(kind, convert):
    X, y = problem(kind)
    expected = convert(kind().fit(X, y).predict(X))
    assert kind().fit(X, convert(y)).predict(X).tolist() == list(expected)


@each_estimator
def test_a_callable_is_evaluated_in_blocks(kind):
    X, y = problem(kind, 2500, 2)
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return np.exp(A @ B.T - (A * A).sum(axis=1)[:, None] / 2 - (B * B).sum(axis=1) / 2)

    assert_same(tight(kind, gamma=0.5).fit(X, y), tight(kind, kernel=kernel).fit(X, y), X[:200])
    assert max(sizes) <= len(X) ** 2 / 20


def test_a_callable_may_compare_anything():
    def shared_letters(first, second):
        return [[len(set(a) & set(b)) for b in second] for a in first]

    words = ["abc", "abd", "acd", "xyz", "xyw", "xzw"]
    model = wm.SVC(kernel=shared_letters).fit(np.eye(6).astype(str), [0, 1] * 3)
    model.fit(words, [0, 0, 0, 1, 1, 1])
    assert model.predict(["cab", "wax y"]).tolist() == [0, 1]
    assert not hasattr(model, "n_features_in_")
