"""A model that scales its features, as LIBSVM would hold it: a range file, and a plain model.

A range file can give each feature any linear scaling, x → (x − shift) · factor, by taking the range
shift ± 1 / factor to ±1. The true labels and the target's units go into the model itself.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import preprocessing

from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.io.libsvm.ranges import Ranges, Stretch
from widemargin.kernels import RBF, LengthScaled, Warped
from widemargin.messages import option
from widemargin.tables import MatrixSchema, listed
from widemargin.unwrap import Unwrapped

LINEAR_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


@dataclass
class FeatureScaling:
    """The scaling of an SVM's first features, which are those of the data file.

    Attributes
    ----------
    indices : ndarray of shape (n_scaled,)
        Their indices in the file.
    shift, factor : ndarray of shape (n_scaled,)
    """

    indices: np.ndarray
    shift: np.ndarray
    factor: np.ndarray


def separate_scaling(model: Unwrapped, zero_based: bool | None) -> tuple[Unwrapped, Ranges]:
    """Return a model that takes the scaled rows of a data file, and their ranges."""
    expansion, first_index = model.expansion, 0 if zero_based else 1
    if expansion.centres.ndim == 1:
        raise ValueError("A precomputed kernel has no features to scale.")
    if model.table_model and model.transformers == (model.table_transformer,):
        scaling = _scaling_of_table(model, first_index)
    else:
        scaling = _scaling_of_pipeline(model.for_arrays(), first_index)
    _require_linear(model.target_transformers)
    kernel, centres = expansion.kernel, sp.csr_array(expansion.centres)
    n_scaled, n_features = len(scaling.indices), centres.shape[1]
    if isinstance(kernel, LengthScaled):
        lengths = np.broadcast_to(kernel.length_scale, n_features)
        kernel, centres = kernel.kernel, centres @ sp.diags_array(1 / lengths)
        scaling.factor = scaling.factor / lengths[:n_scaled]
    if scaling.indices[0] == 0 and scaling.shift[0]:
        centres = _without_first_shift(kernel, centres, scaling)

    # The later features, such as the flags for missing values, are zero in every row of a file.
    indices = np.r_[scaling.indices, scaling.indices[-1] + 1 + np.arange(n_features - n_scaled)]
    shape = centres.shape[0], int(indices[-1]) + 1
    centres = sp.csr_array((centres.data, indices[centres.indices], centres.indptr), shape)
    function = kernel, centres.sorted_indices(), expansion.coefficients, expansion.intercept
    expansion = LibsvmExpansion(*function, True, True, model.label_order, np.empty(0))
    classes = model.classes
    if model.table_model and classes is not None:  # It may spell its labels as text.
        classes = _whole_numbers(classes.tolist())
    reach = 1 / scaling.factor
    ranges = Ranges(scaling.indices, Stretch(-1, 1, scaling.shift - reach, scaling.shift + reach))
    return replace(model, transformers=(), expansion=expansion, classes=classes), ranges


def _scaling_of_table(model: Unwrapped, first_index: int) -> FeatureScaling:
    schema, encoder = model.table_transformer.schema_, model.table_transformer.encoder_
    sources, scaling, kernel = set(encoder.sources(schema)), encoder.scaling, model.expansion.kernel
    if others := [c.name for c in schema.columns if c.name in sources and c.kind != "number"]:
        raise ValueError(
            f"A LIBSVM model takes only numbers, and this one uses {listed(others)}. ONNX holds "
            "categories, dates and text too."
        )
    if capped := [schema.number_names[position] for position, _ in encoder.latest]:
        raise ValueError(
            f"This model caps {listed(capped)} at the last value that it was trained on, which a "
            "range file cannot. Export it to ONNX."
        )
    if scaling.method == "log":
        raise ValueError(
            "This model takes logarithms, which a range file cannot. Train it with "
            f"{option('scale', 'standard')}, or export it to ONNX."
        )
    if any(leaf.metric == "manhattan" for leaf in kernel.leaves()):
        raise ValueError(
            "This model uses the Laplacian kernel, which LIBSVM lacks. Train it with "
            f"{option('kernel', 'rbf')}, or export it to ONNX."
        )
    if isinstance(kernel, Warped):
        raise ValueError(
            "This model warps its columns, which a range file cannot. Train it with "
            f"{option('kernel', 'rbf')}, or export it to ONNX."
        )
    of_a_file = isinstance(schema, MatrixSchema) and schema.indices is not None
    indices = schema.indices if of_a_file else first_index + np.arange(schema.width)
    n_scaled = len(indices)
    return FeatureScaling(indices, scaling.shift[:n_scaled].copy(), scaling.factor[:n_scaled])


def _scaling_of_pipeline(model: Unwrapped, first_index: int) -> FeatureScaling:
    _require_linear(model.transformers)
    width = model.first.n_features_in_
    # The rows that become 0 and 1 give the scaling, without the rounding of a large offset.
    rows = np.array([np.zeros(width), np.ones(width)])
    for step in reversed(model.transformers):
        rows = step.inverse_transform(rows)
    return FeatureScaling(first_index + np.arange(width), rows[0], 1 / (rows[1] - rows[0]))


def _require_linear(transformers: tuple[Any, ...]) -> None:
    for step in transformers:
        if type(step) not in LINEAR_SCALERS or getattr(step, "clip", False):
            raise ValueError(f"A range file can only shift and scale, and {step!r} does more.")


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


def _without_first_shift(
    kernel: Any, centres: sp.csr_array, scaling: FeatureScaling
) -> sp.csr_array:
    """Move the shift of index 0 into the centres, since ``svm-scale`` leaves its zeros alone."""
    if not isinstance(kernel, RBF):
        raise ValueError("svm-scale cannot shift index 0. Number the file's features from 1.")
    column = centres[:, [0]].toarray() + scaling.shift[0] * scaling.factor[0]
    scaling.shift[0] = 0
    return sp.hstack([sp.csr_array(column), centres[:, 1:]], format="csr")
