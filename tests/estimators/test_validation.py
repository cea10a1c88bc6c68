"""The quick checks agree with scikit-learn's, which they stand in for."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.utils.validation import validate_data

import widemargin as wm
from widemargin.estimators.validation import check_features, check_labels

COLUMNS = {"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]}
FORMS = {
    "named": pd.DataFrame(COLUMNS),
    "numbered": pd.DataFrame(np.eye(3, 2, dtype=np.float32)),
    "flags": pd.DataFrame({**COLUMNS, "b": [True, False, True]}),
    "nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "categories": pd.DataFrame(COLUMNS).astype("category"),
    "polars": pl.DataFrame(COLUMNS),
    "integers": np.arange(6).reshape(3, 2),
    "one row": [[1, 2.5]],
}


@pytest.mark.parametrize("form", FORMS)
def test_values_and_names_are_scikit_learns(form):
    ours, theirs = wm.SVC(), wm.SVC()
    for model in ours, theirs:
        model.feature_names_in_ = np.array(["from", "before"], object)
    expected = validate_data(theirs, FORMS[form], dtype=[np.float64, np.float32])
    assert_array_equal(check_features(ours, FORMS[form], reset=True).X, expected, strict=True)
    np.testing.assert_equal(vars(ours), vars(theirs))


def test_a_frame_with_other_names_or_gaps_is_refused():
    frame = FORMS["named"]
    model = wm.SVC().fit(frame, pd.Series(["x", "y", "x"]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame.assign(b=np.nan))
    with pytest.raises(TypeError, match="string names"):
        model.fit(frame.rename(columns={"a": 0}), [0, 1, 0])


@pytest.mark.parametrize(("part", "value"), [("indices", 2), ("indices", -1), ("indptr", 9)])
def test_sparse_rows_that_point_outside_are_refused(part, value):
    X = sp.csr_matrix(FORMS["named"].to_numpy())
    getattr(X, part)[1] = value
    with pytest.raises(ValueError, match=part):
        wm.SVC().fit(X, [0, 1, 0])


@pytest.mark.parametrize("dtype", [int, float, str, object])
def test_classes_that_a_sample_of_the_labels_misses_are_found(dtype):
    y = np.random.default_rng(0).choice([3, 5], 5000)
    y[[1, 2, 3]] = 1, 4, 9
    y = y.astype(str).astype(dtype)
    expected = np.unique(y, return_inverse=True)
    for found, wanted in zip(check_labels(wm.SVC(), y, len(y)), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)


@pytest.fixture
def imported(tmp_path):
    """Return a function that fits a precomputed kernel, and reads it back from a LIBSVM file."""

    def fit(K, y):
        wm.io.write_libsvm_model(wm.SVC(kernel="precomputed").fit(K, y), tmp_path / "model")
        return wm.io.read_libsvm_model(tmp_path / "model")

    return fit


@pytest.mark.parametrize("counts", [False, True])
def test_a_precomputed_matrix_with_row_numbers_is_refused(counts, imported):
    X = np.random.default_rng(0).normal(size=(30, 4))
    X, y = np.round(3 * X) if counts else X, (X[:, 0] > 0) * 1
    K = X @ X.T
    numbered, model = np.c_[1:31, K], imported(K, y)
    with pytest.raises(ValueError, match="row numbers"):
        wm.SVC(kernel="precomputed").fit(numbered, y)
    for rows in [np.s_[:], np.s_[20:]] + [np.s_[::-3], np.s_[7:8]] * (not counts):
        with pytest.raises(ValueError, match="row numbers"):
            model.predict(numbered[rows])
        assert np.mean(model.predict(K[rows]) == y[rows]) > 0.85


def test_kernel_values_that_count_up_are_no_row_numbers(imported):
    x = np.arange(1.0, 13)
    K, y = np.outer(x, x), (x > 6) * 1
    np.testing.assert_array_equal(imported(K, y).predict(K), y)
