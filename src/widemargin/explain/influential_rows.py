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

from widemargin.explain.committees import Committee, find_committee
from widemargin.explain.rows import row_index
from widemargin.explain.terms import ABSENT, largest_terms
from widemargin.explain.unwrapping import Subject
from widemargin.kernels import Linear
from widemargin.runtime import thread_budget

# These fields of an `Influence` have one item for each listed training row.
_LISTS = ("rows", "labels", "similarities", "contributions")
# These have one for each explained row.
_SUMS = ("rest", "totals", "intercept", "decision")


@dataclass(frozen=True, eq=False)
class Influence:
    """The largest terms of each row's decision value, largest first.

    ``contributions.sum(axis=1) + rest + intercept`` equals ``decision``, and so does
    ``totals.sum(axis=1) + intercept``.

    Attributes
    ----------
    rows : ndarray of shape (n_rows, top)
        Positions in the training data. Where a pair of classes has fewer than `top` support
        vectors, the spare places hold -1, and a similarity and contribution of 0.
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
        Positive values speak for the first class, and negative ones for the second.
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
        Whether half of the places go to the rows that speak for, and half to those against. On
        noisy data the largest terms can all point against the decision.

    Returns
    -------
    Influence
    """
    if top is not None:
        check_scalar(top, "top", Integral, min_val=1)
    committee = find_committee(model, X, classes)
    found = _of_committee(committee, X, top) if committee else _of_machine(model, X, top, classes)
    return _shortened(found, top, both_sides)


def _of_machine(model: Any, X: Any, top: int | None, classes: Any) -> Influence:
    """Return the `top` terms of each side, in no order."""
    subject = Subject(model)
    (X,) = subject.tables(X)
    features = subject.transform(X)
    expansion = subject.expansion
    matrix = expansion.coefficients
    with thread_budget(subject.machine.n_jobs):
        # Far from the origin a linear kernel's terms cancel, and only its weights keep the digits.
        linear = isinstance(expansion.kernel, Linear)
        elect_from_terms = matrix.shape[1] > 1 and classes is None and not linear
        given = None if elect_from_terms else subject.contrast(features, classes)
        contrast, entries, similarities, totals = largest_terms(subject, features, given, top)
        intercept = expansion.intercept[contrast.outputs] * contrast.signs
        totals = _signed(totals, contrast.signs)
        decision = totals.sum(axis=1) + intercept
        if linear or not np.isfinite(decision.sum()):
            decision = subject.decisions(features, contrast)
    centres = matrix.indices[entries]
    contributions = matrix.data[entries] * similarities * contrast.signs[:, None]
    return Influence(
        rows=np.where(entries == ABSENT, ABSENT, subject.support[centres]),
        labels=None if subject.labels is None else subject.labels[centres],
        similarities=similarities,
        contributions=contributions,
        rest=decision - intercept - contributions.sum(axis=1),
        totals=totals,
        intercept=intercept,
        decision=decision,
        classes=contrast.classes,
        index=row_index(X),
    )


def _of_committee(committee: Committee, X: Any, top: int | None) -> Influence:
    """Return the members' terms side by side, each times its member's weight."""
    parts: list[dict[str, Any]] = []
    n_rows_before = 0
    for member in committee.members:
        inner = find_committee(member.model, X, member.classes)
        if inner:
            one = _of_committee(inner, X, top)
        else:
            one = _of_machine(member.model, X, top, member.classes)
        listed = (one.rows != ABSENT) & (member.weights != 0)[:, None]
        labels = one.labels
        if member.labels:
            labels = np.vectorize(member.labels.get, otypes=[object])(labels)
        parts.append(
            {
                "rows": np.where(listed, one.rows + n_rows_before, ABSENT),
                "labels": labels,
                "similarities": one.similarities * listed,
                "contributions": one.contributions * member.weights[:, None],
                "rest": one.rest * member.weights,
                "totals": _signed(one.totals, member.weights),
                "intercept": one.intercept * member.weights,
                "decision": one.decision * member.weights,
            }
        )
        if not committee.saw_all_rows:
            n_rows_before += _count_training_rows(member.model, X)
    joined = {name: np.hstack([part[name] for part in parts]) for name in _LISTS}
    summed = {name: np.sum([part[name] for part in parts], axis=0) for name in _SUMS}
    return Influence(**joined, **summed, classes=committee.classes, index=row_index(X))


def _count_training_rows(model: Any, X: Any) -> int:
    if committee := find_committee(model, X, None):
        return _count_training_rows(committee.members[0].model, X)
    return Subject(model).machine.shape_fit_[0]


def _signed(totals: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply each row's totals for and against. A negative factor makes them change sides."""
    return np.where(factors[:, None] < 0, totals[:, ::-1], totals) * factors[:, None]


def _shortened(found: Influence, top: int | None, both_sides: bool) -> Influence:
    """Keep the `top` largest terms, largest first."""
    absent = found.rows == ABSENT
    sizes = np.where(absent, -1, np.abs(found.contributions))
    order = np.argsort(-sizes, axis=1, kind="stable")
    width = min(top or sizes.shape[1], (~absent).sum(axis=1).max())
    if both_sides:
        against = np.take_along_axis(found.contributions, order, 1) < 0
        places = np.where(against, against.cumsum(axis=1) + 0.5, (~against).cumsum(axis=1))
        places[np.take_along_axis(absent, order, 1)] = np.inf
        chosen = np.sort(np.argsort(places, axis=1)[:, :width], axis=1)
        order = np.take_along_axis(order, chosen, 1)
    lists = {name: getattr(found, name) for name in _LISTS if getattr(found, name) is not None}
    kept = {name: np.take_along_axis(values, order[:, :width], 1) for name, values in lists.items()}
    rest = found.decision - found.intercept - kept["contributions"].sum(axis=1)
    return replace(found, rest=rest, **kept)
