"""Rules for the valid values of parameters, and the error for an invalid one."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_DEGREE = 10_000  # the power is taken by repeated multiplication

Rule = tuple[Callable[[Any], bool], str]  # a test, and what it asks for in words


class InvalidParameterError(ValueError, TypeError):
    """Error for a parameter of the wrong type or value. Like scikit-learn's, it is both kinds."""


def is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def is_real(value: Any) -> bool:
    return type(value) in (float, int) or isinstance(value, Real)


def is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, Integral)


FINITE: Rule = lambda v: is_real(v) and -math.inf < v < math.inf, "a finite number"
POSITIVE: Rule = lambda v: is_real(v) and 0 < v < math.inf, "a finite number above 0"
NOT_NEGATIVE: Rule = lambda v: is_real(v) and 0 <= v < math.inf, "a finite number, 0 or more"
FRACTION: Rule = lambda v: is_real(v) and 0 < v <= 1, "a number above 0 and at most 1"
FLAG: Rule = is_flag, "True or False"
DEGREE: Rule = (
    lambda v: is_whole(v) and 0 <= v <= MAX_DEGREE,
    f"an integer from 0 to {MAX_DEGREE}",
)


def enforce(owner: Any, name: str, value: Any, rule: Rule) -> None:
    """Raise an error that names the parameter, if its value breaks the rule."""
    allows, expected = rule
    if not allows(value):
        raise InvalidParameterError(
            f"The {name!r} parameter of {type(owner).__name__} must be {expected}. "
            f"Got {value!r} instead."
        )
