"""The whole matrix k(X, Y)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics.pairwise import check_pairwise_arrays

from widemargin.panels import CompiledMap, Layout, Tiler, padded

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel


def kernel_matrix(kernel: Kernel, X: Any, Y: Any) -> np.ndarray:
    X, Y = check_pairwise_arrays(X, Y, dtype=np.float64)
    values = []
    for leaf in kernel.leaves():
        layout = Layout(leaf.embed(X), leaf.metric, leaf.is_stationary, leaf.sharpness)
        out = np.empty((X.shape[0], padded(Y.shape[0])))
        rows, centres = np.arange(Y.shape[0]), np.arange(X.shape[0])
        source = layout.arrange(leaf.embed(Y))
        Tiler(layout, CompiledMap()).block(source, rows, layout.rows, centres, out)
        values.append(leaf.map(out[:, : len(rows)], np))
    return kernel.combine(values)
