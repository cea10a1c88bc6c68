"""The monomials of a row, weighted so that those of degree k multiply to (x·z)^k.

By the multinomial theorem the monomial x^α needs the weight √(k! / α!). Each is its *parent* of
degree k − 1 times one more factor, from the same column as the parent's last or a later one. If
that factor is the r-th from its column, the weight grows by √(k / r).

The order is that of scikit-learn's `PolynomialFeatures`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Generation(NamedTuple):
    """The monomials of one degree."""

    parents: np.ndarray
    factors: np.ndarray  # the position of each one's last factor among the entries
    growth: np.ndarray


def count(n_features: int, degrees: range) -> int:
    """Return the number of monomials whose degree is in a range."""
    below = math.comb(n_features + degrees[0] - 1, n_features) if degrees[0] else 0
    return math.comb(n_features + degrees[-1], n_features) - below


def generations(bounds: np.ndarray, degree: int) -> Iterator[Generation]:
    """Yield degrees 1 to `degree`, for rows whose entries lie between consecutive `bounds`."""
    factors = bounds[:-1].astype(np.intp)
    ends = bounds[1:].astype(np.intp)
    runs = np.zeros(len(factors))
    for k in range(1, degree + 1):
        n_children = ends - factors
        parents = np.repeat(np.arange(len(factors)), n_children)
        steps = np.arange(len(parents)) - (np.cumsum(n_children) - n_children)[parents]
        factors = factors[parents] + steps
        ends = ends[parents]
        runs = np.where(steps == 0, runs[parents] + 1, 1)
        yield Generation(parents, factors, np.sqrt(k / runs))


def of_full_row(width: int, degree: int) -> list[Generation]:
    return list(generations(np.array([0, width]), degree))


def of_dense(X: np.ndarray, family: Sequence[Generation]) -> Iterator[np.ndarray]:
    """Yield the monomials of each degree from 0 up, given the generations of a full row."""
    values = np.ones((len(X), 1))
    yield values
    for parents, factors, growth in family:
        values = values.take(parents, axis=1)
        values *= X.take(factors, axis=1)
        values *= growth
        yield values


def of_sparse(X: sp.csr_array, degree: int) -> Iterator[sp.csr_array]:
    """Like `of_dense`, with only the products of stored entries.

    A monomial's column follows from its parent's, so the highest degree is never listed in full.
    """
    n_rows, width = X.shape
    values = np.ones(n_rows)
    starts = np.arange(n_rows + 1)
    columns = np.zeros(n_rows, np.intp)
    yield sp.csr_array((values, columns, starts), shape=(n_rows, 1))
    lasts = [np.zeros(1, np.intp)] + [full.factors for full in of_full_row(width, degree - 1)]
    for last, stored in zip(lasts[:degree], generations(X.indptr, degree), strict=True):
        ends = np.cumsum(width - last)  # Each parent's children end here.
        values = values[stored.parents] * X.data[stored.factors] * stored.growth
        columns = (ends[columns] - width)[stored.parents] + X.indices[stored.factors]
        starts = np.searchsorted(stored.parents, starts)
        yield sp.csr_array((values, columns, starts), shape=(n_rows, ends[-1]))


def names(inputs: Sequence[str], degree: int) -> Iterator[list[str]]:
    """Like `of_dense`, with names such as "a^2 b"."""
    yield ["1"]
    # A part holds the name up to the last column, that column, and its power.
    parts = [("", -1, 0)]
    spelt = [""]
    for parents, factors, _ in of_full_row(len(inputs), degree):
        children = []
        for parent, column in zip(parents.tolist(), factors.tolist(), strict=True):
            head, last, power = parts[parent]
            if column == last:
                children.append((head, column, power + 1))
            else:
                children.append((f"{spelt[parent]} " if spelt[parent] else "", column, 1))
        parts = children
        spelt = [f"{head}{inputs[at]}" + (f"^{n}" if n > 1 else "") for head, at, n in parts]
        yield spelt
