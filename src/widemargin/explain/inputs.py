"""The user's X, which may be an array, a sparse matrix or a data frame, and its feature groups.

Explanations attribute to the user's columns. If each feature that a pipeline makes comes from one
column, as with scaling, imputing and one-hot encoding, then changing a column is the same as
changing its features together. Treating those features as one group therefore gives the exact
Shapley values of the columns themselves.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows, pad_columns, take_rows, to_dense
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
    """Return whether X has columns, unlike texts, other objects and the rows of a LIBSVM file."""
    return len(getattr(X, "shape", ())) == 2 and not hasattr(X, "by_index")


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


@dataclass(frozen=True)
class FeatureGroups:
    """A partition of an SVM's features into named groups.

    Attributes
    ----------
    names : list of length n_groups
    group_of : ndarray of shape (n_features,)
        The position of each feature's group.
    data : ndarray of shape (n_rows, n_groups) or None
        The explained rows' own values: NaN for a group of columns, and None for sparse rows.
    """

    names: list[Any]
    group_of: np.ndarray
    data: np.ndarray | None


def find_feature_groups(
    model: Unwrapped, X: Any, background: Any, features: Any, groups: Any
) -> FeatureGroups:
    """Group the `features` that the model makes from X by column, and then by the user's groups."""
    if model.feature_sources is not None:
        names, sources = _factorise(model.feature_sources)
        X = X[names] if set(names) <= set(getattr(X, "columns", ())) else None
    elif (traced := _trace_sources(model, X, background, features.shape[1])) is not None:
        names, sources = column_names(model, X), traced
    else:
        X = features
        names, sources = _feature_names(model, features.shape[1]), np.arange(features.shape[1])
    names, group_of_column = _factorise(_group_names(groups, names))
    return FeatureGroups(names, group_of_column[sources], _own_values(X, group_of_column))


def column_names(model: Unwrapped, X: Any) -> list[Any]:
    """Return the names that X has, or else those that the model was fitted with."""
    known = getattr(X, "columns", getattr(model.first, "feature_names_in_", None))
    if known is None and len(sources := dict.fromkeys(model.feature_sources or ())) == X.shape[1]:
        known = sources
    return _numbered(X.shape[1]) if known is None else list(known)


def _factorise(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values in order of appearance, and each value's position among them."""
    positions = {value: at for at, value in enumerate(dict.fromkeys(values))}
    return list(positions), np.array([positions[value] for value in values])


def _numbered(count: int) -> list[Any]:
    return [f"x{at}" for at in range(count)]


def _feature_names(model: Unwrapped, count: int) -> list[Any]:
    names = None
    for step in model.transformers:
        names = (
            step.get_feature_names_out(names) if hasattr(step, "get_feature_names_out") else None
        )
    return _numbered(count) if names is None else list(names)


def _group_names(groups: Any, names: list[Any]) -> list[Any]:
    """Return the name of each column's group."""
    if groups is None:
        return names
    if not isinstance(groups, Mapping):
        if len(groups) != len(names):
            raise ValueError(f"groups has {len(groups)} names for {len(names)} columns.")
        return np.asarray(groups, dtype=object).tolist()
    positions = {name: at for at, name in enumerate(names)}
    assigned: dict[int, Any] = {}
    for group, members in groups.items():
        for member in [members] if np.isscalar(members) else members:
            at = positions.get(member, member)
            if not (isinstance(at, Integral) and 0 <= int(at) < len(names)):
                raise ValueError(f"Group {group!r} has {member!r}, which is not a column.")
            if assigned.setdefault(int(at), group) != group:
                raise ValueError(f"Column {member!r} is in more than one group.")
    for group in groups:
        if group in positions and positions[group] not in assigned:
            raise ValueError(f"Group {group!r} has the name of a column that is not in it.")
    return [assigned.get(at, name) for at, name in enumerate(names)]


def _own_values(X: Any, group_of_column: np.ndarray) -> np.ndarray | None:
    if X is None or sp.issparse(X):
        return None
    _, first, counts = np.unique(group_of_column, return_index=True, return_counts=True)
    values = np.asarray(X)[:, first]
    values = values.astype(float if values.dtype.kind in "biuf" else object)
    values[:, counts > 1] = np.nan
    return values


def _trace_sources(model: Unwrapped, X: Any, background: Any, n_features: int) -> np.ndarray | None:
    """Return the column that each feature comes from, or None if some come from several.

    For each bit of the column index, the columns that have that bit set are replaced by those of a
    background row. A feature of a single column then equals its value in one of the two rows, and
    which one gives that bit of its column's index. Feature names cannot tell this: a `Normalizer`
    keeps them although it mixes columns, and a function may have none.
    """
    if not model.transformers:
        return np.arange(n_features)
    if not is_table(X):
        return None
    if hasattr(X, "columns") != hasattr(background, "columns"):
        raise TypeError("X and background must both be data frames, or both be arrays.")
    # Each row is paired with two background rows, so any feature that varies differs in a pair.
    order = np.arange(max(count_rows(X), count_rows(background)))
    left = take_rows(X, np.tile(order, 2) % count_rows(X))
    right = take_rows(background, np.r_[order, order + 1] % count_rows(background))
    originals = model.transform(left), model.transform(right)
    sources = np.zeros(n_features, np.intp)
    for bit in range((X.shape[1] - 1).bit_length()):
        chosen = (np.arange(X.shape[1]) >> bit & 1).astype(bool)
        mixed = model.transform(mix_columns(left, right, chosen))
        unlike_left, unlike_right = (unequal_columns(mixed, original) for original in originals)
        if (unlike_left & unlike_right).any():
            return None
        sources[unlike_left] += 1 << bit
    return sources if sources.max() < X.shape[1] else None
