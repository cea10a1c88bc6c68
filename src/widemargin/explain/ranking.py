"""How much each feature matters to the model as a whole, in units of the decision value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.inspection import permutation_importance
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows
from widemargin.explain.attributions import shapley_values
from widemargin.explain.committees import find_committee
from widemargin.explain.players import Players, find_players
from widemargin.explain.products import UnsupportedKernelError
from widemargin.explain.rows import cross, is_table, sample_rows
from widemargin.explain.unwrapping import Contrast, Subject
from widemargin.runtime import thread_budget

# A mean over many rows needs fewer background rows than a single row's values do.
BACKGROUND_ROWS = 25
SHUFFLES = 5


@dataclass(frozen=True, eq=False)
class Importance:
    """One number for each feature, in the order of the columns.

    Attributes
    ----------
    values : ndarray of shape (n_features,)
    feature_names : list of length n_features
    method : {"shapley", "permutation"}
        The mean absolute Shapley value, or the mean absolute change of the decision value when
        the feature is shuffled.
    """

    values: np.ndarray
    feature_names: list[Any]
    method: Literal["shapley", "permutation"]

    def to_frame(self) -> Any:
        """Return a pandas data frame with the column `importance`, largest first."""
        import pandas as pd

        frame = pd.DataFrame({"importance": self.values}, index=self.feature_names)
        return frame.sort_values("importance", ascending=False, kind="stable")


def importance(
    model: Any, X: Any, *, groups: Any = None, max_rows: int = 200, random_state: Any = 0
) -> Importance:
    """Rank the features of a model with any kernel. Needs no labels.

    Uses Shapley values where the kernel has them, and otherwise permutation importance. With more
    than two classes, each row counts for its predicted class against the runner-up.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        Typical rows, as `model.predict` takes them.
    groups : dict or array-like of shape (n_columns,), default=None
        As in `shapley`.
    max_rows : int, default=200
        A larger X is sampled.
    random_state : int, Generator or None, default=0

    Returns
    -------
    Importance
    """
    check_scalar(max_rows, "max_rows", Integral, min_val=2)
    if committee := find_committee(model, X, None):
        options = {"groups": groups, "max_rows": max_rows, "random_state": random_state}
        parts = [importance(member.model, X, **options) for member in committee.members]
        shares = [member.weights.mean() for member in committee.members]
        return replace(parts[0], values=np.dot(shares, [part.values for part in parts]))
    subject = Subject(model)
    random = np.random.default_rng(random_state)
    (X,) = subject.tables(X)
    if count_rows(X) < 2:
        raise ValueError("Importance compares rows with each other, so X needs two or more.")
    X = take_rows(X, sample_rows(count_rows(X), max_rows, random))
    features = subject.transform(X)
    if isinstance(subject.expansion.kernel, str) or not is_table(features):
        raise ValueError(
            "This model sees no features, only a precomputed kernel or objects for its kernel "
            "function. widemargin.explain.influence explains it by training rows."
        )
    players = find_players(subject, X, X, features, groups)
    with thread_budget(subject.machine.n_jobs):
        contrast = subject.contrast(features)
        background = take_rows(features, sample_rows(count_rows(X), BACKGROUND_ROWS, random))
        try:
            values = shapley_values(subject, features, background, players, contrast)
        except UnsupportedKernelError:
            changes = _shuffled(subject, features, players, contrast, random)
            return Importance(changes, players.names, "permutation")
    return Importance(np.abs(values).mean(axis=0), players.names, "shapley")


def _shuffled(
    subject: Subject,
    features: Any,
    players: Players,
    contrast: Contrast,
    random: np.random.Generator,
) -> np.ndarray:
    """Return each player's permutation importance.

    scikit-learn shuffles single dense columns, so it is given one column of row numbers for each
    player, and the scorer gathers the features. That serves groups and sparse rows alike.
    """
    original = subject.decisions(features, contrast)
    order = np.arange(count_rows(features))
    if not sp.issparse(features):
        varied = (np.asarray(features) != np.asarray(features)[:1]).any(axis=0)
    else:
        varied = np.ravel(abs(features).sum(axis=0)) > 0
    active = np.unique(players.owners[varied])
    out = np.zeros(len(players.names))

    def closeness(_: Any, numbers: np.ndarray, __: Any) -> float:
        moved = (numbers != order[:, None]).any(axis=0).argmax()
        chosen = players.owners == active[moved]
        shuffled = cross(features, take_rows(features, numbers[:, moved]), chosen)
        return -float(np.abs(subject.decisions(shuffled, contrast) - original).mean())

    if len(active):
        out[active] = permutation_importance(
            subject.machine,
            np.tile(order[:, None], len(active)),
            None,
            scoring=closeness,
            n_repeats=SHUFFLES,
            random_state=int(random.integers(2**31)),
        ).importances_mean
    return out
