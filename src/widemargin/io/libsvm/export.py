"""A model that scales its features, as LIBSVM would hold it: a range file, and a plain model.

A range file can give each feature any linear scaling, x → (x − shift) · factor, by taking the range
shift ± 1 / factor to ±1. The true labels and the target's units go into the model itself.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.io.libsvm.ranges import Ranges, Stretch
from widemargin.io.wrappers import is_linear, unwrap
from widemargin.kernels import RBF, LengthScaled, Warped
from widemargin.messages import option
from widemargin.recipe import PreparedModel
from widemargin.tables import MatrixSchema, listed


@dataclass
class Features:
    """A machine's features. The first ones are the data file's, each scaled by itself.

    Attributes
    ----------
    indices : ndarray of shape (n_scaled,)
        Their indices in the file.
    shift, factor : ndarray of shape (n_scaled,)
    """

    indices: np.ndarray
    shift: np.ndarray
    factor: np.ndarray


def separate_scaling(model: Any, zero_based: bool | None) -> tuple[Any, Ranges]:
    """Return a machine that takes the scaled rows of a data file, and their ranges."""
    describe = _of_table_model if isinstance(model, PreparedModel) else _of_pipeline
    machine, features, (mean, scale) = describe(model, 0 if zero_based else 1)
    function = machine.expansion_
    if function.centres.ndim == 1:
        raise ValueError("A precomputed kernel has no features to scale.")
    kernel, centres = function.kernel, sp.csr_array(function.centres)
    n_scaled, n_features = len(features.indices), centres.shape[1]
    if isinstance(kernel, LengthScaled):
        lengths = np.broadcast_to(kernel.length_scale, n_features)
        kernel, centres = kernel.kernel, centres @ sp.diags_array(1 / lengths)
        features.factor = features.factor / lengths[:n_scaled]
    if features.indices[0] == 0 and features.shift[0]:
        centres = _without_first_shift(kernel, centres, features)

    # The later features, such as the flags for missing values, are zero in every row of a file.
    indices = np.r_[features.indices, features.indices[-1] + 1 + np.arange(n_features - n_scaled)]
    shape = centres.shape[0], int(indices[-1]) + 1
    centres = sp.csr_array((centres.data, indices[centres.indices], centres.indptr), shape)
    order = getattr(function, "label_order", np.arange(len(getattr(machine, "classes_", ()))))
    in_units = scale * function.coefficients, mean + scale * function.intercept
    machine.expansion_ = LibsvmExpansion(
        kernel, centres.sorted_indices(), *in_units, True, True, order, np.empty(0)
    )
    reach = 1 / features.factor
    stretch = Stretch(-1, 1, features.shift - reach, features.shift + reach)
    return machine, Ranges(features.indices, stretch)


def _of_table_model(model: Any, first_index: int) -> tuple[Any, Features, tuple[float, float]]:
    schema, scaling, target = model.schema, model.encoder.scaling, model.target
    sources = set(model.feature_sources)
    if others := [c.name for c in schema.columns if c.name in sources and c.kind != "number"]:
        raise ValueError(
            f"A LIBSVM model takes only numbers, and this one uses {listed(others)}. ONNX holds "
            "categories, dates and text too."
        )
    if scaling.method == "log":
        raise ValueError(
            "This model takes logarithms, which a range file cannot. Train it with "
            f"{option('scale', 'standard')}, or export it to ONNX."
        )
    machine = copy(model.estimator)
    if any(leaf.metric == "manhattan" for leaf in machine.expansion_.kernel.leaves()):
        raise ValueError(
            "This model uses the Laplacian kernel, which LIBSVM lacks. Train it with "
            f"{option('kernel', 'rbf')}, or export it to ONNX."
        )
    if isinstance(machine.expansion_.kernel, Warped):
        raise ValueError(
            "This model warps its columns, which a range file cannot. Train it with "
            f"{option('kernel', 'rbf')}, or export it to ONNX."
        )
    if target.classes:
        machine.classes_ = _whole_numbers(target.classes)[machine.classes_]
        if not model.has_probabilities:
            machine.probA_ = machine.probB_ = np.empty(0)
    of_a_file = isinstance(schema, MatrixSchema) and schema.indices is not None
    indices = schema.indices if of_a_file else first_index + np.arange(schema.width)
    n_scaled = len(indices)
    features = Features(indices, scaling.shift[:n_scaled].copy(), scaling.factor[:n_scaled])
    return machine, features, (target.mean, target.scale)


def _of_pipeline(model: Any, first_index: int) -> tuple[Any, Features, tuple[float, float]]:
    parts = unwrap(model).for_arrays()
    for step in (*parts.steps, *parts.target_steps):
        if not is_linear(step):
            raise ValueError(f"A range file can only shift and stretch, and {step!r} does more.")
    width = parts.first.n_features_in_
    # The rows that become 0 and 1 give the scaling, without the rounding of a large offset.
    rows = np.array([np.zeros(width), np.ones(width)])
    for step in reversed(parts.steps):
        rows = step.inverse_transform(rows)
    features = Features(first_index + np.arange(width), rows[0], 1 / (rows[1] - rows[0]))
    return parts.machine, features, parts.target_units() or (0, 1)


def _whole_numbers(classes: list[Any]) -> np.ndarray:
    try:
        numbers = np.array([float(label) for label in classes])
    except ValueError:
        numbers = np.array([np.nan])
    if (numbers % 1).any():
        raise ValueError(
            f"LIBSVM's labels are whole numbers, and this model's are {listed(classes)}. "
            "ONNX keeps labels as they are spelled."
        )
    return numbers


def _without_first_shift(kernel: Any, centres: sp.csr_array, features: Features) -> sp.csr_array:
    """Move the shift of index 0 into the centres, since ``svm-scale`` leaves its zeros alone."""
    if not isinstance(kernel, RBF):
        raise ValueError("svm-scale cannot shift index 0. Number the file's features from 1.")
    column = centres[:, [0]].toarray() + features.shift[0] * features.factor[0]
    features.shift[0] = 0
    return sp.hstack([sp.csr_array(column), centres[:, 1:]], format="csr")
