"""Who shares the credit: the user's columns, or groups of them.

If each feature that a pipeline makes comes from one column, as with scaling, imputing and one-hot
encoding, then changing a column is the same as changing its features together. Treating those
features as one player therefore gives the Shapley values of the columns themselves, exactly.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import count_rows, take_rows
from widemargin.explain.rows import cross, dense, is_table
from widemargin.explain.unwrapping import Subject


@dataclass(frozen=True)
class Players:
    """The players' names, the player of each of the machine's features, and what each row holds.

    `data` is (n_rows, n_players), with NaN for a player of several columns, or None if sparse.
    """

    names: list[Any]
    owners: np.ndarray
    data: np.ndarray | None


def find_players(subject: Subject, X: Any, background: Any, features: Any, groups: Any) -> Players:
    """Name the players for explaining X, which `subject` turns into `features`."""
    if subject.sources is not None:
        places = {name: at for at, name in enumerate(dict.fromkeys(subject.sources))}
        names = list(places)
        sources = np.array([places[name] for name in subject.sources])
        X = X[names] if set(names) <= set(getattr(X, "columns", ())) else None
    elif (traced := _trace(subject, X, background, features.shape[1])) is not None:
        names = column_names(subject, X)
        sources = traced
    else:
        X = features
        sources = np.arange(features.shape[1])
        names = _made_names(subject, features.shape[1])
    titles = _group_titles(groups, names)
    positions = {title: at for at, title in enumerate(dict.fromkeys(titles))}
    owners = np.array([positions[title] for title in titles])
    return Players(list(positions), owners[sources], _own_values(X, owners))


def column_names(subject: Subject, X: Any) -> list[Any]:
    """Return the names that X has, or else those that the model was fitted with."""
    first = [*subject.steps, subject.machine][0]
    known = getattr(X, "columns", getattr(first, "feature_names_in_", None))
    if known is None and len(named := dict.fromkeys(subject.sources or ())) == X.shape[1]:
        known = named
    return _numbered(X.shape[1]) if known is None else list(known)


def _numbered(count: int) -> list[Any]:
    return [f"x{at}" for at in range(count)]


def _made_names(subject: Subject, count: int) -> list[Any]:
    names = None
    for step in subject.steps:
        names = (
            step.get_feature_names_out(names) if hasattr(step, "get_feature_names_out") else None
        )
    return _numbered(count) if names is None else list(names)


def _group_titles(groups: Any, names: list[Any]) -> list[Any]:
    """Return the name of each column's group."""
    if groups is None:
        return names
    if not isinstance(groups, Mapping):
        if len(groups) != len(names):
            raise ValueError(f"groups has {len(groups)} names for {len(names)} columns.")
        return np.asarray(groups, dtype=object).tolist()
    positions = {name: at for at, name in enumerate(names)}
    titles: dict[int, Any] = {}
    for title, members in groups.items():
        for member in [members] if np.isscalar(members) else members:
            at = positions.get(member, member)
            if not (isinstance(at, Integral) and 0 <= int(at) < len(names)):
                raise ValueError(f"Group {title!r} has {member!r}, which is not a column.")
            if titles.setdefault(int(at), title) != title:
                raise ValueError(f"Column {member!r} is in more than one group.")
    for title in groups:
        if title in positions and positions[title] not in titles:
            raise ValueError(f"Group {title!r} has the name of a column that is not in it.")
    return [titles.get(at, name) for at, name in enumerate(names)]


def _own_values(X: Any, owners: np.ndarray) -> np.ndarray | None:
    if X is None or sp.issparse(X):
        return None
    _, first, counts = np.unique(owners, return_index=True, return_counts=True)
    values = np.asarray(X)[:, first]
    values = values.astype(float if values.dtype.kind in "biuf" else object)
    values[:, counts > 1] = np.nan
    return values


def _trace(subject: Subject, X: Any, background: Any, n_features: int) -> np.ndarray | None:
    """Return the column that each feature comes from, or None if some come from several.

    Rows are crossed with background rows, once for each binary digit of the columns' positions.
    A feature of one column always equals one of its parents', and which one spells the position.
    Names cannot tell this: a `Normalizer` keeps them, and a function may have none.
    """
    if not subject.steps:
        return np.arange(n_features)
    if not is_table(X):
        return None
    if hasattr(X, "columns") != hasattr(background, "columns"):
        raise TypeError("X and background must both be data frames, or both be arrays.")
    # With two partners each, a feature that varies at all differs within some couple.
    order = np.arange(max(count_rows(X), count_rows(background)))
    left = take_rows(X, np.tile(order, 2) % count_rows(X))
    right = take_rows(background, np.r_[order, order + 1] % count_rows(background))
    parents = subject.transform(left), subject.transform(right)
    sources = np.zeros(n_features, np.intp)
    for digit in range((X.shape[1] - 1).bit_length()):
        chosen = (np.arange(X.shape[1]) >> digit & 1).astype(bool)
        child = subject.transform(cross(left, right, chosen))
        unlike_left, unlike_right = (_unequal_columns(child, parent) for parent in parents)
        if (unlike_left & unlike_right).any():
            return None
        sources[unlike_left] += 1 << digit
    return sources if sources.max() < X.shape[1] else None


def _unequal_columns(first: Any, second: Any) -> np.ndarray:
    if sp.issparse(first) and sp.issparse(second):
        return np.ravel((first != second).sum(axis=0)) > 0
    return (dense(first) != dense(second)).any(axis=0)
