"""Check X, y and the weights, so that nothing malformed reaches compiled code.

scikit-learn's checks take longer than a small fit or a one-row prediction, so input that is
obviously fine passes without them. Everything else gets scikit-learn's conversions and messages.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widemargin.arrays import canonical
from widemargin.engines import (
    PRECOMPUTED,
    Data,
    LocalData,
    array_data,
    is_dask,
    is_on_device,
    on_host,
)
from widemargin.estimators.parameters import is_function
from widemargin.kernels import GappedKmer
from widemargin.runtime import parallel_map, spans

# Above this weight, the sums and squares of the coefficients could overflow.
MAX_WEIGHT = 1e100
# A data frame with more values gets scikit-learn's check. It may be sparse, and the check's time is
# negligible at that size.
MAX_FAST_PATH_VALUES = 100_000
# Every pair of classes has a model. This many make two million, which take a gigabyte to fit.
MAX_CLASSES = 2_000
# About this many labels are sorted to find the classes. The rest are only looked up among those.
SAMPLED_LABELS = 1000
# Checking one value takes about this many nanoseconds, while the matrix is in the CPU's cache.
CHECKED_VALUE = 0.1
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def check_features(estimator: Any, X: Any, *, reset: bool) -> Data:
    """Check X for fitting (`reset`), or against what the estimator was fitted on."""
    kernel = estimator.kernel if reset else estimator.expansion_.kernel
    if isinstance(kernel, GappedKmer):
        return _check_for_function(estimator, kernel.check_sequences(X), reset)
    if type(X) is not np.ndarray and (is_dask(X) or is_on_device(X)):
        return _check_elsewhere(estimator, X, kernel, reset)
    if is_function(kernel):
        return _check_for_function(estimator, X, reset)
    any_width = False
    is_from_file = hasattr(X, "by_index")  # Its row numbers are at index 0, which is dropped.
    if not reset:
        X, any_width = estimator.expansion_.columns(X), estimator.expansion_.accepts_any_width
    precomputed = kernel == PRECOMPUTED
    if precomputed and sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    if _keeps_integers(kernel, X):
        plain = validate_data(estimator, X, reset=reset, dtype=None)
    elif (plain := _plain(estimator, X, reset)) is None:
        check = check_array if any_width else partial(validate_data, estimator, reset=reset)
        plain = check(X, accept_sparse="csr", dtype=list(_FLOATS))
    X = canonical(plain)
    if precomputed and not is_from_file and (any_width or (reset and X.shape[0] != X.shape[1])):
        _refuse_row_numbers(X)
    if precomputed and reset and X.shape[0] != X.shape[1]:
        shape = "x".join(map(str, X.shape))
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {shape} matrix.")
    return LocalData(X)


def _keeps_integers(kernel: Any, X: Any) -> bool:
    """Whether X is spared a copy in float64, which for a million fingerprints would take 16 GB."""
    is_large = type(X) is np.ndarray and X.size > MAX_FAST_PATH_VALUES
    return is_large and X.dtype.kind in "biu" and getattr(kernel, "takes_integers", False)


def _refuse_row_numbers(K: np.ndarray) -> None:
    if K.shape[1] > 1 and _starts_with_row_numbers(K):
        raise ValueError(
            "The first column of the precomputed matrix holds row numbers, as in LIBSVM's files. "
            "Pass the kernel values alone, as K[:, 1:]."
        )


def _starts_with_row_numbers(K: np.ndarray) -> bool:
    """Return whether the first column holds distinct whole numbers that are no kernel values.

    A kernel of counts is whole too, and a lone row may hold 1 for its similarity to itself.
    """
    first, second = K[:, 0], K[:, 1]
    if first.min() < 0 or (first % 1).any() or len(np.unique(first)) < len(first):
        return False
    if len(K) > 2 and (np.diff(first) == 1).all():
        return bool(np.diff(second, 2).any())  # Evenly spaced rows make every column evenly spaced.
    return bool(first.max() > 1 and (K[:, 1:] % 1).any(axis=0).mean() > 0.5)


def _check_elsewhere(estimator: Any, X: Any, kernel: Any, reset: bool) -> Data:
    """Check rows on a cluster or a device, and leave them there."""
    precomputed = kernel == PRECOMPUTED
    if is_on_device(X):
        data = array_data(X, _check_block, not (precomputed or is_function(kernel)))
        if isinstance(data, LocalData):
            data.X = check_features(estimator, data.X, reset=reset).X
        else:
            validate_data(estimator, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
        return data
    from widemargin.engines.dask.data import DaskData

    if precomputed and reset:
        raise TypeError(
            "A precomputed kernel must be in memory: pass X.compute(), or the features."
        )
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
    heading = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
    validate_data(estimator, heading, reset=reset, skip_check_array=True)
    return DaskData(X, _check_block)


def _check_block(X: Any) -> Any:
    X = check_array(X, accept_sparse="csr", dtype=list(_FLOATS), input_name="X")
    return canonical(X)


def _plain(estimator: Any, X: Any, reset: bool) -> Any:
    """Return X as floats if it is obviously fine, and with `reset` note its width and names."""
    names = None
    if _is_table(X, "DataFrame") and math.prod(X.shape) <= MAX_FAST_PATH_VALUES:
        columns = list(X.columns)
        kinds = set(map(type, columns))
        if kinds not in ({str}, {int}) or len(set(columns)) < len(columns):
            return None
        X, names = X.to_numpy(), columns if kinds == {str} else None
    elif type(X) is list and len(X) == 1 and type(X[0]) is list:
        X = np.array(X)
    if type(X) not in (np.ndarray, sp.csr_array, sp.csr_matrix) or X.ndim != 2 or 0 in X.shape:
        return None
    if type(X) is np.ndarray and X.dtype.kind in "biu":
        X = X.astype(np.float64)
    values = X if type(X) is np.ndarray else X.data[None]
    if X.dtype not in _FLOATS or not _sum_is_finite(values):
        return None
    if not reset:
        known = getattr(estimator, "feature_names_in_", None)
        same = names == (None if known is None else list(known))
        return X if same and X.shape[1] == estimator.n_features_in_ else None
    estimator.n_features_in_ = X.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if names:
        estimator.feature_names_in_ = np.array(names, object)
    return X


def _sum_is_finite(values: np.ndarray) -> bool:
    """Check in parallel, since a large precomputed kernel takes as long to read as to fit."""
    if values.size < MAX_FAST_PATH_VALUES:
        return math.isfinite(np.einsum("ij->", values))
    parts = [values[slice(*span)] for span in spans(len(values), CHECKED_VALUE * values.size)]
    return all(map(math.isfinite, parallel_map(partial(np.einsum, "ij->"), parts)))


def _is_table(values: Any, kind: str) -> bool:
    home = type(values).__module__
    return type(values).__name__ == kind and home.startswith(("pandas", "polars"))


def _check_for_function(estimator: Any, X: Any, reset: bool) -> Data:
    """A callable may compare anything, such as strings, so only the rows are counted."""
    if isinstance(X, list | tuple) and all(isinstance(row, list | tuple) for row in X):
        rectangular = len({len(row) for row in X}) == 1 and np.asarray(X[0]).dtype.kind in "biuf"
        X = np.asarray(X) if rectangular else X
    data = LocalData(X.tocsr() if sp.issparse(X) else X)
    if data.n_rows == 0:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    if len(getattr(X, "shape", ())) == 2:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    elif reset:
        for name in "n_features_in_", "feature_names_in_":
            vars(estimator).pop(name, None)
    return data


def _check_vector(estimator: Any, y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    if _is_table(y, "Series") and isinstance(y.dtype, np.dtype):
        y = y.to_numpy()
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind == "c":
        y = column_or_1d(on_host(y), warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
        )
    return y


def check_targets(estimator: Any, y: Any, n_rows: int) -> np.ndarray:
    """Return regression targets as finite floats."""
    y = _check_vector(estimator, y, n_rows).astype(np.float64, copy=False)
    return y if np.isfinite(y).all() else check_array(y, ensure_2d=False, input_name="y")


def check_labels(estimator: Any, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's position among them."""
    y = _check_vector(estimator, y, n_rows)
    kinds = {kind.__name__ for kind in set(map(type, y))} if y.dtype.kind == "O" else set()
    if len(kinds) > 1:
        raise ValueError(f"y has missing labels or mixes types: {', '.join(sorted(kinds))}.")
    whole = y.dtype.kind == "f" and np.isfinite(y).all() and (y == np.rint(y)).all()
    if not (y.dtype.kind in "biuU" or whole or kinds == {"str"}):
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
    step = n_rows // SAMPLED_LABELS + 1
    seen = np.sort(y[::step])
    classes = np.concatenate([seen[:1], seen[1:][seen[1:] != seen[:-1]]])
    codes = classes.searchsorted(y)
    if step > 1 and (missed := classes.take(codes, mode="clip") != y).any():
        classes = np.union1d(classes, y[missed])
        codes = classes.searchsorted(y)
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {len(classes)} class"
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}, since every pair "
            "of them needs a model. For a quantity, use SVR. For that many labels, use LinearSVC."
        )
    if 2 * len(classes) > n_rows:
        check_classification_targets(y)  # This warns that y may be a regression target.
    return classes, codes


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return the weights as floats, with negative ones as 0."""
    if sample_weight is None:
        return None
    sample_weight = on_host(sample_weight)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weights.shape} for {n_rows} rows."
        )
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    if weights.max() > MAX_WEIGHT:
        raise ValueError(f"sample_weight must be at most {MAX_WEIGHT:g}; got {weights.max():g}.")
    return np.maximum(weights, 0)


def class_weights(
    option: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return each class's weight. "balanced" counts a row as often as its own weight says."""
    if option is None:
        return np.ones(len(classes))
    if isinstance(option, dict):
        # A search asks for every fold, so scikit-learn's slow checks are kept for odd cases.
        if option.keys() == set(classes.tolist()):
            factors = np.array([option[label] for label in classes.tolist()], float)
        else:
            factors = compute_class_weight(option, classes=classes, y=classes)
        if not np.isfinite(factors).all():
            raise ValueError(f"class_weight must be finite; got {option!r}.")
        return np.maximum(factors, 0)
    totals = np.bincount(codes, weights, len(classes)).astype(float)
    mean = totals.sum() / np.count_nonzero(totals)
    return np.divide(mean, totals, out=np.zeros(len(classes)), where=totals > 0)
