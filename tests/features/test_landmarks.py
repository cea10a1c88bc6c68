"""Landmark choice, whitening, and the transformer built on them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from widemargin.features import LandmarkMap
from widemargin.features.landmark_map import METHODS, choose_landmarks
from widemargin.kernels import RBF, Linear, Log, Power, Sigmoid

X = np.random.default_rng(0).normal(size=(300, 4))


def test_raw_features_are_similarities_to_the_given_landmarks():
    features = LandmarkMap(RBF(0.3), landmarks=[[-2], [1]]).fit_transform([[-1]])
    assert_allclose(features, [[np.exp(-0.3), np.exp(-1.2)]])


def test_the_default_kernel_follows_the_scale_of_the_data():
    fitted = LandmarkMap(random_state=0).fit(1000 * X)
    assert_allclose(
        fitted.transform(1000 * X), rbf_kernel(X, fitted.landmarks_ / 1000, 0.25 / X.var())
    )


def test_whitened_features_are_those_of_nystroem():
    theirs = Nystroem(gamma=0.3, n_components=40, random_state=0).fit(X)
    ours = LandmarkMap(RBF(0.3), theirs.components_, whiten=True).fit(X)
    Z, expected = ours.transform(X), theirs.transform(X)
    assert_allclose(Z @ Z.T, expected @ expected.T, atol=1e-9)
    exact = rbf_kernel(X, ours.landmarks_, 0.3)
    assert_allclose(Z @ ours.transform(ours.landmarks_).T, exact, atol=1e-9)


def test_the_cutoff_drops_directions_that_hold_only_rounding():
    Z = LandmarkMap(Linear(), whiten=True, random_state=0).fit_transform(X)
    assert Z.shape == (300, 4)
    assert_allclose(Z @ Z.T, X @ X.T, atol=1e-10)


def test_an_indefinite_kernel_keeps_its_positive_part():
    kernel = Sigmoid(0.5, -1)
    Z = LandmarkMap(kernel, X[:30], whiten=True).fit_transform(X[:30])
    values, vectors = np.linalg.eigh(kernel(X[:30]))
    assert_allclose(Z @ Z.T, vectors * np.maximum(values, 0) @ vectors.T, atol=1e-9)


@pytest.mark.parametrize("kernel", [Power(), RBF() + 2 * Log()])
def test_conditional_kernels_are_never_whitened(kernel):
    assert_array_equal(LandmarkMap(kernel, X[:3]).fit_transform(X), kernel(X, X[:3]))
    with pytest.raises(ValueError, match="conditionally positive definite"):
        LandmarkMap(kernel, whiten=True).fit(X)


@pytest.mark.parametrize("method", METHODS)
def test_landmarks_are_distinct(method):
    repeated = np.vstack([np.zeros((500, 4)), X[:9], X[:9]])
    for count in 7, 50:
        landmarks = choose_landmarks(repeated, count, method, 0)
        assert len(np.unique(landmarks, axis=0)) == len(landmarks) == min(count, 10)


@pytest.mark.parametrize("method", METHODS)
def test_sparse_equals_dense(method):
    holes = X * (X > 0.3)
    transformer = LandmarkMap(RBF(0.3), method, 20, random_state=0)
    dense = transformer.fit_transform(holes)
    assert_allclose(transformer.fit_transform(sp.csr_matrix(holes)), dense, atol=1e-12)
    assert sp.issparse(transformer.landmarks_)


def test_cluster_means_approximate_the_kernel_better_than_a_sample():
    def error(method):
        Z = LandmarkMap(RBF(0.2), method, 20, whiten=True, random_state=0).fit_transform(X)
        return np.linalg.norm(Z @ Z.T - rbf_kernel(X, gamma=0.2))

    assert error("kmeans") < 0.8 * error("sample")


def test_given_landmarks_must_have_the_same_columns():
    with pytest.raises(ValueError, match="landmarks have 2 features, but X has 4"):
        LandmarkMap(landmarks=X[:3, :2]).fit(X)
    table = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="feature names"):
        LandmarkMap(landmarks=table[list("dcba")]).fit(table)


def test_a_fitted_map_does_not_follow_later_changes():
    landmarks = X[:5].copy()
    fitted = LandmarkMap(RBF(0.3), landmarks).fit(X)
    before = fitted.transform(X)
    landmarks[:] = 0
    assert_array_equal(fitted.set_params(kernel__gamma=9).transform(X), before)
