"""How much each feature matters to the model as a whole, in units of the decision value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows
from widemargin.explain.attributions import shapley_values
from widemargin.explain.closed_forms import UnsupportedKernelError
from widemargin.explain.contrasts import Contrast, choose_contrast, decision_values, find_members
from widemargin.explain.inputs import (
    FeatureGroups,
    find_feature_groups,
    is_table,
    mix_columns,
    prepare_inputs,
    sample_rows,
    unequal_columns,
)
from widemargin.runtime import thread_budget
from widemargin.unwrap import Unwrapped

# A mean over many rows needs fewer background rows than a single row's values do.
BACKGROUND_ROWS = 25
# Permutation importance shuffles each feature this many times.
N_REPEATS = 5


@dataclass(frozen=True, eq=False)
class Importance:
    """The overall importance of each feature, in the order of the columns.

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
    members, _ = find_members(model, X, None)
    parts = [_importance_of_svm(one.model, X, groups, max_rows, random_state) for one in members]
    weights = [one.weights.mean() for one in members]
    return replace(parts[0], values=np.dot(weights, [part.values for part in parts]))


def _importance_of_svm(
    model: Unwrapped, X: Any, groups: Any, max_rows: int, random_state: Any
) -> Importance:
    random = np.random.default_rng(random_state)
    model, (X,) = prepare_inputs(model, X)
    if count_rows(X) < 2:
        raise ValueError("Importance compares rows with each other, so X needs two or more.")
    X = take_rows(X, sample_rows(count_rows(X), max_rows, random))
    features = model.transform(X)
    if isinstance(model.expansion.kernel, str) or not is_table(features):
        raise ValueError(
            "This model sees no features, only a precomputed kernel or objects for its kernel "
            "function. widemargin.explain.influence explains it by training rows."
        )
    grouping = find_feature_groups(model, X, X, features, groups)
    with thread_budget(model.svm.n_jobs):
        contrast = choose_contrast(model, features)
        background = take_rows(features, sample_rows(count_rows(X), BACKGROUND_ROWS, random))
        try:
            values = shapley_values(model, features, background, grouping, contrast)
        except UnsupportedKernelError:
            changes = _permutation_importance(model, features, grouping, contrast, random)
            return Importance(changes, grouping.names, "permutation")
    return Importance(np.abs(values).mean(axis=0), grouping.names, "shapley")


def _permutation_importance(
    model: Unwrapped,
    features: Any,
    grouping: FeatureGroups,
    contrast: Contrast,
    random: np.random.Generator,
) -> np.ndarray:
    """Return the mean absolute change of the decision value when each group is shuffled.

    scikit-learn's `permutation_importance` takes neither groups of columns nor sparse rows.
    """
    original = decision_values(model, features, contrast)
    orders = [random.permutation(len(original)) for _ in range(N_REPEATS)]
    shuffled = [take_rows(features, order) for order in orders]
    # Most features of sparse rows are zero throughout, and need no prediction.
    varies = np.any([unequal_columns(features, other) for other in shuffled], axis=0)
    changes = np.zeros(len(grouping.names))
    for group in np.unique(grouping.group_of[varies]):
        for other in shuffled:
            mixed = mix_columns(features, other, grouping.group_of == group)
            changes[group] += np.abs(decision_values(model, mixed, contrast) - original).mean()
    return changes / N_REPEATS
