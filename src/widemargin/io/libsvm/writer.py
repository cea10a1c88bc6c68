"""Writing LIBSVM's model files, whose words are listed beside the reader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.engines import PRECOMPUTED
from widemargin.io.atomic import atomic_write
from widemargin.io.dual import Dual, kernel_parameters, unwrap_plain
from widemargin.io.libsvm.reader import KERNEL_TYPES, NOISE_KEYWORDS, TYPES
from widemargin.unwrap import Unwrapped, unwrap

# Rows are turned into text about this many values at a time, which bounds the memory.
BATCH_VALUES = 100_000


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
        _write(unwrap_plain(model), path, zero_based)
        return
    from widemargin.io.libsvm.export import separate_scaling  # It loads the table layer.

    scaled, ranges = separate_scaling(unwrap(model), zero_based)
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
        rows = spell_rows(sp.csr_array(dual.centres), 0 if zero_based else 1, "{!r}")
    with atomic_write(path) as stream:
        for keyword, values in header.items():
            if np.size(values):
                stream.write(f"{keyword} {_spell(values)}\n".encode())
        stream.write(b"SV\n")
        for coefficients, row in zip(dual.coefficients.T, rows, strict=True):
            stream.write(f"{_spell(coefficients)} {row}\n".encode())


def _header(model: Unwrapped, dual: Dual, order: np.ndarray) -> dict[str, Any]:
    parameters = kernel_parameters(model.expansion.kernel)
    kernel = parameters.pop("kernel")
    if not isinstance(kernel, str):
        raise ValueError(f"LIBSVM has only the kernels {', '.join(KERNEL_TYPES)}, not {kernel!r}.")
    if model.svm.n_features_in_ >= 2**31:
        raise ValueError("LIBSVM's feature indices must be below 2**31.")
    kernel_type = next(word for word, (name, _) in KERNEL_TYPES.items() if name == kernel)
    nearest = "c_svc" if len(order) else "epsilon_svr"  # These stand for a landmark model.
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


def _spell(values: Any) -> str:
    return " ".join(map(str, np.atleast_1d(values).tolist()))


def spell_rows(matrix: sp.csr_array, first_index: int, style: str) -> Iterator[str]:
    """Yield each row as pairs of index:value, with the values in this style of `format`."""
    n_rows = max(1, BATCH_VALUES * matrix.shape[0] // max(matrix.nnz, 1))
    for first_row in range(0, matrix.shape[0], n_rows):
        batch = matrix[first_row : first_row + n_rows]
        pairs = _spell_each(batch.indices + first_index, "{}:") + _spell_each(batch.data, style)
        for start, stop in pairwise(batch.indptr.tolist()):
            yield " ".join(pairs[start:stop].tolist())


def _spell_each(numbers: np.ndarray, style: str) -> np.ndarray:
    """Formatting is slow and numbers repeat, so each different one is formatted once."""
    different = np.unique(numbers)
    texts = np.array(list(map(style.format, different.tolist())), object)
    return texts[different.searchsorted(numbers)]
