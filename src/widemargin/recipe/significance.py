"""A permutation test of whether the columns say anything about the target.

The model that training returns has seen the labels in many choices, and repeating them all a
thousand times would take hours. So the test has its own statistics, which are fixed in advance: the
cross-validated fit of a least-squares SVM at three gammas, and the strongest correlation of one
feature. The choice of the best of these is repeated for each permutation, so the p-value is exact
(Ojala and Garriga, 2010, "Permutation tests for studying classifier performance").

A least-squares SVM's out-of-fold predictions are linear in the targets. With folds that do not
depend on the labels, one matrix therefore serves every permutation.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from widemargin.model_selection.splitters import TEST_FOLDS, Splitter
from widemargin.recipe.dataset import Dataset
from widemargin.recipe.dependence import Scheme
from widemargin.recipe.probe import SMOOTH, Probe, kernel_ridge, sample_runs, squared_distances
from widemargin.tables import Matrix

# The test uses at most this many rows. Its matrices are square.
MAX_ROWS = 2_000
# In units of 1 / total variance, these range from a nearly linear model to a local one.
GAMMAS = (SMOOTH, 1.0, 5.0)
# The permuted targets are multiplied in blocks of about this many columns.
BLOCK_COLUMNS = 200


def permutation_p_value(dataset: Dataset, scheme: Scheme, n_permutations: int) -> float:
    """Return the fraction of labellings, the true one included, that fit as well as it does."""
    random = np.random.default_rng(dataset.options.seed)
    units = scheme.units(np.arange(len(dataset)))
    turns = random.permutation(units.max() + 1)[units] if scheme.order is None else scheme.order
    rows = sample_runs(np.argsort(turns, kind="stable"), MAX_ROWS, random)
    probe = Probe.of(dataset[rows])
    if np.ptp(dataset.y[rows]) == 0:
        return 1.0
    splitter = Splitter(None, units[rows], seed=dataset.options.seed)
    operators = _out_of_fold_operators(probe.features, splitter)

    orders = _permutations(replace(scheme[rows], splitter=splitter), n_permutations, random)
    block_size = max(BLOCK_COLUMNS // probe.targets.shape[1], 1)
    found = []
    while block := list(islice(orders, block_size)):
        found.append(_statistics(probe.features, operators, probe.targets[np.transpose(block)]))
    statistics = np.concatenate(found, axis=1)
    spreads = statistics.std(axis=1, keepdims=True).clip(min=1e-12)
    best = ((statistics - statistics.mean(axis=1, keepdims=True)) / spreads).max(axis=0)
    return float(np.mean(best >= best[0] - 1e-6))


def _permutations(scheme: Scheme, count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the row that each row takes its target from: itself at first, then at random.

    Related rows have related targets even if the columns are useless, and must go on having them.
    So groups exchange their targets as wholes, and a series is shifted in a circle.
    """
    n_rows = len(scheme.splitter.groups)
    yield np.arange(n_rows)
    _, groups, sizes = np.unique(scheme.splitter.groups, return_inverse=True, return_counts=True)
    order = np.argsort(groups if scheme.order is None else scheme.order, kind="stable")
    places, starts = np.argsort(order), np.cumsum(sizes) - sizes
    for _ in range(count):
        if scheme.order is None:
            others = random.permutation(len(sizes))[groups]
            yield order[starts[others] + (places - starts[groups]) % sizes[others]]
        else:
            yield order[(places + random.integers(n_rows)) % n_rows]


def _out_of_fold_operators(features: Matrix, splitter: Splitter) -> np.ndarray:
    """Return for each gamma the matrix that turns targets into centred out-of-fold predictions."""
    distances = squared_distances(features, features)
    operators = np.zeros((len(GAMMAS), *distances.shape))
    for operator, gamma in zip(operators, GAMMAS, strict=True):
        kernel = np.exp(-gamma * distances)
        for train, test in splitter.folds(TEST_FOLDS):
            columns = kernel[:, train]
            weights = kernel_ridge(columns[train], np.eye(len(train)), columns[test])
            operator[np.ix_(test, train)] = weights - 1 / len(train)
    return operators


def _statistics(features: Matrix, operators: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return shape (n_statistics, n_labellings), for targets of (n_rows, n_labellings, width)."""
    targets = targets - targets.mean(axis=0)
    flat = targets.reshape(len(targets), -1)
    products = (operators @ flat * flat).sum(axis=1).reshape(len(operators), *targets.shape[1:])
    covariances = (features.T @ flat).reshape(-1, *targets.shape[1:])
    found = np.vstack([products.sum(axis=2), np.square(covariances).sum(axis=2).max(axis=0)])
    return found / np.square(targets).sum(axis=(0, 2)).clip(min=1e-12)
