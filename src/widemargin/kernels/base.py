"""What every kernel can do, and what an engine needs to know of it.

A kernel is a combination of *leaves*, and a leaf is a scalar map of a base metric:

    k(x, z) = combine(map(metric(embed(x), embed(z))) for each leaf)

`embed`, `map` and `combine` work on the arrays of any array-API namespace, and leave their
arguments as they are.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.compiled import tiles
from widemargin.rules import Rule, enforce, is_real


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
    """A similarity between rows.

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
    rules : dict
        For each parameter's name, a test of its value and the requirement in words.
    """

    rules: ClassVar[Mapping[str, Rule]] = {}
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
        return _composites().OnColumns(deepcopy(self), np.atleast_1d(columns).tolist())

    def with_length_scale(self, length_scale: Any) -> Kernel:
        """Return this kernel on features divided by a number, or by one number each."""
        return _composites().LengthScaled(deepcopy(self), np.asarray(length_scale).tolist())

    # Operands are copied, so that tuning one part of ``k + k`` leaves the other alone.
    def __add__(self, other: Any) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return _composites().Sum(deepcopy(self), deepcopy(other))

    def __mul__(self, other: Any) -> Kernel:
        if isinstance(other, Kernel):
            return _composites().Product(deepcopy(self), deepcopy(other))
        return _composites().Scaled(deepcopy(self), other) if is_real(other) else NotImplemented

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
    """A scalar map of one of the metrics "dot", "sqeuclidean", "manhattan" and "chi2".

    To add a kernel, subclass this, name the `metric`, store the constructor's parameters under
    their own names, and write `map`.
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


def _composites() -> Any:
    """The package, for the kernels that are made of kernels: their modules import this one."""
    return import_module(__package__)
