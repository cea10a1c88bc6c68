"""The lines that ``svm-train`` prints about each problem that it solved.

With coefficients β, the objective is ½‖w‖² − Σ|β| for C-SVC, ½‖w‖² + ε Σ|β| − y·β for the
regressions (where ν-SVR has no ε), and ½‖w‖² for the others.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin.estimators import SVC, SVR, NuSVC, NuSVR, pairs
from widemargin.estimators.libsvm_expansion import reorder_pairs
from widemargin.io.dual import Dual
from widemargin.unwrap import unwrap

# A coefficient within this share of its bound is at the bound.
ROUNDING = 1e-9


def training_log(model: Any, X: Any, y: np.ndarray, order: np.ndarray) -> Iterator[str]:
    """Yield the log of a fitted model, whose classes are listed in this order."""
    outputs = reorder_pairs(order)[0] if len(order) else [0]
    rhos = -Dual.of(unwrap(model)).reordered(order).intercept
    steps = np.atleast_1d(model.n_iter_)
    squared_norms = _squared_norms(model, X)
    matrix = model.expansion_.coefficients
    for output, rho in zip(outputs, rhos, strict=True):
        entries = slice(*matrix.indptr[output : output + 2])
        coefficients = matrix.data[entries]
        targets = y[model.support_[matrix.indices[entries]]]
        mass = np.abs(coefficients).sum()
        objective = squared_norms[output] / 2
        bounds = getattr(model, "C", 1.0)
        yield "*"
        yield f"optimization finished, #iter = {steps[output]}"
        if isinstance(model, SVC):
            objective -= mass
            bounds *= model.class_weight_[np.searchsorted(model.classes_, targets)]
            if np.ptp(bounds) == 0:
                yield f"nu = {mass / bounds[0] / _rows_of_pair(model, y, output):f}"
        elif isinstance(model, NuSVC):
            bounds = mass / model.nu / _rows_of_pair(model, y, output)
            yield f"C = {bounds:f}"
        elif isinstance(model, SVR):
            objective += model.epsilon * mass - targets @ coefficients
            yield f"nu = {mass / bounds / len(y):f}"
        elif isinstance(model, NuSVR):
            objective -= targets @ coefficients
        n_bounded = np.count_nonzero(np.abs(coefficients) >= (1 - ROUNDING) * bounds)
        yield f"obj = {objective:f}, rho = {rho:f}"
        yield f"nSV = {len(coefficients)}, nBSV = {n_bounded}"
    if len(order):
        yield f"Total nSV = {len(model.support_)}"


def _squared_norms(model: Any, X: Any) -> np.ndarray:
    """Return ‖w‖² for each output. With an indefinite kernel it may be negative."""
    margins = np.atleast_1d(model.margin_)
    if np.isfinite(margins).all() or not len(model.support_):
        return margins**-2.0
    function = model.expansion_
    return (function.coefficients * (function(X[model.support_]) - function.intercept)).sum(axis=0)


def _rows_of_pair(model: Any, y: np.ndarray, output: int) -> int:
    pair = [side[output] for side in pairs.class_pairs(len(model.classes_))]
    return int(np.isin(y, model.classes_[pair]).sum())
