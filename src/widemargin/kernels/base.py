"""The base classes of kernels, and the kernels that are made of other kernels.

A kernel is a combination of *leaves*, and a leaf is a scalar map of a base metric:

    k(x, z) = combine(map(metric(embed(x), embed(z))) for each leaf)

`embed`, `map` and `combine` work on the arrays of any array-API namespace, and leave their
arguments as they are.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.arrays import divide_columns, has_negative, take_columns
from widemargin.compiled import tiles
from widemargin.rules import POSITIVE, Rule, enforce, is_real


class CompiledMap(NamedTuple):
    """A scalar map that the tiles apply themselves."""

    opcode: int = tiles.IDENTITY
    scale: float = 1.0
    offset: float = 0.0
    degree: int = 1

    @classmethod
    def decay(cls, rate: float) -> CompiledMap:
        """exp(−rate v), for v ≥ 0."""
        return cls(tiles.DECAY, -rate * math.log2(math.e))

    @classmethod
    def power(cls, scale: float, offset: float, degree: int) -> CompiledMap:
        """(scale v + offset) ** degree."""
        return cls(tiles.POWER, float(scale), float(offset), int(degree))

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.opcode == tiles.DECAY:
            return np.exp2(self.scale * values)
        return (self.scale * values + self.offset) ** self.degree

    def row_scales(self, squared_lengths: np.ndarray) -> np.ndarray:
        """For a power, return the root of the bound on each row's k(x, x), over the largest."""
        bases = abs(self.scale) * squared_lengths + abs(self.offset)
        return (bases / (bases.max() or 1)) ** (self.degree / 2)


class Kernel(BaseEstimator, ABC):
    """Base class of all kernels, which measure the similarity of two rows.

    Kernels can be added, multiplied, and scaled by a positive number. They are equal when their
    classes and parameters are. A parameter is checked whenever it is set.

    Attributes
    ----------
    is_positive_definite : bool
        Whether every kernel matrix is sure to have no negative eigenvalue.
    needs_intercept : bool
        Whether the kernel is only conditionally positive definite, or has such a part. It is then
        valid in an SVM, thanks to the intercept, but cannot be multiplied or whitened.
    is_stationary : bool
        Whether k(x, z) depends on x − z alone.
    takes_features : bool
        Whether its input is a matrix of numbers. Only such kernels can be combined.
    takes_integers : bool
        Whether an array of integers or Booleans reaches `embed` as it is, without a copy in floats.
    rules : dict
        For each parameter's name, a test of its value and the requirement in words.
    """

    rules: ClassVar[Mapping[str, Rule]] = {}
    takes_features = True
    takes_integers = False
    __array_ufunc__ = None  # so that a NumPy number times a kernel comes to `__rmul__`

    @property
    def is_positive_definite(self) -> bool:
        return False

    @property
    def needs_intercept(self) -> bool:
        return False

    @property
    def is_stationary(self) -> bool:
        return False

    @abstractmethod
    def leaves(self) -> Sequence[MetricKernel]:
        """Return the kernels that this one is made of, each with its own view of the features."""

    @abstractmethod
    def combine(self, values: Sequence[Any]) -> Any:
        """Return this kernel's values from those of its leaves."""

    def summands(self) -> list[tuple[float, Kernel]]:
        """Return this kernel as a weighted sum, each of whose terms is a leaf or a product."""
        return [(1.0, self)]

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        """Return the kernel matrix.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows_X, n_features)
        Y : array-like or sparse matrix of shape (n_rows_Y, n_features), default=X

        Returns
        -------
        float64 ndarray of shape (n_rows_X, n_rows_Y)
        """
        # Kernels are mathematics only. This convenience is their one call up to an engine.
        from widemargin.engines.cpu.kernel_matrix import kernel_matrix

        return kernel_matrix(self, X, Y)

    def on(self, columns: Any) -> Kernel:
        """Return this kernel on the columns at the given positions only."""
        return OnColumns(deepcopy(self), np.atleast_1d(columns).tolist())

    def with_length_scale(self, length_scale: Any) -> Kernel:
        """Return this kernel on features divided by a number, or by one number each."""
        return LengthScaled(deepcopy(self), np.asarray(length_scale).tolist())

    # Operands are copied, so that tuning one part of ``k + k`` leaves the other alone.
    def __add__(self, other: Any) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return Sum(deepcopy(self), deepcopy(other))

    def __mul__(self, other: Any) -> Kernel:
        if isinstance(other, Kernel):
            return Product(deepcopy(self), deepcopy(other))
        return Scaled(deepcopy(self), other) if is_real(other) else NotImplemented

    __rmul__ = __mul__

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.rules:
            # A NumPy number would promote float32 tiles, and other namespaces refuse it.
            value = value.item() if isinstance(value, np.generic) else value
            enforce(self, name, value, self.rules[name])
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        if type(self) is not type(other):
            return False
        theirs = other.get_params(deep=False)
        return all(
            value == theirs[name]
            if isinstance(value, Kernel)
            else np.array_equal(value, theirs[name])
            for name, value in self.get_params(deep=False).items()
        )

    def __hash__(self) -> int:
        return hash(type(self))  # not of the parameters, which may change


class MetricKernel(Kernel):
    """Base class of the kernels that are a scalar function of a distance or a dot product.

    To add a kernel, subclass this, set `metric` to "dot", "sqeuclidean", "manhattan" or "chi2",
    store the constructor's parameters under their own names, and write `map`.
    """

    metric: str

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "map" in vars(cls):  # what a parent knew of its own map does not hold for a new one
            for name in {"compiled_map", "steepness"} - vars(cls).keys():
                setattr(cls, name, vars(MetricKernel)[name])

    @abstractmethod
    def map(self, values: Any, xp: Any) -> Any:
        """Map an array of the metric's values, with the array namespace `xp`."""

    def compiled_map(self) -> CompiledMap | None:
        """Return the same map in a form that the compiled tiles apply, if it has one."""
        return None

    def embed(self, X: Any) -> Any:
        """Return the features that the metric is taken on, from a dense or CSR matrix."""
        return X

    def sources(self, n_features: int) -> np.ndarray:
        """Return, for each column that `embed` makes, the one column of X that it depends on."""
        return np.arange(n_features)

    @property
    def steepness(self) -> float:
        """The map's steepest slope, relative to its values: what an error in the metric costs."""
        return math.inf

    @property
    def shiftable(self) -> bool:
        """Whether the metric stays the same when the embedded features are shifted."""
        return self.metric in ("sqeuclidean", "manhattan")

    @property
    def is_stationary(self) -> bool:
        return self.shiftable

    def leaves(self) -> Sequence[MetricKernel]:
        return [self]

    def combine(self, values: Sequence[Any]) -> Any:
        return values[0]


def refuse_negative(X: Any, kernel: str) -> Any:
    """Return X, unless it has a negative value."""
    if has_negative(X):
        raise ValueError(
            f"Negative values in data passed to the {kernel} kernel, which needs features of 0 or "
            "more. Scale them with MinMaxScaler(clip=True), or choose another kernel."
        )
    return X


# ---- Sums, products and multiples of kernels


def reads_features(kernel: Any) -> bool:
    """Tell a kernel object on numbers from one on sequences, and from a name or a callable."""
    return isinstance(kernel, Kernel) and kernel.takes_features


KERNEL: Rule = reads_features, "a kernel object on numeric features"
_FACTOR: Rule = (
    lambda v: reads_features(v) and not v.needs_intercept,
    "a kernel on numeric features with no part that is only conditionally positive definite (such "
    "kernels, like Power and Log, may be added or scaled but not multiplied)",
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
    """Base class of the sum and the product of two kernels."""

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
    """The sum kernel k1(x, z) + k2(x, z), which ``k1 + k2`` makes.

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
    """The product kernel k1(x, z) k2(x, z), which ``k1 * k2`` makes.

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
    """A kernel times a constant, factor × k(x, z), which ``factor * k`` makes.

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
    """A kernel on features divided by length scales, which ``k.with_length_scale(...)`` makes.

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

    def __sklearn_clone__(self) -> Kernel:
        # scikit-learn would clone thousands of length scales one by one.
        return LengthScaled(self.kernel.__sklearn_clone__(), copy(self.length_scale))

    def features(self, X: Any) -> Any:
        lengths = np.array(self.length_scale, np.float64)
        if lengths.ndim and len(lengths) != X.shape[1]:
            raise ValueError(
                f"The kernel's 'length_scale' has {len(lengths)} values, but it is given "
                f"{X.shape[1]} features."
            )
        return divide_columns(X, lengths)


class OnColumns(TransformedKernel):
    """A kernel on some columns only, k(x[columns], z[columns]), which ``k.on(columns)`` makes.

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
    """A leaf inside a `TransformedKernel`: the same map, on the transformed features."""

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
