"""The whole matrix k(X, Y), a cache-sized tile at a time, so that nothing else is as large."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_array

from widemargin.kernels.columns import canonical
from widemargin.panels import CompiledMap, Layout, Tiler, padded
from widemargin.runtime import parallel_map, scratch

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel, MetricKernel

TILE_VALUES = 1 << 16  # half a megabyte: in cache, yet long enough to hide Python
TILE_WIDTH = 512
COSTLY = 2.0  # ns a value: from here, packing rows less often gains more than staying in cache


def kernel_matrix(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    """Check X and Y, and return k(X, Y)."""
    same = Y is None or Y is X
    X = _checked(X, "X")
    Y = X if same else _checked(Y, "Y")
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}; they must agree.")
    out = np.empty((X.shape[0], Y.shape[0]))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if Y.shape[0] < min(X.shape[0], padded(1)):  # so few rows would leave vector lanes empty
            _fill(kernel, Y, X, out.T)
        else:
            _fill(kernel, X, Y, out)
    return out


def _checked(X: Any, name: str) -> Any:
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.size
    if plain and math.isfinite(np.einsum("ij->", X)):
        return X  # scikit-learn's check takes longer than a small matrix
    return canonical(check_array(X, accept_sparse="csr", dtype=np.float64, input_name=name))


def _fill(kernel: Kernel, X: Any, Y: Any, out: np.ndarray) -> None:
    leaves = [_LeafTiles(leaf, X, Y, slot) for slot, leaf in enumerate(kernel.leaves())]
    width = min(out.shape[1], TILE_WIDTH)
    costly = max(leaf.tiler.cost(True) for leaf in leaves) > COSTLY
    height = TILE_VALUES // padded(width) * (8 if costly else 1)

    def write(corner: tuple[int, int]) -> None:
        top, left = corner
        tile = out[top : top + height, left : left + width]
        lines, columns = np.arange(top, top + len(tile)), np.arange(left, left + tile.shape[1])
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            values = kernel.combine([leaf.values(lines, columns) for leaf in leaves])
            if not math.isfinite(np.einsum("ij->", values)):
                raise ValueError(
                    f"The values of {kernel!r} are not finite in float64 on these rows. Scale "
                    "the features, for example with StandardScaler."
                )
        tile[:] = values

    parallel_map(write, list(product(range(0, len(out), height), range(0, out.shape[1], width))))


class _LeafTiles:
    """One leaf between two matrices, in a layout planned from the longer."""

    def __init__(self, leaf: MetricKernel, X: Any, Y: Any, slot: int) -> None:
        self.leaf, self.compiled, self.buffer = leaf, leaf.compiled_map(), f"leaf {slot}"
        longer, shorter = (X, Y) if X.shape[0] >= Y.shape[0] else (Y, X)
        layout = Layout(leaf.embed(longer), leaf.metric, leaf.shiftable, leaf.sharpness)
        other = layout.rows if X is Y else layout.arrange(leaf.embed(shorter))
        self.left, self.right = (layout.rows, other) if longer is X else (other, layout.rows)
        self.tiler = Tiler(layout, self.compiled or CompiledMap())

    def values(self, lines: np.ndarray, columns: np.ndarray) -> np.ndarray:
        room = scratch(self.buffer, (len(lines), padded(len(columns))), np.float64)
        self.tiler.block(self.right, columns, self.left, lines, room)
        tile = room[:, : len(columns)]
        return tile if self.compiled else self.leaf.map(tile, np)
