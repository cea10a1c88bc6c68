"""The scalar maps that reach the compiled tiles as an opcode and constants."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widemargin.compiled import tiles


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
