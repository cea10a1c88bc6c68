"""The whole matrix k(X, Y), a cache-sized tile at a time, so that nothing else is as large."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_array

from widemargin.kernels.columns import canonical
from widemargin.kernels.tiles import TILE_WIDTH, KernelTiles, Source
from widemargin.panels import padded
from widemargin.runtime import parallel_map

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel


def kernel_matrix(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    """Check X and Y, and return k(X, Y)."""
    same = Y is None or Y is X
    X = _checked(X, "X")
    Y = X if same else _checked(Y, "Y")
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}; they must agree.")
    # The longer matrix tells more about the columns, so it plans their layout.
    if X.shape[0] >= Y.shape[0]:
        tiles = KernelTiles(kernel, X)
        left, right = tiles.own, tiles.own if same else tiles.adopt(Y)
    else:
        tiles = KernelTiles(kernel, Y)
        left, right = tiles.adopt(X), tiles.own
    out = np.empty((X.shape[0], Y.shape[0]))
    if Y.shape[0] < min(X.shape[0], padded(1)):  # so few columns would leave vector lanes empty
        _fill(tiles, right, left, out.T)
    else:
        _fill(tiles, left, right, out)
    return out


def _checked(X: Any, name: str) -> Any:
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.size
    if plain and math.isfinite(np.einsum("ij->", X)):
        return X  # scikit-learn's check takes longer than a small matrix
    return canonical(check_array(X, accept_sparse="csr", dtype=np.float64, input_name=name))


def _fill(tiles: KernelTiles, left: Source, right: Source, out: np.ndarray) -> None:
    height = tiles.height(out.shape[1], True)

    def write(corner: tuple[int, int]) -> None:
        top, start = corner
        target = out[top : top + height, start : start + TILE_WIDTH]
        lines, columns = top + np.arange(len(target)), start + np.arange(target.shape[1])
        values = tiles.tile(left, lines, right, columns, True)
        tiles.refuse_infinite(values)
        target[:] = values

    corners = product(range(0, len(out), height), range(0, out.shape[1], TILE_WIDTH))
    parallel_map(write, list(corners))
