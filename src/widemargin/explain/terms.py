"""The search for the largest terms of decision values, on the compiled loop."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from widemargin.arrays import count_rows, take_rows
from widemargin.compiled.attribution import keep_largest
from widemargin.engines import padded
from widemargin.explain.unwrapping import Contrast, Subject
from widemargin.kernels import Kernel
from widemargin.runtime import parallel_map

# A thread holds this many similarities at a time, so that they are read back from the cache.
TILE_VALUES = 1 << 18
ABSENT = -1


class Terms(NamedTuple):
    """The largest terms with positive coefficients and with negative ones, for each row.

    Attributes
    ----------
    contrast : Contrast
    entries : ndarray of shape (n_rows, 2 * width)
        Positions among the entries of the coefficient matrix, or `ABSENT`.
    similarities : ndarray of shape (n_rows, 2 * width)
    totals : ndarray of shape (n_rows, 2)
        The sum of all the terms with positive coefficients, and of those with negative ones.
    """

    contrast: Contrast
    entries: np.ndarray
    similarities: np.ndarray
    totals: np.ndarray


def largest_terms(subject: Subject, X: Any, given: Contrast | None, top: int | None) -> Terms:
    """Find up to `top` terms of either sign for rows that are already transformed.

    Unless the contrast is `given`, the classes are elected from the same similarities, so that the
    kernel is evaluated only once.
    """
    expansion = subject.expansion
    matrix = expansion.coefficients
    n_rows, n_outputs = count_rows(X), matrix.shape[1]
    # Each output's entries are regrouped as two runs: the positive ones, then the negative.
    runs = 2 * np.repeat(np.arange(n_outputs), np.diff(matrix.indptr)) + (matrix.data < 0)
    order = np.argsort(runs, kind="stable")
    lengths = np.bincount(runs, minlength=2 * n_outputs)
    centres = matrix.indices[order].astype(np.intp)
    regrouped = np.r_[0, np.cumsum(lengths)].astype(np.intp), centres, matrix.data[order]
    width = int(min(top or np.inf, lengths.max()))
    entries = np.full((2, n_rows, width), ABSENT)
    similarities = np.zeros((2, n_rows, width))
    totals = np.zeros((2, n_rows))
    leaders = np.empty((n_rows, 2), np.intp)
    size = padded(TILE_VALUES // max(matrix.shape[0], 1) + 1)

    def search(start: int) -> None:
        span = slice(start, start + size)
        tile = expansion.similarities(take_rows(X, np.arange(*span.indices(n_rows)))).T
        if given is None:
            leaders[span] = subject.leaders(matrix.T @ tile + expansion.intercept[:, None])
            outputs = subject.between(leaders[span]).outputs
        else:
            outputs = given.outputs[span]
        each_row = np.arange(len(outputs))[:, None]
        for side in range(2):
            found = entries[side, span]
            sizes = np.full(found.shape, -1.0)
            keep_largest(tile, regrouped, 2 * outputs + side, totals[side, span], sizes, found)
            similarities[side, span] = np.where(found == ABSENT, 0, tile[centres[found], each_row])
            found[:] = np.where(found == ABSENT, ABSENT, order[found])

    if width == 0:
        given = given or subject.contrast(X)
    else:
        at_once = None if isinstance(expansion.kernel, Kernel | str) else 1  # It may be unsafe.
        parallel_map(search, range(0, n_rows, size), at_once)
    contrast = given or subject.between(leaders)
    return Terms(contrast, np.hstack(list(entries)), np.hstack(list(similarities)), totals.T)
