"""One-versus-one: from the decision values of class pairs to labels, scores and probabilities.

Pairs come in the order (0, 1), (0, 2), …, (1, 2), …, and arrays here have the shape (pairs, rows).
`first_class_sign` says which class of a pair a positive value favours.
"""

from __future__ import annotations

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from widemargin.compiled.pairs import tally
from widemargin.expansion import NO_ROWS, Expansion
from widemargin.runtime import single_threaded_blas

# As in LIBSVM, this floor keeps the coupling well posed and the log loss finite.
MIN_PROBABILITY = 1e-7


@cache
def class_pairs(n_classes: int) -> np.ndarray:
    """Return the first and the second class of each pair, of shape (2, pairs)."""
    return np.array(np.triu_indices(n_classes, 1), np.intp)


def pair_positions(one: np.ndarray, other: np.ndarray, n_classes: int) -> np.ndarray:
    """The inverse of `class_pairs`, for two different classes in either order."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return low * (2 * n_classes - low - 1) // 2 + high - low - 1


def reorder_pairs(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of the classes taken in `order`, return its usual position and orientation."""
    first, second = (order[side] for side in class_pairs(len(order)))
    return pair_positions(first, second, len(order)), np.sign(second - first) * 1.0


def first_class_sign(n_classes: int) -> float:
    """Return the sign of a decision value that favours the first class of its pair.

    It is positive, as in LIBSVM, except for a model of two classes, where scikit-learn flips it.
    """
    return -1.0 if n_classes == 2 else 1.0


def pair_signs(one: np.ndarray, other: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the sign of a decision value that favours class `one` over class `other`."""
    return np.where(one < other, 1.0, -1.0) * first_class_sign(n_classes)


def class_members(rows: np.ndarray, codes: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Return those of `rows` that are in each class. `codes` has an item for each data row."""
    codes = codes[rows].astype(np.min_scalar_type(n_classes))  # short integers sort in linear time
    rows, ends = rows[codes.argsort(kind="stable")], np.bincount(codes, None, n_classes).cumsum()
    return [rows[start:end] for start, end in pairwise([0, *ends.tolist()])]


def _count_votes(decisions: np.ndarray, errors: np.ndarray | None, n_classes: int) -> np.ndarray:
    """Return the sure wins and the pairs in doubt, each of shape (classes, rows)."""
    counts = np.zeros((2, n_classes, decisions.shape[1]), np.int32)
    errors = np.zeros(len(decisions)) if errors is None else errors
    tally(np.ascontiguousarray(decisions), errors, counts[0], counts[1])
    return counts


def vote(decisions: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the class with the most votes, and the first of them in a tie."""
    if n_classes == 2:
        return (decisions[0] >= 0).astype(np.intp)
    return _count_votes(decisions, None, n_classes)[0].argmax(axis=0)


def predict_classes(expansion: Expansion, X: Any, n_classes: int) -> np.ndarray:
    """Vote in a coarse precision, and in a finer one for the rows whose winner is in doubt."""
    if n_classes == 2:
        return expansion.not_negative(X).astype(np.intp)

    def rule(decisions: np.ndarray, errors: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        wins, doubts = _count_votes(decisions, errors, n_classes)
        if errors is None:
            return wins.argmax(axis=0), NO_ROWS
        unsure = doubts.any(axis=0) & ((wins + doubts >= wins.max(axis=0)).sum(axis=0) > 1)
        return wins.argmax(axis=0), unsure.nonzero()[0]

    return expansion.decide(X, rule)


@cache
def _incidence(n_classes: int) -> sp.csr_array:
    first, second = class_pairs(n_classes)
    pairs = np.arange(len(first))
    return sp.csr_array(
        (np.repeat([1.0, -1.0], len(pairs)), (np.r_[first, second], np.r_[pairs, pairs]))
    )


def class_scores(decisions: np.ndarray, n_classes: int) -> np.ndarray:
    """Return (rows, classes): the votes, plus the summed decisions squeezed into (−1/3, 1/3)."""
    confidence = _incidence(n_classes) @ decisions
    # scikit-learn gives an exact tie to the first class here, though not when it predicts.
    votes = n_classes - 1 - _count_votes(-decisions, None, n_classes)[0]
    return (votes + confidence / (3 * (np.abs(confidence) + 1))).T


def probabilities(
    decisions: np.ndarray, slopes: np.ndarray, offsets: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """Return (rows, classes), coupling the pairs' sigmoids (Wu, Lin and Weng, 2004, method 2).

    With r[i, j] the probability of i against j, p minimises Σ (r[j, i] p[i] − r[i, j] p[j])²
    at Σ p = 1. Classes that are not `present` in the training data get 0.
    """
    first, second = class_pairs(len(present))
    used = present[first] & present[second]
    decisions = first_class_sign(len(present)) * decisions[used]
    r = np.clip(
        expit(-(slopes[used] * decisions.T + offsets[used])),
        MIN_PROBABILITY,
        1 - MIN_PROBABILITY,
    )
    out, size = np.zeros((len(r), len(present))), int(present.sum())
    if size == 2:
        out[:, present] = np.hstack([r, 1 - r])
        return out
    first, second = class_pairs(size)
    system = np.empty((len(r), size, size))
    # Adding 1 everywhere makes the matrix definite, and only rescales the solution.
    system[:, first, second] = system[:, second, first] = 1 - r * (1 - r)
    sides = _incidence(size)
    diagonal = (sides > 0) @ np.square(1 - r).T + (sides < 0) @ np.square(r).T
    system[:, np.arange(size), np.arange(size)] = 1 + diagonal.T
    with single_threaded_blas():
        solved = np.maximum(np.linalg.solve(system, np.ones((size, 1)))[..., 0], 1e-300)
    out[:, present] = solved / solved.sum(axis=1, keepdims=True)
    return out


def dual_coefficients(coefficients: sp.csc_array, n_support: np.ndarray) -> np.ndarray:
    """Return LIBSVM's layout: for each support vector, one coefficient for each other class."""
    n_classes, centres = len(n_support), coefficients.indices
    out = np.zeros((n_classes - 1, coefficients.shape[0]))
    own = np.arange(n_classes).repeat(n_support)[centres]
    first, second = class_pairs(n_classes)
    other = (first + second).repeat(coefficients.indptr[1:] - coefficients.indptr[:-1]) - own
    out[other - (other > own), centres] = coefficients.data
    return out
