"""Writing LIBSVM's model files.

LIBSVM keeps scaling outside the model, so a model that scales its features is written with a range
file. That can give each feature any linear scaling, x → (x − shift) · factor, by mapping the range
shift ± 1 / factor to ±1. The true labels and the target's units go into the model itself.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import preprocessing

from widemargin.engines import PRECOMPUTED
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.io.atomic import atomic_write
from widemargin.io.dual import Dual, kernel_parameters, unwrap_bare
from widemargin.io.libsvm.ranges import RangeMap, Ranges
from widemargin.io.libsvm.reader import KERNEL_TYPES, NOISE_KEYWORDS, TYPES
from widemargin.kernels import RBF, LengthScaled, Warped
from widemargin.messages import option
from widemargin.tables import MatrixSchema, listed
from widemargin.unwrap import Unwrapped, unwrap

# Rows are turned into text about this many values at a time, which bounds the memory.
BATCH_VALUES = 100_000
LINEAR_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def write_libsvm_model(
    model: Any,
    path: str | os.PathLike[str],
    *,
    zero_based: bool | None = None,
    range_path: str | os.PathLike[str] | None = None,
) -> None:
    """Write a fitted estimator as a model for ``svm-predict``, with every digit.

    Parameters
    ----------
    model : estimator
        With a linear, polynomial, RBF, sigmoid or precomputed kernel, and integer labels.
    path : str or path-like
    zero_based : bool, default=None
        Whether the first column is index 0. By default it is 1, or what the model was read with.
    range_path : str or path-like, default=None
        The file for ``svm-scale -r``. It is needed for the result of `widemargin.train` and for a
        pipeline with scalers, whose true labels and units then go into the model.
    """
    if range_path is None:
        _write(unwrap_bare(model), path, zero_based)
        return
    scaled, ranges = _separate_scaling(unwrap(model), zero_based)
    with atomic_write(range_path) as stream:  # Neither file appears unless both can be made.
        stream.write(ranges.text().encode())
        _write(scaled, path, None)


def _write(model: Unwrapped, path: str | os.PathLike[str], zero_based: bool | None) -> None:
    expansion, order = model.expansion, model.label_order
    dual = Dual.of(model).reordered(order)
    header = _header(model, dual, order)
    if zero_based is None:
        zero_based = bool(getattr(expansion, "zero_based", False))
    if expansion.kernel == PRECOMPUTED:
        rows: Iterable[str] = (f"0:{position + 1}" for position in dual.centres.tolist())
    else:
        rows = format_rows(sp.csr_array(dual.centres), 0 if zero_based else 1, "{!r}")
    with atomic_write(path) as stream:
        for keyword, values in header.items():
            if np.size(values):
                stream.write(f"{keyword} {_format(values)}\n".encode())
        stream.write(b"SV\n")
        for coefficients, row in zip(dual.coefficients.T, rows, strict=True):
            stream.write(f"{_format(coefficients)} {row}\n".encode())


def _header(model: Unwrapped, dual: Dual, order: np.ndarray) -> dict[str, Any]:
    parameters = kernel_parameters(model.expansion.kernel)
    kernel = parameters.pop("kernel")
    if not isinstance(kernel, str):
        raise ValueError(f"LIBSVM has only the kernels {', '.join(KERNEL_TYPES)}, not {kernel!r}.")
    if model.svm.n_features_in_ >= 2**31:
        raise ValueError("LIBSVM's feature indices must be below 2**31.")
    kernel_type = next(word for word, (name, _) in KERNEL_TYPES.items() if name == kernel)
    nearest = "c_svc" if len(order) else "epsilon_svr"  # For a landmark model.
    svm_type = next((word for word, kind in TYPES.items() if isinstance(model.svm, kind)), nearest)
    header = {"svm_type": svm_type, "kernel_type": kernel_type}
    header |= {name: parameters[name] for name in KERNEL_TYPES[kernel_type][1]}
    counts = {"nr_class": len(order) or 2, "total_sv": len(dual.support), "rho": -dual.intercept}
    if model.classes is None:
        noise = getattr(model.expansion, "noise_model", ())
        return header | counts | {NOISE_KEYWORDS[svm_type]: noise}
    labels = model.classes[order].tolist()
    if not all(isinstance(v, int | float) and v % 1 == 0 and abs(v) < 2**31 for v in labels):
        raise ValueError(
            f"LIBSVM's labels are 32-bit integers, but this model's include {labels[:5]}. "
            "Fit it on the codes of sklearn.preprocessing.LabelEncoder."
        )
    classes = {"label": list(map(int, labels)), "probA": dual.slopes, "probB": dual.offsets}
    return header | counts | classes | {"nr_sv": dual.n_support}


def _format(values: Any) -> str:
    return " ".join(map(str, np.atleast_1d(values).tolist()))


def format_rows(matrix: sp.csr_array, first_index: int, style: str) -> Iterator[str]:
    """Yield each row as pairs of index:value, with the values in this style of `format`."""
    n_rows = max(1, BATCH_VALUES * matrix.shape[0] // max(matrix.nnz, 1))
    for first_row in range(0, matrix.shape[0], n_rows):
        batch = matrix[first_row : first_row + n_rows]
        pairs = _format_each(batch.indices + first_index, "{}:") + _format_each(batch.data, style)
        for start, stop in pairwise(batch.indptr.tolist()):
            yield " ".join(pairs[start:stop].tolist())


def _format_each(numbers: np.ndarray, style: str) -> np.ndarray:
    """Format each number. That is slow and numbers repeat, so each distinct one is done once."""
    different = np.unique(numbers)
    texts = np.array(list(map(style.format, different.tolist())), object)
    return texts[different.searchsorted(numbers)]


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


def _separate_scaling(model: Unwrapped, zero_based: bool | None) -> tuple[Unwrapped, Ranges]:
    """Return a model that takes the scaled rows of a data file, and their ranges."""
    expansion, first_index = model.expansion, 0 if zero_based else 1
    if expansion.centres.ndim == 1:
        raise ValueError("A precomputed kernel has no features to scale.")
    if model.transformers == (model.table_transformer,):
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
    ranges = Ranges(scaling.indices, RangeMap(-1, 1, scaling.shift - reach, scaling.shift + reach))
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
    lacking = {"manhattan": "Laplacian", "tanimoto": "Tanimoto", "minmax": "MinMax"}
    if names := [lacking[leaf.metric] for leaf in kernel.leaves() if leaf.metric in lacking]:
        raise ValueError(
            f"This model uses the {names[0]} kernel, which LIBSVM lacks. Train it with "
            f"{option('kernel', 'rbf')}, or export it to ONNX."
        )
    steps = {"log": "takes logarithms", "counts": "sets negative features to zero"}
    if step := "filters its spectra" if scaling.curve else steps.get(scaling.method):
        raise ValueError(
            f"This model {step}, which a range file cannot. Train it with "
            f"{option('scale', 'standard')}, or export it to ONNX."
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
