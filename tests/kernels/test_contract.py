"""What every kernel promises."""

import pickle

import array_api_strict as xp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone

from tests.kernels.catalogue import CATALOGUE, WIDTH, naive, rows
from widemargin import kernels

every_kernel = pytest.mark.parametrize(("kernel", "formula"), CATALOGUE.values(), ids=CATALOGUE)
CLOSE = {"rtol": 1e-12, "atol": 1e-13}


def test_the_catalogue_has_every_kernel():
    listed = " ".join(repr(kernel) for kernel, _ in CATALOGUE.values())
    missing = {name for name in kernels.__all__ if f"{name}(" not in listed}
    assert missing == {"Kernel", "MetricKernel", "GappedKmer"}  # That is in test_sequences.py.


@every_kernel
def test_matches_the_formula(kernel, formula):
    X, Y = rows(kernel, 13), rows(kernel, 37, seed=1)
    assert_allclose(kernel(X, Y), naive(formula, X, Y), **CLOSE)


@every_kernel
def test_is_symmetric_with_the_right_diagonal(kernel, formula):
    X = rows(kernel, 40)
    K = kernel(X)
    assert_allclose(K, K.T, rtol=1e-15, atol=1e-15)
    assert_allclose(K.diagonal(), [formula(x, x) for x in X], **CLOSE)


@every_kernel
def test_is_as_definite_as_it_says(kernel, formula):
    K = kernel(rows(kernel, 120))
    centring = np.eye(len(K)) - 1 / len(K)
    assert (np.linalg.eigvalsh(K)[0] > -1e-9) == kernel.is_positive_definite
    if kernel.needs_intercept:
        assert np.linalg.eigvalsh(centring @ K @ centring)[0] > -1e-9


@every_kernel
def test_is_as_stationary_as_it_says(kernel, formula):
    X = rows(kernel, 10)
    assert np.allclose(kernel(X + 0.7), kernel(X)) == kernel.is_stationary


@every_kernel
def test_sparse_equals_dense(kernel, formula):
    X, Y = rows(kernel, 13, 0.15), rows(kernel, 37, 0.15, seed=1)
    expected = naive(formula, X, Y)
    for left, right in (sp.csr_array(X), sp.csc_matrix(Y)), (sp.coo_array(X), Y), (X, Y):
        assert_allclose(kernel(left, right), expected, **CLOSE)
    assert_allclose(kernel(X, sp.csr_array(Y)), expected, **CLOSE)


@every_kernel
def test_works_in_any_array_namespace(kernel, formula):
    X = rows(kernel, 9)
    values = []
    for leaf in kernel.leaves():
        features = leaf.embed(xp.asarray(X, device=xp.Device("device1")))
        assert features.shape[1] == len(leaf.sources(WIDTH))
        x, z = features[:, None, :], features[None, :, :]
        terms = {"dot": x * z, "sqeuclidean": (x - z) ** 2, "manhattan": abs(x - z)}
        if leaf.metric == "chi2":
            terms["chi2"] = (x - z) ** 2 / (x + z)
        metrics = {name: xp.sum(term, axis=2) for name, term in terms.items()}
        metrics["tanimoto"] = metrics["sqeuclidean"] / (metrics["sqeuclidean"] + metrics["dot"])
        metrics["minmax"] = metrics["manhattan"] / xp.sum(xp.maximum(x, z), axis=2)
        values.append(leaf.map(metrics[leaf.metric], xp))
    K = kernel.combine(values).to_device(xp.Device("CPU_DEVICE"))
    assert_allclose(np.from_dlpack(K), naive(formula, X, X), **CLOSE)


@every_kernel
def test_is_the_sum_of_its_summands(kernel, formula):
    X = rows(kernel, 9)
    assert_allclose(sum(weight * term(X) for weight, term in kernel.summands()), kernel(X), **CLOSE)


@every_kernel
def test_clones_and_pickles(kernel, formula):
    for copy in clone(kernel), pickle.loads(pickle.dumps(kernel)):
        assert copy is not kernel
        assert copy == kernel
        assert hash(copy) == hash(kernel)
    assert clone(kernel).set_params(**kernel.get_params()) == kernel
    assert sum(kernel == other for other, _ in CATALOGUE.values()) == 1
