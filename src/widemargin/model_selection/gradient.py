"""How steeply a fitted RBF function changes along each feature.

For f(x) = Σᵢ cᵢ exp(−gamma ‖x − zᵢ‖²) + b, the gradient is

    ∇f(x) = 2 gamma Σᵢ cᵢ k(x, zᵢ) (zᵢ − x),

so it takes one block of kernel values from the engine, and a product with the support vectors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.estimators.pairs import pair_positions
from widemargin.expansion import Expansion
from widemargin.model_selection.log_loss import margins_of

# The gradients of a batch of rows are dense, so a batch has about this many entries: 16 MB.
BATCH_VALUES = 1 << 21


def rms_gradient(
    function: Expansion, X: Any, classes: np.ndarray, n_classes: int, weights: np.ndarray
) -> np.ndarray:
    """Return the root mean square over the rows of ∂f/∂x, of shape (n_features,).

    With more than two classes, a row's f is that of its own class, whose position is in `classes`,
    against its closest rival. That is the boundary on which its label depends.
    """
    centres = function.centres
    total = np.zeros(X.shape[1])
    size = max(BATCH_VALUES // max(centres.shape), 1)
    for start in range(0, X.shape[0], size):
        batch = slice(start, start + size)
        rows = X[batch]
        similarities = function.similarities(rows)
        outputs = np.zeros(rows.shape[0], int)
        if n_classes > 2:
            decisions = similarities @ function.coefficients + function.intercept
            outputs = closest_pairs(decisions, classes[batch], n_classes)
        terms = similarities * function.coefficients[:, outputs].T.toarray()
        dense = rows.toarray() if sp.issparse(rows) else rows
        gradients = terms @ centres - terms.sum(axis=1, keepdims=True) * dense
        total += weights[batch] @ gradients**2
    return 2 * function.kernel.gamma * np.sqrt(total / weights.sum())


def closest_pairs(decisions: np.ndarray, classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return for each row the pair of its own class in which it has the smallest margin."""
    row, rival = np.nonzero(classes[:, None] != np.arange(n_classes))
    margins = margins_of(decisions, row, classes[row], rival, n_classes)
    closest = margins.reshape(len(classes), -1).argmin(axis=1)
    return pair_positions(classes, closest + (closest >= classes), n_classes)
