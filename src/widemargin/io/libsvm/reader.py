"""Reading LIBSVM's model files: lines of a keyword and values, "SV", and the support vectors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from numbers import Integral
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from widemargin import estimators
from widemargin.engines import PRECOMPUTED
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.parameters import check_parameters, resolve_kernel
from widemargin.io.consistency import install, require
from widemargin.io.dual import Dual
from widemargin.io.model_file import ModelFileError
from widemargin.tables.libsvm import libsvm_batches, stack

# Both tables are in the order of the numbers that -s and -t take.
TYPES = {
    "c_svc": estimators.SVC,
    "nu_svc": estimators.NuSVC,
    "one_class": estimators.OneClassSVM,
    "epsilon_svr": estimators.SVR,
    "nu_svr": estimators.NuSVR,
}
# Each of LIBSVM's names for a kernel gives ours, and the parameters that the kernel has.
KERNEL_TYPES = {
    "linear": ("linear", ()),
    "polynomial": ("poly", ("degree", "gamma", "coef0")),
    "rbf": ("rbf", ("gamma",)),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
    PRECOMPUTED: (PRECOMPUTED, ()),
}
KEYWORDS = {
    **dict.fromkeys(("svm_type", "kernel_type"), str),
    **dict.fromkeys(("degree", "nr_class", "total_sv", "label", "nr_sv"), np.int32),
    **dict.fromkeys(("gamma", "coef0", "rho", "probA", "probB", "prob_density_marks"), np.float64),
}
NOISE_KEYWORDS = {"one_class": "prob_density_marks", "epsilon_svr": "probA", "nu_svr": "probA"}
# Above this fraction of non-zeros, an array takes hardly more memory than a sparse matrix does.
MAX_SPARSE_DENSITY = 0.5

Header = dict[str, np.ndarray]


def read_libsvm_model(
    path: str | os.PathLike[str],
    *,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
) -> Any:
    """Read a model that ``svm-train`` wrote, as an estimator that predicts as ``svm-predict`` does.

    Parameters
    ----------
    path : str or path-like
    n_features : int, default=None
        The number of columns that rows must have. The file does not say, so by default rows may
        have any width, and the features that they or the support vectors lack are zero.
    zero_based : bool or "auto", default="auto"
        Whether the first column of a matrix is index 0, rather than 1. With "auto" it is 0 if a
        support vector has that index. Otherwise a matrix is refused unless its width or its
        values show that it starts at 1.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM
        Parameters that the file does not hold, such as `C`, have their defaults.
    """
    if n_features is not None and not (isinstance(n_features, Integral) and n_features > 0):
        raise ValueError(f"n_features must be None or an integer above 0, not {n_features!r}.")
    if zero_based not in (True, False, "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto', not {zero_based!r}.")
    with open(path, encoding="utf-8-sig", errors="replace") as lines:
        try:
            header, n_lines = _read_header(lines)
            model = _estimator(header)
            dual = _read_arrays(header, lines, n_lines, is_classifier(model))
            _complete(model, header, dual, n_features, zero_based)
        except ValueError as error:
            fault = str(error).rstrip(".")[:300]
            raise ModelFileError(f"Cannot read {path} as a LIBSVM model: {fault}.") from None
    return model


def dense_if_full(rows: sp.csr_array) -> Any:
    """Return the rows as an array, if they have too few zeros to gain by being sparse."""
    return rows.toarray() if rows.nnz > MAX_SPARSE_DENSITY * rows.shape[0] * rows.shape[1] else rows


def _read_header(lines: Iterable[str]) -> tuple[Header, int]:
    header: Header = {}
    for number, line in enumerate(lines, 1):
        keyword, *words = line.split() or [""]
        if keyword == "SV" and not words:
            return header, number
        if keyword:
            shown = f"line {number}, {line.strip()[:40]!r},"
            require(keyword in KEYWORDS, f"{shown} starts with no keyword of a model")
            require(keyword not in header, f"{shown} repeats a keyword")
            kind = KEYWORDS[keyword]
            try:
                header[keyword] = np.array(words, object if kind is str else kind)
            except (ValueError, OverflowError):
                raise ValueError(f"{shown} has a value of the wrong kind") from None
    raise ValueError("it ends before the line 'SV'" if header else "it is empty")


def _field(header: Header, keyword: str, count: int = 1) -> np.ndarray:
    require(keyword in header, f"it has no line {keyword!r}")
    values = header[keyword]
    require(len(values) == count, f"{keyword!r} has {len(values)} values instead of {count}")
    return values


def _choice(header: Header, keyword: str, options: dict[str, Any]) -> Any:
    word = _field(header, keyword)[0]
    require(word in options, f"its {keyword} is {word[:40]!r}, not one of {', '.join(options)}")
    return options[word]


def _estimator(header: Header) -> Any:
    kind = _choice(header, "svm_type", TYPES)
    kernel, names = _choice(header, "kernel_type", KERNEL_TYPES)
    model = kind(kernel=kernel, **{name: _field(header, name).item() for name in names})
    check_parameters(model)
    model.gamma_ = model.gamma if "gamma" in names else 0.0
    return model


def _read_arrays(header: Header, lines: Iterable[str], n_lines: int, classifies: bool) -> Dual:
    n_classes, total = (_field(header, keyword).item() for keyword in ("nr_class", "total_sv"))
    require(n_classes > 1, "it has fewer than two classes")
    require(classifies or n_classes == 2, "nr_class must be 2 for this svm_type")
    n_pairs = n_classes * (n_classes - 1) // 2
    intercept = -_field(header, "rho", n_pairs)
    counts = _field(header, "nr_sv", n_classes) if classifies else np.array([total])
    require(counts.min() >= 0 and counts.sum() == total, "nr_sv does not add up to total_sv")
    slopes = offsets = np.empty(0)
    if classifies and ("probA" in header or "probB" in header):
        slopes, offsets = (_field(header, keyword, n_pairs) for keyword in ("probA", "probB"))
    coefficients, centres = _read_vectors(lines, n_lines, n_classes - 1)
    found = centres.shape[0]
    require(found == total, f"it has {found} support vectors, but total_sv is {total}")
    return Dual(centres, np.arange(total), counts, coefficients, intercept, slopes, offsets)


def _read_vectors(lines: Iterable[str], n_before: int, n_coefficients: int) -> tuple[Any, Any]:
    """Return the coefficients, and a matrix whose column j is the file's index j."""
    coefficients: list[np.ndarray] = []

    def as_data() -> Iterator[str]:
        for number, line in enumerate(lines, n_before + 1):
            if words := line.split(None, n_coefficients):
                require(line.endswith("\n"), f"it was cut short, in line {number}")
                try:
                    numbers = np.array(words[:n_coefficients], float)
                    coefficients.append(numbers.reshape(n_coefficients))
                except ValueError:
                    fault = f"line {number} does not start with {n_coefficients} coefficients"
                    raise ValueError(fault) from None
                # From its last coefficient on, the line is one of a data file.
                line = " ".join(words[n_coefficients - 1 :]).rstrip() + "\n"
            yield line

    # Filler lines replace the header, so that an error gives the right line number. The first is a
    # row, since the parser refuses an empty file.
    filler = ["0\n"] + ["\n"] * (n_before - 1)
    rows = stack([rows for rows, _ in libsvm_batches(chain(filler, as_data()))])
    return np.reshape(coefficients, (-1, n_coefficients)).T, rows.by_index[1:]


def _serial_numbers(rows: sp.csr_array) -> np.ndarray:
    """Return the training rows that a precomputed kernel's support vectors name, from 0."""
    serials = rows.data
    require(
        (np.diff(rows.indptr) == 1).all()
        and not rows.indices.any()
        and ((serials >= 1) & (serials < 2**31) & (serials % 1 == 0)).all(),
        "with a precomputed kernel, each support vector must be '0:' and a row's number",
    )
    return serials.astype(np.intp) - 1


def _complete(model: Any, header: Header, dual: Dual, n_features: Any, zero_based: Any) -> None:
    """Give the model its width, its classes in sorted order, and its fitted function."""
    rows = dual.centres
    if model.kernel == PRECOMPUTED:
        dual.centres = dual.support = _serial_numbers(rows)
        zero_based = False
        needed = int(dual.support.max(initial=0)) + 1
    else:
        has_zero = bool((rows.indices == 0).any())
        require(zero_based or not has_zero, "it uses index 0, but zero_based is False")
        zero_based = (has_zero or None) if zero_based == "auto" else bool(zero_based)
        columns = rows.indices - (not zero_based)
        needed = int(columns.max(initial=0)) + 1
        shape = rows.shape[0], max(needed, n_features or 0)
        dual.centres = dense_if_full(sp.csr_array((rows.data, columns, rows.indptr), shape))
    model.n_features_in_ = int(n_features or needed)
    require(model.n_features_in_ >= needed, f"it has {needed} features, more than n_features")

    order = np.empty(0, np.intp)
    if is_classifier(model):
        labels = _field(header, "label", len(dual.n_support)).astype(np.int64)
        dual = dual.reordered(np.argsort(labels))
        order = np.argsort(np.argsort(labels))
        model.classes_ = np.sort(labels)
        model.class_weight_ = np.ones(len(labels))
        model.probA_, model.probB_ = dual.slopes, dual.offsets
        model.probability = bool(dual.slopes.size)
    noise = header.get(NOISE_KEYWORDS.get(header["svm_type"][0], ""), np.empty(0))
    kernel = resolve_kernel(model, model.gamma_)
    any_width = n_features is None
    expansion = LibsvmExpansion(
        kernel, dual.centres, *dual.function(model), any_width, zero_based, order, noise
    )
    install(model, expansion, dual.support, dual.n_support)
