"""Kernels made of kernels: sums, products and multiples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from widemargin.kernels.base import Kernel, MetricKernel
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
