"""Validation of a loaded or imported model, since compiled code checks no bounds."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.engines import PRECOMPUTED
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.machine import KernelMachine, PairwiseClassifier
from widemargin.estimators.pairs import class_pairs
from widemargin.expansion import Expansion, RescaledExpansion
from widemargin.kernels import GappedKmer, Kernel, Linear

# scikit-learn's transformers that a file may hold, and the arrays that each one transforms by.
SCALERS = {
    "MaxAbsScaler": ("scale_",),
    "MinMaxScaler": ("scale_", "min_"),
    "Normalizer": (),
    "RobustScaler": ("scale_", "center_"),
    "StandardScaler": ("scale_", "mean_"),
}


def require(condition: Any, fault: str) -> None:
    """Raise ValueError unless the condition holds. The caller puts the file's name before it."""
    if not condition:
        raise ValueError(fault)


def check_array(name: str, value: Any, kinds: str, shape: tuple[int, ...]) -> None:
    """Require an array of this shape, whose dtype is of one of these kinds."""
    right_type = type(value) is np.ndarray and value.dtype.kind in kinds
    require(right_type, f"its {name} is missing or of the wrong type")
    require(value.shape == shape, f"its {name} has shape {value.shape} where {shape} belongs")


def check_width(model: Any) -> int:
    """Return the number of features, which any names must match."""
    width: Any = getattr(model, "n_features_in_", None)
    require(type(width) is int and width > 0, "its number of features is missing or not above 0")
    if hasattr(model, "feature_names_in_"):
        check_array("feature_names_in_", model.feature_names_in_, "O", (width,))
        require(all(isinstance(n, str) for n in model.feature_names_in_), "a name is not text")
    return width


def install(model: KernelMachine, expansion: Any, support: Any, n_support: Any) -> None:
    """Give `model` its fitted function, if that agrees with the attributes that it has already."""
    require(isinstance(expansion, Expansion), "its fitted function is missing")
    n_classes = check_classes(model) if isinstance(model, PairwiseClassifier) else 0
    n_outputs = n_classes * (n_classes - 1) // 2 or 1
    n_centres = _check_centres(expansion, model)
    check_array("intercept", expansion.intercept, "f", (n_outputs,))
    _check_numbers("intercept", expansion.intercept)
    coefficients = expansion.coefficients
    require(
        isinstance(coefficients, sp.csc_array) and coefficients.shape == (n_centres, n_outputs),
        f"its coefficients are not those of {n_centres} support vectors and {n_outputs} outputs",
    )
    _check_numbers("coefficients", coefficients)
    check_array("support_", support, "i", (n_centres,))
    require(((support >= 0) & (support < 2**31)).all(), "its support_ is out of range")
    check_array("n_support_", n_support, "i", (n_classes or 1,))
    require(
        n_support.min() >= 0 and sum(n_support.tolist()) == n_centres,
        f"its counts of support vectors do not add up to {n_centres}",
    )
    if n_classes:
        _check_sigmoids(model, n_classes, n_outputs)
        _check_pairs(coefficients, n_support)
    if hasattr(model, "support_targets_"):
        check_array("support_targets_", model.support_targets_, "f", (n_centres,))
    if isinstance(expansion, LibsvmExpansion):
        check_array("label order", expansion.label_order, "i", (n_classes,))
        require(sorted(expansion.label_order) == list(range(n_classes)), "its label order is wrong")
    if isinstance(expansion, RescaledExpansion):
        _check_dual_form(expansion, check_width(model))
    model._install(expansion, support, n_support)


def _check_dual_form(expansion: RescaledExpansion, width: int) -> None:
    rows, dual = expansion.dual_form()
    require(isinstance(expansion.kernel, Linear), "only a linear function has a dual form")
    check_rows("support vectors", rows, expansion.kernel, width)
    _check_numbers("dual coefficients", dual)
    coefficients = expansion.coefficients
    require(
        rows.shape == expansion.centres.shape
        and dual.shape == coefficients.shape
        and np.array_equal(dual.indptr, coefficients.indptr)
        and np.array_equal(dual.indices, coefficients.indices),
        "its dual form is not laid out as its function is",
    )


def _check_numbers(name: str, matrix: Any) -> None:
    values = matrix.data if sp.issparse(matrix) else matrix
    require(values.dtype == np.float64, f"its {name} must be float64")
    require(np.isfinite(values).all(), f"there is NaN or infinity in its {name}")
    if sp.issparse(matrix):
        require(matrix.has_canonical_format, f"the indices of its {name} are out of order")


def check_classes(model: Any) -> int:
    """Return the number of classes, which must be sorted and distinct."""
    classes: Any = getattr(model, "classes_", None)
    require(type(classes) is np.ndarray and classes.ndim == 1, "its classes are missing")
    require(len(classes) > 1, "it has fewer than two classes")
    require((classes[:-1] < classes[1:]).all(), "its classes are repeated or out of order")
    return len(classes)


def check_rows(name: str, rows: Any, kernel: Kernel, width: int) -> None:
    """Require finite rows of this width, which the kernel can take."""
    right = type(rows) in (np.ndarray, sp.csr_array) and rows.shape[1:] == (width,)
    require(right, f"its {name} are not rows of {width} features")
    _check_numbers(name, rows)
    if rows.shape[0]:
        for leaf in kernel.leaves():
            leaf.embed(rows[:1])  # It raises if the kernel is for another width.


def _check_centres(expansion: Expansion, model: KernelMachine) -> int:
    kernel, centres = expansion.kernel, expansion.centres
    if isinstance(kernel, GappedKmer):
        check_array("support vectors", centres, "O", (np.size(centres),))
        kernel.mismatch_weights()  # It raises if the parameters do not agree.
        if len(centres):
            kernel.check_sequences(centres)
    elif isinstance(kernel, Kernel):
        check_rows("support vectors", centres, kernel, check_width(model))
    elif not callable(kernel):  # Only a conversion brings a callable, never a file.
        require(kernel == PRECOMPUTED, "its kernel is unknown")
        check_array("support vectors' positions", centres, "i", (np.size(centres),))
        inside = (centres >= 0) & (centres < check_width(model))
        require(inside.all(), "a support vector lies outside the precomputed kernel")
    return centres.shape[0] if hasattr(centres, "shape") else len(centres)


def _check_pairs(coefficients: sp.csc_array, n_support: np.ndarray) -> None:
    owners = np.repeat(np.arange(len(n_support)), n_support)[coefficients.indices]
    first, second = (
        np.repeat(s, np.diff(coefficients.indptr)) for s in class_pairs(len(n_support))
    )
    require(
        ((owners == first) | (owners == second)).all(),
        "a support vector has a coefficient in a pair that its class is not in",
    )


def _check_sigmoids(model: Any, n_classes: int, n_pairs: int) -> None:
    slopes: Any = getattr(model, "probA_", None)
    offsets: Any = getattr(model, "probB_", None)
    shape = (n_pairs if np.size(slopes) else 0,)
    check_array("probA_", slopes, "f", shape)
    check_array("probB_", offsets, "f", shape)
    if slopes.size:
        # A sigmoid is missing exactly where one of the pair's classes had no weight.
        known = ~np.isnan(slopes)
        first, second = class_pairs(n_classes)
        present = np.isin(np.arange(n_classes), np.r_[first[known], second[known]])
        whole = known.any() and (known == (present[first] & present[second])).all()
        finite = np.isfinite(slopes[known]).all() and np.isfinite(offsets[known]).all()
        require(whole and finite, "there is NaN or infinity in its probability model")
