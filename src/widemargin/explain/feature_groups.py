"""The groups of features that explanations attribute to: the user's columns, or groups of those.

If each feature that a pipeline makes comes from one column, as with scaling, imputing and one-hot
encoding, then changing a column is the same as changing its features together. Treating those
features as one group therefore gives the exact Shapley values of the columns themselves.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows, take_rows
from widemargin.explain.rows import is_table, mix_columns, unequal_columns
from widemargin.unwrap import Unwrapped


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
