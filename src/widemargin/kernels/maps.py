"""The scalar maps that reach the compiled tiles as an opcode and constants."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widemargin.compiled import tiles

MOST_DECAY_ERROR = 1e-3  # up to here, a mean of float32 values is itself right within a tenth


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

    def sizes(self, squared_lengths: np.ndarray) -> np.ndarray:
        """For a power, the root of each row's bound over the largest."""
        bases = abs(self.scale) * squared_lengths + abs(self.offset)
        return (bases / (bases.max() or 1)) ** (self.degree / 2)


def decay_error(rounding: float, means: np.ndarray) -> np.ndarray:
    """Bound the error of weighted means of a decay's values, each of which is within `rounding`.

    The error of a value k = exp(−t) is k times that of t, which grows no faster than t does. So it
    is at most `rounding` × min(1, k (1 − 2 log k)). That is concave, so it holds for a mean too.
    """
    k = np.clip(1.2 * means, 2.0**-50, 0.3)  # at 0.3 it has reached 1
    return rounding * k * (1 - 2 * np.log(k)) + 2.0**-50  # values near 0 may be dropped
