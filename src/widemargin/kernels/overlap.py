"""Kernels of intersection over union: Tanimoto and MinMax.

Both are s / (a − s), where s is the rows' overlap and a is the sum of their sizes, and a row's size
is its overlap with itself (Ralaivola, Swamidass, Saigo and Baldi, 2005). Their base metric is the
Jaccard distance, which is 1 minus that ratio.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.arrays import sparse_if_mostly_zero
from widemargin.kernels.base import CompiledMap, MetricKernel, refuse_negative

TINY = float(np.finfo(np.float64).tiny)


def jaccard_distance(overlaps: Any, sizes: Any) -> Any:
    """Return 1 − s / (a − s), or 0 between two empty rows, for float64 arrays of any kind."""
    unions = sizes - overlaps
    return abs(unions - overlaps) / (unions + TINY)


class Overlap(MetricKernel):
    """Base class of the kernels that are 1 minus a Jaccard distance."""

    is_positive_definite = True
    takes_integers = True

    def embed(self, X: Any) -> Any:
        # The engines read zeros several times faster as the integers that they are than as floats.
        is_integer = isinstance(X, np.ndarray) and X.dtype.kind in "biu"
        return sparse_if_mostly_zero(X) if is_integer else X

    def map(self, values: Any, xp: Any) -> Any:
        return 1 - values

    def compiled_map(self) -> CompiledMap:
        return CompiledMap.power(-1, 1, 1)


class Tanimoto(Overlap):
    """The Tanimoto kernel, x·z / (‖x‖² + ‖z‖² − x·z).

    On binary fingerprints it is the Jaccard index: the number of bits that both rows have, divided
    by the number that either has. Two rows of zeros have a similarity of 1.
    """

    metric = "tanimoto"


class MinMax(Overlap):
    """The MinMax kernel, Σ min(xᵢ, zᵢ) / Σ max(xᵢ, zᵢ), for non-negative features such as counts.

    On binary features it equals `Tanimoto`. Two rows of zeros have a similarity of 1.
    """

    metric = "minmax"

    def embed(self, X: Any) -> Any:
        return refuse_negative(super().embed(X), "MinMax")
