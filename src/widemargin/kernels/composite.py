"""Kernels made of other kernels: sums, products, multiples, and kernels on transformed features."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from widemargin.arrays import divide_columns, take_columns
from widemargin.kernels.base import CompiledMap, Kernel, MetricKernel
from widemargin.rules import POSITIVE, Rule, enforce

KERNEL: Rule = lambda v: isinstance(v, Kernel), "a kernel object"
_FACTOR: Rule = (
    lambda v: isinstance(v, Kernel) and not v.needs_intercept,
    "a kernel with no part that is only conditionally positive definite (such kernels, like Power "
    "and Log, may be added or scaled but not multiplied)",
)


class Composite(Kernel):
    """A kernel with other kernels among its parameters."""

    @property
    def parts(self) -> list[Kernel]:
        """The kernels directly inside this one."""
        return [value for name in self.rules if isinstance(value := getattr(self, name), Kernel)]

    @property
    def is_positive_definite(self) -> bool:
        return all(part.is_positive_definite for part in self.parts)

    @property
    def needs_intercept(self) -> bool:
        return any(part.needs_intercept for part in self.parts)

    @property
    def is_stationary(self) -> bool:
        return all(part.is_stationary for part in self.parts)

    def leaves(self) -> Sequence[MetricKernel]:
        self._recheck()
        return [leaf for part in self.parts for leaf in part.leaves()]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``k1__gamma`` names one part's; ``gamma``, every part's that has it."""
        for name in [name for name in params if name not in self.rules]:
            if owners := [part for part in self.parts if _has(part, name)]:
                value = params.pop(name)
                for part in owners:
                    part.set_params(**{name: value})
        super().set_params(**params)
        self._recheck()
        return self

    def _recheck(self) -> None:
        """A part or a list may have changed inside since it was set."""
        for name, rule in self.rules.items():
            enforce(self, name, getattr(self, name), rule)


def _has(kernel: Kernel, name: str) -> bool:
    if name in kernel.rules:
        return True
    if isinstance(kernel, Composite):
        return any(_has(part, name) for part in kernel.parts)
    return name in kernel.get_params(deep=False)


class Pair(Composite):
    """An operation on two kernels."""

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2

    def _operands(self, values: Sequence[Any]) -> tuple[Any, Any]:
        split = _count_leaves(self.k1)
        return self.k1.combine(values[:split]), self.k2.combine(values[split:])


def _count_leaves(kernel: Kernel) -> int:
    """``len(kernel.leaves())``, without building them for every tile."""
    if isinstance(kernel, Composite):
        return sum(map(_count_leaves, kernel.parts))
    return len(kernel.leaves())


class Sum(Pair):
    """k1(x, z) + k2(x, z), which ``k1 + k2`` makes.

    Parameters
    ----------
    k1, k2 : Kernel
    """

    rules: ClassVar = {"k1": KERNEL, "k2": KERNEL}

    def combine(self, values: Sequence[Any]) -> Any:
        first, second = self._operands(values)
        return first + second

    def summands(self) -> list[tuple[float, Kernel]]:
        return self.k1.summands() + self.k2.summands()


class Product(Pair):
    """k1(x, z) k2(x, z), which ``k1 * k2`` makes.

    Parameters
    ----------
    k1, k2 : Kernel
        With no part that is only conditionally positive definite.
    """

    rules: ClassVar = {"k1": _FACTOR, "k2": _FACTOR}

    def combine(self, values: Sequence[Any]) -> Any:
        first, second = self._operands(values)
        return first * second


class Scaled(Composite):
    """factor k(x, z), which ``factor * k`` makes.

    Parameters
    ----------
    kernel : Kernel
    factor : float
        Above 0.
    """

    rules: ClassVar = {"kernel": KERNEL, "factor": POSITIVE}

    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel = kernel
        self.factor = factor

    def combine(self, values: Sequence[Any]) -> Any:
        return self.factor * self.kernel.combine(values)

    def summands(self) -> list[tuple[float, Kernel]]:
        return [(self.factor * weight, term) for weight, term in self.kernel.summands()]


# ---- Kernels on transformed features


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


class TransformedKernel(Composite):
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
        return [TransformedLeaf(leaf, self) for leaf in super().leaves()]

    def combine(self, values: Sequence[Any]) -> Any:
        return self.kernel.combine(values)

    def summands(self) -> list[tuple[float, Kernel]]:
        return [(weight, self._around(term)) for weight, term in self.kernel.summands()]

    def _around(self, term: Kernel) -> Kernel:
        view = type(self)(**{**self.get_params(deep=False), "kernel": term})
        return TransformedLeaf(term, view) if isinstance(term, MetricKernel) else view


class LengthScaled(TransformedKernel):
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
        return divide_columns(X, lengths)


class OnColumns(TransformedKernel):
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
        return take_columns(X, self.sources(X.shape[1]))


class TransformedLeaf(MetricKernel):
    """A leaf as it acts from inside a view: the same map, after the view's embedding."""

    def __init__(self, leaf: MetricKernel, view: TransformedKernel) -> None:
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
