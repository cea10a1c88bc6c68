"""The whole matrix k(X, Y), a cache-sized tile at a time, so that nothing else is as large."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.extmath import safe_sparse_dot

from widemargin.engines.cpu.buffers import padded
from widemargin.engines.cpu.composite_tiles import TILE_WIDTH, KernelTiles, Source, refuse_infinite
from widemargin.kernels.columns import canonical
from widemargin.kernels.maps import CompiledMap
from widemargin.runtime import parallel_map

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel

BLAS_WIDTH = 200  # features: from here BLAS gains more than a second pass over the matrix loses
MAPPED_VALUES = 1 << 16  # at once in that pass


def kernel_matrix(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    """Check X and Y, and return k(X, Y)."""
    same = Y is None or Y is X
    if hasattr(X, "columns") and hasattr(Y, "columns") and list(X.columns) != list(Y.columns):
        raise ValueError("X and Y must have the same column names, in the same order.")
    X = _checked(X, "X")
    Y = X if same else _checked(Y, "Y")
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features and Y has {Y.shape[1]}; they must agree.")
    first, *others = kernel.leaves()
    if not others and first.metric == "dot":
        A = first.embed(X)
        B = A if same else first.embed(Y)
        # The linear kernel, whose matrix is the product itself.
        plain = kernel is first and first.compiled_map() == CompiledMap()
        if _suits_library(A, B, plain):
            return _from_product(kernel, A, B, plain)
    return _from_tiles(kernel, X, Y)


def _suits_library(A: Any, B: Any, plain: bool) -> bool:
    """Whether a matrix product of BLAS or SciPy would beat the tiles."""
    if not (sp.issparse(A) or sp.issparse(B)):
        return plain or A.shape[1] >= BLAS_WIDTH
    if not (plain and sp.issparse(A) and sp.issparse(B)) or A.shape[1] > 8 * (A.nnz + B.nnz):
        return False
    in_a, in_b = (np.bincount(M.indices, minlength=M.shape[1]) for M in (A, B))
    return bool(in_a @ in_b < A.shape[0] * B.shape[0])  # most pairs of rows share no column


def _from_product(kernel: Kernel, A: Any, B: Any, plain: bool) -> np.ndarray:
    with np.errstate(all="ignore"):
        out = safe_sparse_dot(A, B.T, dense_output=True) if sp.issparse(A) else A @ B.T
    if plain and math.isfinite(_squared_size(A) + _squared_size(B)):  # these bound every product
        return out
    (leaf,) = kernel.leaves()
    step = MAPPED_VALUES // out.shape[1] + 1

    def finish(top: int) -> None:
        with np.errstate(all="ignore"):
            values = kernel.combine([leaf.map(out[top : top + step], np)])
        refuse_infinite(kernel, values)
        out[top : top + step] = values

    parallel_map(finish, range(0, len(out), step))
    return out


def _squared_size(X: Any) -> float:
    entries = X.data[None] if sp.issparse(X) else X
    return float(np.einsum("ij,ij->", entries, entries))


def _from_tiles(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    # The longer matrix tells more about the columns, so it plans their layout.
    if X.shape[0] >= Y.shape[0]:
        tiles = KernelTiles(kernel, X)
        left = tiles.own
        right = tiles.own if X is Y else tiles.adopt(Y)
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
        lines = top + np.arange(len(target))
        columns = start + np.arange(target.shape[1])
        values = tiles.tile(left, lines, right, columns, True)
        refuse_infinite(tiles.kernel, values)
        target[:] = values

    corners = product(range(0, len(out), height), range(0, out.shape[1], TILE_WIDTH))
    parallel_map(write, list(corners))
