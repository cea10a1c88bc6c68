"""The training rows behind a prediction.

The decision value is  Σ coefficient × similarity + intercept,  with one term for each support
vector, so its largest terms name the training rows that decide it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows
from widemargin.compiled.attribution import keep_largest
from widemargin.engines import padded
from widemargin.explain.contrasts import (
    Contrast,
    Member,
    choose_contrast,
    contrast_between,
    decision_values,
    find_members,
    top_two,
)
from widemargin.explain.inputs import prepare_inputs, row_index
from widemargin.kernels import Kernel, Linear
from widemargin.runtime import parallel_map, thread_budget
from widemargin.unwrap import Unwrapped

# A thread holds this many similarities at a time, so that they are read back from the cache.
TILE_VALUES = 1 << 18
# The position in an unused slot of `Influence.rows`.
ABSENT = -1
# These fields of an `Influence` have one item for each listed training row.
_LISTS = ("rows", "labels", "similarities", "contributions")
# These have one item for each explained row.
_SUMS = ("rest", "totals", "intercept", "decision")


@dataclass(frozen=True, eq=False)
class Influence:
    """The training rows that contribute most to each row's decision value, largest first.

    ``contributions.sum(axis=1) + rest + intercept`` equals ``decision``, and so does
    ``totals.sum(axis=1) + intercept``.

    Attributes
    ----------
    rows : ndarray of shape (n_rows, top)
        Positions in the training data. Where a pair of classes has fewer than `top` support
        vectors, the unused slots hold -1, and a similarity and contribution of 0.
    labels : ndarray of shape (n_rows, top) or None
        Those rows' classes or targets. None if the model has none, as in novelty detection.
    similarities : ndarray of shape (n_rows, top)
        The kernel between the row and the training row.
    contributions : ndarray of shape (n_rows, top)
    rest : ndarray of shape (n_rows,)
        The sum of the terms that are not listed.
    totals : ndarray of shape (n_rows, 2)
        The sum of all the terms of the first class, and of the second. Without classes, of the rows
        with positive coefficients, and with negative ones.
    intercept, decision : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_rows, 2) or None
        Positive values favour the first class, and negative ones the second.
    index : pandas.Index or ndarray of shape (n_rows,)
        The index of X, or its rows' positions.
    """

    rows: np.ndarray
    labels: np.ndarray | None
    similarities: np.ndarray
    contributions: np.ndarray
    rest: np.ndarray
    totals: np.ndarray
    intercept: np.ndarray
    decision: np.ndarray
    classes: np.ndarray | None
    index: Any

    def to_frame(self, training_index: Any = None) -> Any:
        """Return a pandas data frame with one line for each term, under the index of X.

        Parameters
        ----------
        training_index : array-like of shape (n_training_rows,), default=None
            Names for the training rows, such as ``X_train.index``, in place of positions.
        """
        import pandas as pd

        listed = self.rows != ABSENT
        rows = self.rows[listed]
        columns = {
            "training_row": rows if training_index is None else np.asarray(training_index)[rows],
            **({} if self.labels is None else {"label": self.labels[listed]}),
            "similarity": self.similarities[listed],
            "contribution": self.contributions[listed],
        }
        return pd.DataFrame(columns, index=self.index.repeat(listed.sum(axis=1)))


def influence(
    model: Any, X: Any, *, top: int | None = 10, classes: Any = None, both_sides: bool = False
) -> Influence:
    """Find the training rows that decide each prediction. Works with every kernel.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        Rows as `model.predict` takes them.
    top : int or None, default=10
        How many training rows to list, by the size of their contribution. None lists them all.
    classes : array-like of shape (2,) or (n_rows, 2), default=None
        Explain the first class against the second. By default a model of two classes keeps the
        sign of its `decision_function`, and others explain the prediction against the runner-up.
    both_sides : bool, default=False
        Whether to list as many rows with positive contributions as with negative ones. On
        noisy data the largest terms can all point against the decision.

    Returns
    -------
    Influence
    """
    if top is not None:
        check_scalar(top, "top", Integral, min_val=1)
    members, compared = find_members(model, X, classes)
    parts = [_influence_of_svm(one.model, X, top, one.classes) for one in members]
    found = parts[0] if compared is None else _weighted_sum(members, parts, compared)
    return _keep_top(found, top, both_sides)


def _influence_of_svm(model: Unwrapped, X: Any, top: int | None, classes: Any) -> Influence:
    """Return the `top` terms of each sign, in no order."""
    model, (X,) = prepare_inputs(model, X)
    features = model.transform(X)
    expansion = model.expansion
    matrix = expansion.coefficients
    with thread_budget(model.svm.n_jobs):
        # Far from the origin a linear kernel's terms cancel, and only its weights keep the digits.
        linear = isinstance(expansion.kernel, Linear)
        predict_from_terms = matrix.shape[1] > 1 and classes is None and not linear
        given = None if predict_from_terms else choose_contrast(model, features, classes)
        contrast, entries, similarities, totals = _largest_terms(model, features, given, top)
        intercept = expansion.intercept[contrast.outputs] * contrast.signs
        totals = _signed(totals, contrast.signs)
        decision = totals.sum(axis=1) + intercept
        if linear or not np.isfinite(decision.sum()):
            decision = decision_values(model, features, contrast)
    centres, labels = matrix.indices[entries], model.support_targets
    contributions = matrix.data[entries] * similarities * contrast.signs[:, None]
    return Influence(
        rows=np.where(entries == ABSENT, ABSENT, model.support[centres]),
        labels=None if labels is None else labels[centres],
        similarities=similarities,
        contributions=contributions,
        rest=decision - intercept - contributions.sum(axis=1),
        totals=totals,
        intercept=intercept,
        decision=decision,
        classes=contrast.classes,
        index=row_index(X),
    )


def _largest_terms(
    model: Unwrapped, X: Any, given: Contrast | None, top: int | None
) -> tuple[Contrast, np.ndarray, np.ndarray, np.ndarray]:
    """Find up to `top` terms of each sign for rows that are already transformed.

    Unless the contrast is `given`, the classes are predicted from the same similarities, so that
    the kernel is evaluated only once.

    Returns
    -------
    contrast : Contrast
    entries : ndarray of shape (n_rows, 2 * width)
        Positions among the entries of the coefficient matrix, or `ABSENT`.
    similarities : ndarray of shape (n_rows, 2 * width)
    totals : ndarray of shape (n_rows, 2)
        The sum of all the terms with positive coefficients, and of those with negative ones.
    """
    expansion = model.expansion
    matrix = expansion.coefficients
    n_rows, n_outputs = count_rows(X), matrix.shape[1]
    # Each output's entries are regrouped as two runs: the positive ones, then the negative.
    runs = 2 * np.repeat(np.arange(n_outputs), np.diff(matrix.indptr)) + (matrix.data < 0)
    order = np.argsort(runs, kind="stable")
    lengths = np.bincount(runs, minlength=2 * n_outputs)
    centres = matrix.indices[order].astype(np.intp)
    regrouped = np.r_[0, np.cumsum(lengths)].astype(np.intp), centres, matrix.data[order]
    width = int(min(top or np.inf, lengths.max()))
    entries = np.full((2, n_rows, width), ABSENT)
    similarities = np.zeros((2, n_rows, width))
    totals = np.zeros((2, n_rows))
    top_classes = np.empty((n_rows, 2), np.intp)
    size = padded(TILE_VALUES // max(matrix.shape[0], 1) + 1)

    def search(start: int) -> None:
        span = slice(start, start + size)
        tile = expansion.similarities(take_rows(X, np.arange(*span.indices(n_rows)))).T
        if given is None:
            top_classes[span] = top_two(model, matrix.T @ tile + expansion.intercept[:, None])
            outputs = contrast_between(model, top_classes[span]).outputs
        else:
            outputs = given.outputs[span]
        each_row = np.arange(len(outputs))[:, None]
        for side in range(2):
            found = entries[side, span]
            sizes = np.full(found.shape, -1.0)
            keep_largest(tile, regrouped, 2 * outputs + side, totals[side, span], sizes, found)
            similarities[side, span] = np.where(found == ABSENT, 0, tile[centres[found], each_row])
            found[:] = np.where(found == ABSENT, ABSENT, order[found])

    if width == 0:
        given = given or choose_contrast(model, X)
    else:
        # The user's own kernel function may not be thread-safe.
        n_threads = None if isinstance(expansion.kernel, Kernel | str) else 1
        parallel_map(search, range(0, n_rows, size), n_threads)
    contrast = given or contrast_between(model, top_classes)
    return contrast, np.hstack(list(entries)), np.hstack(list(similarities)), totals.T


def _weighted_sum(members: list[Member], parts: list[Influence], classes: np.ndarray) -> Influence:
    """Return the members' terms side by side, each times its member's weight."""
    scaled = [_scaled(part, one.weights) for one, part in zip(members, parts, strict=True)]
    joined = {name: np.hstack([getattr(part, name) for part in scaled]) for name in _LISTS}
    summed = {name: np.sum([getattr(part, name) for part in scaled], axis=0) for name in _SUMS}
    return Influence(**joined, **summed, classes=classes, index=parts[0].index)


def _scaled(found: Influence, weights: np.ndarray) -> Influence:
    listed = (found.rows != ABSENT) & (weights != 0)[:, None]
    return replace(
        found,
        rows=np.where(listed, found.rows, ABSENT),
        similarities=found.similarities * listed,
        contributions=found.contributions * weights[:, None],
        rest=found.rest * weights,
        totals=_signed(found.totals, weights),
        intercept=found.intercept * weights,
        decision=found.decision * weights,
    )


def _signed(totals: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply each row's totals for and against. A negative factor makes them change sides."""
    return np.where(factors[:, None] < 0, totals[:, ::-1], totals) * factors[:, None]


def _keep_top(found: Influence, top: int | None, both_sides: bool) -> Influence:
    """Keep the `top` largest terms, largest first."""
    absent = found.rows == ABSENT
    sizes = np.where(absent, -1, np.abs(found.contributions))
    order = np.argsort(-sizes, axis=1, kind="stable")
    width = min(top or sizes.shape[1], (~absent).sum(axis=1).max())
    if both_sides:
        # Ranking each sign by itself, with the negative half a rank behind, makes them alternate.
        against = np.take_along_axis(found.contributions, order, 1) < 0
        ranks = np.where(against, against.cumsum(axis=1) + 0.5, (~against).cumsum(axis=1))
        ranks[np.take_along_axis(absent, order, 1)] = np.inf
        chosen = np.sort(np.argsort(ranks, axis=1)[:, :width], axis=1)
        order = np.take_along_axis(order, chosen, 1)
    lists = {name: getattr(found, name) for name in _LISTS if getattr(found, name) is not None}
    kept = {name: np.take_along_axis(values, order[:, :width], 1) for name, values in lists.items()}
    rest = found.decision - found.intercept - kept["contributions"].sum(axis=1)
    return replace(found, rest=rest, **kept)
