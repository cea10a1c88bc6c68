"""Kernels of the dot product s = x·z."""

from __future__ import annotations

from typing import Any, ClassVar

from widemargin.kernels.base import CompiledMap, MetricKernel
from widemargin.rules import DEGREE, FINITE, NOT_NEGATIVE


class Linear(MetricKernel):
    """The linear kernel, x·z."""

    metric = "dot"
    is_positive_definite = True

    def map(self, values: Any, xp: Any) -> Any:
        return values

    def compiled_map(self) -> CompiledMap:
        return CompiledMap()


class Polynomial(MetricKernel):
    """The polynomial kernel, (gamma x·z + coef0) ** degree. Positive definite if coef0 ≥ 0.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, default=1.0
    coef0 : float, default=0.0
    """

    metric = "dot"
    rules: ClassVar = {"degree": DEGREE, "gamma": NOT_NEGATIVE, "coef0": FINITE}

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def is_positive_definite(self) -> bool:
        return self.coef0 >= 0 or self.degree == 0

    def map(self, values: Any, xp: Any) -> Any:
        return (self.gamma * values + self.coef0) ** self.degree

    def compiled_map(self) -> CompiledMap:
        return CompiledMap.power(self.gamma, self.coef0, self.degree)


class Sigmoid(MetricKernel):
    """The sigmoid kernel, tanh(gamma x·z + coef0).

    It is not positive definite, so a fit may end in a local optimum.

    Parameters
    ----------
    gamma : float, default=1.0
    coef0 : float, default=0.0
    """

    metric = "dot"
    rules: ClassVar = {"gamma": NOT_NEGATIVE, "coef0": FINITE}

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    def map(self, values: Any, xp: Any) -> Any:
        return xp.tanh(self.gamma * values + self.coef0)


class Exponentiated(MetricKernel):
    """The exponentiated dot product, exp(gamma x·z): the RBF kernel without normalisation.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    metric = "dot"
    is_positive_definite = True
    rules: ClassVar = {"gamma": NOT_NEGATIVE}

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def map(self, values: Any, xp: Any) -> Any:
        return xp.exp(self.gamma * values)
