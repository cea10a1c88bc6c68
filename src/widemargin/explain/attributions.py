"""Exact interventional Shapley values.

The value of a set of features is the mean decision value when they come from the row and the other
features from a background row. A feature's Shapley value is what it adds to that value, averaged
over all the orders in which features can be added. The decision function is a sum over centres, so
its Shapley values are the sum of theirs, which `closed_forms` computes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.explain.closed_forms import expand
from widemargin.explain.contrasts import Contrast, choose_contrast, decision_values, find_members
from widemargin.explain.inputs import FeatureGroups, find_feature_groups, prepare_inputs, row_index
from widemargin.runtime import thread_budget
from widemargin.unwrap import Unwrapped


@dataclass(frozen=True, eq=False)
class Shapley:
    """Shapley values: what each feature adds to each row's decision value.

    ``values.sum(axis=1) + base_values`` equals ``decision``.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_features)
    base_values : ndarray of shape (n_rows,)
        The mean decision value of the background.
    decision : ndarray of shape (n_rows,)
    feature_names : list of length n_features
    data : ndarray of shape (n_rows, n_features) or None
        The rows' own values: NaN for a group of columns, and None for sparse rows.
    classes : ndarray of shape (n_rows, 2) or None
        Positive values favour the first class, and negative ones the second.
    index : pandas.Index or ndarray of shape (n_rows,)
        The index of X, or its rows' positions.
    """

    values: np.ndarray
    base_values: np.ndarray
    decision: np.ndarray
    feature_names: list[Any]
    data: np.ndarray | None
    classes: np.ndarray | None
    index: Any

    def to_frame(self) -> Any:
        """Return `values` as a pandas data frame, with the index and column names of X."""
        import pandas as pd

        return pd.DataFrame(self.values, index=self.index, columns=self.feature_names)

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, for that package's plots. Needs ``widemargin[shap]``."""
        import shap

        names = [str(name) for name in self.feature_names]
        return shap.Explanation(self.values, self.base_values, self.data, feature_names=names)


def shapley(
    model: Any, X: Any, background: Any, *, groups: Any = None, classes: Any = None
) -> Shapley:
    """Compute the exact Shapley value of each feature for each row's decision value.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
        Values are for the columns of X, unless a step mixes columns, as PCA does. They are then
        for the features that the last step makes.
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        Rows as `model.predict` takes them.
    background : array-like, data frame or sparse matrix of shape (n_background, n_columns)
        The rows that X is compared with. Time grows with their number; 50 to 100 are usual.
    groups : dict or array-like of shape (n_columns,), default=None
        Columns that count as one feature: a group's name with its columns' names or positions,
        or the name of each column's group.
    classes : array-like of shape (2,) or (n_rows, 2), default=None
        As in `influence`.

    Returns
    -------
    Shapley

    Raises
    ------
    UnsupportedKernelError
        If the kernel is neither linear, nor a product over features, nor a sum of such kernels.
    """
    members, compared = find_members(model, X, classes)
    parts = [_shapley_of_svm(one.model, X, background, groups, one.classes) for one in members]
    if compared is None:
        return parts[0]
    if any(part.feature_names != parts[0].feature_names for part in parts):
        raise ValueError("The members of this model make different features. Explain each alone.")
    weights = np.array([one.weights for one in members])
    sums = {
        name: np.einsum("mr,mr...->r...", weights, [getattr(part, name) for part in parts])
        for name in ("values", "base_values", "decision")
    }
    return replace(parts[0], classes=compared, **sums)


def _shapley_of_svm(
    model: Unwrapped, X: Any, background: Any, groups: Any, classes: Any
) -> Shapley:
    expand(model.expansion.kernel)  # It raises before any work if there is no closed form.
    model, (X, background) = prepare_inputs(model, X, background)
    features, others = model.transform(X), model.transform(background)
    grouping = find_feature_groups(model, X, background, features, groups)
    with thread_budget(model.svm.n_jobs):
        contrast = choose_contrast(model, features, classes)
        return Shapley(
            values=shapley_values(model, features, others, grouping, contrast),
            base_values=model.expansion(others).mean(axis=0)[contrast.outputs] * contrast.signs,
            decision=decision_values(model, features, contrast),
            feature_names=grouping.names,
            data=grouping.data,
            classes=contrast.classes,
            index=row_index(X),
        )


def shapley_values(
    model: Unwrapped, features: Any, background: Any, groups: FeatureGroups, contrast: Contrast
) -> np.ndarray:
    """Return the values for rows that are already transformed, of shape (n_rows, n_groups)."""
    expansion = model.expansion
    values = np.zeros((features.shape[0], len(groups.names)))
    matrix = expansion.coefficients
    for term in expand(expansion.kernel):
        for output in np.unique(contrast.outputs):
            rows = contrast.outputs == output
            span = slice(*matrix.indptr[output : output + 2])
            if span.stop > span.start:
                centres = expansion.centres[matrix.indices[span]]
                values[rows] += term.shapley(
                    centres, matrix.data[span], features[rows], background, groups
                )
    return values * contrast.signs[:, None]
