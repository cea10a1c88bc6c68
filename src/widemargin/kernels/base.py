"""What an engine needs to know of a kernel.

A kernel is a combination of *leaves*, and a leaf is a scalar map of a base metric:

    k(x, z) = combine(map(metric(embed(x), embed(z))) for each leaf)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator

from widemargin.panels import CompiledMap


class Kernel(BaseEstimator, ABC):
    """A similarity between rows."""

    @abstractmethod
    def leaves(self) -> Sequence[MetricKernel]:
        """Return the kernels that this one is made of."""

    @abstractmethod
    def combine(self, values: Sequence[Any]) -> Any:
        """Return this kernel's values from those of its leaves."""


class MetricKernel(Kernel):
    """A scalar map of one of the metrics "dot", "sqeuclidean", "manhattan" and "chi2"."""

    metric: str

    @abstractmethod
    def map(self, values: Any, xp: Any) -> Any:
        """Map an array of the metric's values, with the array namespace `xp`."""

    def compiled_map(self) -> CompiledMap | None:
        """Return the same map in a form that the compiled tiles apply, if it has one."""
        return None

    def embed(self, X: Any) -> Any:
        """Return the features that the metric is taken on."""
        return X

    @property
    def sharpness(self) -> float:
        """The map's steepest slope, relative to its values: what an error in the metric costs."""
        return float("inf")

    def leaves(self) -> Sequence[MetricKernel]:
        return [self]

    def combine(self, values: Sequence[Any]) -> Any:
        return values[0]
