import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from widemargin.tables import Encoder, Schema, as_data
from widemargin.tables.scaling import Scaling, find_outliers

X = np.random.default_rng(0).normal(size=(40, 4)) * [1, 100, 1e-3, 5]
X[:30, 3] = 0


def encode(table, later, **kinds):
    schema = Schema.infer(as_data(table), kinds)
    encoder = Encoder.fit(schema, schema.read(table), "none", use_text=True, shift_matters=False)
    return encoder.apply(schema.read(later)), encoder.sources(schema)


@pytest.mark.parametrize(
    ("method", "reference"), [("standard", StandardScaler()), ("range", MinMaxScaler((-1, 1)))]
)
def test_scalings_equal_scikit_learns(method, reference):
    scaled = Scaling.fit(X, method, shift_matters=True).apply(X)
    assert_allclose(scaled, reference.fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("method", ["standard", "log", "range", "shared", "none"])
def test_keeping_zeros_changes_no_distance(method):
    expected = pdist(Scaling.fit(X, method, shift_matters=True).apply(X))
    dense = Scaling.fit(X, method, shift_matters=False).apply(X)
    stored = sparse.csr_array(X)
    thin = Scaling.fit(stored, method, shift_matters=False).apply(stored)
    assert (dense[:30, 3] == 0).all()
    assert_allclose(pdist(dense), expected)
    assert_allclose(pdist(thin.toarray()), expected)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_standardising_survives_any_magnitude(factor):
    scaled = Scaling.fit(X * factor, "standard", shift_matters=True).apply(X * factor)
    assert_allclose(scaled, StandardScaler().fit_transform(X), atol=1e-12)


def test_rounding_noise_in_a_constant_column_is_not_blown_up():
    noisy = np.column_stack([X[:, 0], np.where(X[:, 0] > 0, 0.1 + 0.2, 0.3)])
    assert np.ptp(Scaling.fit(noisy, "standard", shift_matters=True).apply(noisy)[:, 1]) < 1e-12


def test_missing_values_and_unseen_categories():
    table = {"x": [1, 2, 9, None], "z": [1, 2, 3, 8], "c": ["a", "a", "b", None]}
    later = {"x": [None, 5], "z": [None, 5], "c": ["new", "NA"]}
    features, sources = encode(table, later)
    assert sources == ["x", "z", "x", "c", "c", "c"]
    assert features.tolist() == [[2, 2.5, 1, 0, 0, 0], [5, 5, 0, 0, 1, 0]]


def test_text_is_weighted_as_by_tf_idf():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"Word{i}" for i in rng.integers(300, size=20)) for _ in range(100)]
    features, _ = encode({"t": texts}, {"t": [*texts, None]})
    reference = TfidfVectorizer(binary=True, min_df=2, smooth_idf=False).fit(texts)
    assert sparse.issparse(features)
    assert_allclose(pdist(features.toarray()), pdist(reference.transform([*texts, ""]).toarray()))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_outlier_is_a_rare_number_far_beyond_the_others(form):
    rows = np.random.default_rng(0).normal(size=(200, 4))
    rows[:, 2], rows[:, 3] = np.arange(200) == 50, np.exp(rows[:, 3])  # a rare flag; a long tail
    rows[7, 0], rows[9, 1], rows[11, 0] = 9999, -500, 8
    assert np.flatnonzero(find_outliers(form(rows))).tolist() == [7, 9]
    rows[100:140, 0] = 9999
    assert np.flatnonzero(find_outliers(form(rows))).tolist() == [9]
