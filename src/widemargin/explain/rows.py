"""Operations on the user's X, which may be an array, a sparse matrix or a data frame."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows, pad_columns, to_dense
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.unwrap import Unwrapped


def prepare_inputs(model: Unwrapped, *inputs: Any) -> tuple[Unwrapped, list[Any]]:
    """Convert whatever `predict` takes to a form whose rows and columns can be selected.

    Returns the model that takes the converted inputs, and those inputs.
    """
    if model.table_model and model.table_transformer and model.feature_sources:
        return model, [_as_table(model.table_model.typed(X)) for X in inputs]
    expansion = model.expansion
    if model.transformers or not isinstance(expansion, LibsvmExpansion):
        return model, [_as_table(X) for X in inputs]

    # A LIBSVM model takes rows of any width, so they and its centres are padded to the widest.
    tables = [_as_table(expansion.columns(X)) for X in inputs]
    expansion = replace(expansion, zero_based=bool(expansion.zero_based))  # It is settled now.
    if expansion.any_width and all(map(is_table, [expansion.centres, *tables])):
        width = max(matrix.shape[1] for matrix in [expansion.centres, *tables])
        expansion = replace(expansion, centres=pad_columns(expansion.centres, width))
        tables = [pad_columns(X, width) for X in tables]
    svm = copy(model.svm)
    svm.expansion_ = expansion
    return replace(model, svm=svm, expansion=expansion), tables


def is_table(X: Any) -> bool:
    """Whether X has columns, unlike texts, other objects and the rows of a LIBSVM file."""
    return len(getattr(X, "shape", ())) == 2 and not hasattr(X, "matrix")


def _as_table(X: Any) -> Any:
    """Return nested lists as an array, and sparse rows as CSR; anything else as it is."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple | np.ndarray):
        return np.array(X, dtype=None if np.asarray(X).dtype.kind in "biuf" else object)
    return X.tocsr() if sp.issparse(X) else X


def row_index(X: Any) -> Any:
    """Return the index of a pandas object, or else the rows' positions."""
    return X.index if hasattr(X, "iloc") else np.arange(count_rows(X))


def sample_rows(n_rows: int, max_rows: int, random_state: Any) -> np.ndarray:
    """Return the positions of at most `max_rows` rows, in order."""
    if n_rows <= max_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(random_state).choice(n_rows, max_rows, replace=False))


def mix_columns(left: Any, right: Any, chosen: np.ndarray) -> Any:
    """Return `left` with the chosen columns of `right`."""
    if sp.issparse(left) or sp.issparse(right):
        kept, taken = (sp.diags_array(mask.astype(float)) for mask in (~chosen, chosen))
        return sp.csr_array(left) @ kept + sp.csr_array(right) @ taken
    if not hasattr(left, "columns"):
        return np.where(chosen, right, left)
    names = [name for name, wanted in zip(left.columns, chosen, strict=True) if wanted]
    names = [name for name in names if name in right.columns]  # the pipeline may not need it
    if not hasattr(left, "iloc"):
        return left.with_columns([right[name] for name in names])
    mixed = left.copy()
    for name in names:
        mixed[name] = right[name].array
    return mixed


def unequal_columns(first: Any, second: Any) -> np.ndarray:
    """Return whether each column differs between two matrices of the same shape."""
    if sp.issparse(first) and sp.issparse(second):
        return np.ravel((first != second).sum(axis=0)) > 0
    return (np.asarray(to_dense(first)) != np.asarray(to_dense(second))).any(axis=0)
