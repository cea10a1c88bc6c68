"""The four kernels that LIBSVM and scikit-learn have."""

from __future__ import annotations

from typing import Any

from widemargin.kernels.base import MetricKernel
from widemargin.panels import CompiledMap


class Linear(MetricKernel):
    """x·z."""

    metric = "dot"

    def map(self, values: Any, xp: Any) -> Any:
        return values

    def compiled_map(self) -> CompiledMap:
        return CompiledMap()


class Polynomial(MetricKernel):
    """(gamma x·z + coef0) ** degree."""

    metric = "dot"

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def map(self, values: Any, xp: Any) -> Any:
        return (self.gamma * values + self.coef0) ** self.degree

    def compiled_map(self) -> CompiledMap:
        return CompiledMap.power(self.gamma, self.coef0, self.degree)


class Sigmoid(MetricKernel):
    """tanh(gamma x·z + coef0)."""

    metric = "dot"

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    def map(self, values: Any, xp: Any) -> Any:
        return xp.tanh(self.gamma * values + self.coef0)


class RBF(MetricKernel):
    """exp(−gamma ‖x − z‖²)."""

    metric = "sqeuclidean"

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def map(self, values: Any, xp: Any) -> Any:
        return xp.exp(-self.gamma * values)

    def compiled_map(self) -> CompiledMap:
        return CompiledMap.decay(self.gamma)

    @property
    def sharpness(self) -> float:
        return self.gamma
