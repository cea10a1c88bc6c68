"""A kernel on another view of the features: on some columns, or on columns with length scales."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from widemargin.kernels.algebra import KERNEL, Composite
from widemargin.kernels.base import Kernel, MetricKernel
from widemargin.kernels.columns import choose, divide
from widemargin.kernels.maps import CompiledMap
from widemargin.rules import Rule


def _numbers(value: Any, kinds: str) -> np.ndarray | None:
    """Return a number or a flat, non-empty sequence as an array, if its dtype is of these kinds."""
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return None
    return array if array.dtype.kind in kinds and array.ndim <= 1 and array.size else None


POSITIONS: Rule = (
    lambda v: (array := _numbers(v, "iu")) is not None and array.ndim == 1,
    "a non-empty list of column positions, as integers",
)
_LENGTHS: Rule = (
    lambda v: (a := _numbers(v, "iuf")) is not None and bool(((a > 0) & (a < np.inf)).all()),
    "a finite number above 0, or a list with one such number for each feature",
)


def checked_positions(columns: Any, n_features: int) -> np.ndarray:
    """Return the positions of a kernel's `columns`, counted from the start."""
    positions = np.asarray(columns)
    if len(outside := positions[(positions < -n_features) | (positions >= n_features)]):
        raise ValueError(
            f"The kernel's 'columns' include position {outside[0]}, but it is given only "
            f"{n_features} features."
        )
    return positions.astype(np.intp) % n_features


class View(Composite):
    """A kernel on features that are made column by column from the given ones."""

    kernel: Kernel
    # Whether rows that are equally far apart in a column stay so.
    keeps_differences = True

    @property
    def is_stationary(self) -> bool:
        return self.kernel.is_stationary and self.keeps_differences

    @abstractmethod
    def features(self, X: Any) -> Any:
        """Return the features that the inner kernel sees."""

    def sources(self, n_features: int) -> np.ndarray:
        """Return the column of X behind each of `features`."""
        return np.arange(n_features)

    def leaves(self) -> Sequence[MetricKernel]:
        return [ViewedLeaf(leaf, self) for leaf in super().leaves()]

    def combine(self, values: Sequence[Any]) -> Any:
        return self.kernel.combine(values)

    def summands(self) -> list[tuple[float, Kernel]]:
        return [(weight, self._around(term)) for weight, term in self.kernel.summands()]

    def _around(self, term: Kernel) -> Kernel:
        view = type(self)(**{**self.get_params(deep=False), "kernel": term})
        return ViewedLeaf(term, view) if isinstance(term, MetricKernel) else view


class LengthScaled(View):
    """k(x / length_scale, z / length_scale), which ``k.with_length_scale(...)`` makes.

    Parameters
    ----------
    kernel : Kernel
    length_scale : float or array-like of shape (n_features,)
        Above 0. The longer a feature's, the less that feature matters.
    """

    rules: ClassVar = {"kernel": KERNEL, "length_scale": _LENGTHS}

    def __init__(self, kernel: Kernel, length_scale: Any) -> None:
        self.kernel = kernel
        self.length_scale = length_scale

    def features(self, X: Any) -> Any:
        lengths = np.array(self.length_scale, np.float64)
        if lengths.ndim and len(lengths) != X.shape[1]:
            raise ValueError(
                f"The kernel's 'length_scale' has {len(lengths)} values, but it is given "
                f"{X.shape[1]} features."
            )
        return divide(X, lengths)


class OnColumns(View):
    """k(x[columns], z[columns]), which ``k.on(columns)`` makes.

    Parameters
    ----------
    kernel : Kernel
    columns : list of int
        Positions, from 0. Negative ones count from the end.
    """

    rules: ClassVar = {"kernel": KERNEL, "columns": POSITIONS}

    def __init__(self, kernel: Kernel, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    def sources(self, n_features: int) -> np.ndarray:
        return checked_positions(self.columns, n_features)

    def features(self, X: Any) -> Any:
        return choose(X, self.sources(X.shape[1]))


class ViewedLeaf(MetricKernel):
    """A leaf as it acts from inside a view: the same map, after the view's embedding."""

    def __init__(self, leaf: MetricKernel, view: View) -> None:
        self.leaf = leaf
        self.view = view
        self.metric = leaf.metric

    def embed(self, X: Any) -> Any:
        return self.leaf.embed(self.view.features(X))

    def sources(self, n_features: int) -> np.ndarray:
        outer = self.view.sources(n_features)
        return outer[self.leaf.sources(len(outer))]

    def map(self, values: Any, xp: Any) -> Any:
        return self.leaf.map(values, xp)

    def compiled_map(self) -> CompiledMap | None:
        return self.leaf.compiled_map()

    @property
    def steepness(self) -> float:
        return self.leaf.steepness

    @property
    def is_positive_definite(self) -> bool:
        return self.leaf.is_positive_definite

    @property
    def needs_intercept(self) -> bool:
        return self.leaf.needs_intercept

    @property
    def is_stationary(self) -> bool:
        return self.leaf.is_stationary and self.view.keeps_differences
