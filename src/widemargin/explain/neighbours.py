"""The training rows behind a prediction.

The decision value is  Σ coefficient × similarity + intercept,  with one term for each support
vector, so its largest terms name the training rows that decide it.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from widemargin.compiled.attribution import keep_largest
from widemargin.engines import count_rows, take_rows
from widemargin.expansion import Expansion
from widemargin.explain.subject import Subject, row_index
from widemargin.kernels import Kernel, Linear
from widemargin.panels import padded
from widemargin.runtime import parallel_map, thread_budget

TILE_VALUES = 1 << 19  # similarities held by one thread: they are read back from the cache
ABSENT = -1


@dataclass(frozen=True, eq=False)
class Influence:
    """The largest terms of each row's decision value, largest first.

    ``contributions.sum(axis=1) + rest + intercept`` equals ``decision``.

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


def influence(model: Any, X: Any, *, top: int | None = 10, classes: Any = None) -> Influence:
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

    Returns
    -------
    Influence
    """
    if top is not None:
        check_scalar(top, "top", Integral, min_val=1)
    subject = Subject(model)
    features, expansion = subject.transform(X), subject.expansion
    matrix = expansion.coefficients
    with thread_budget(subject.machine.n_jobs):
        contrast = subject.contrast(features, classes)
        longest = int(np.diff(matrix.indptr)[contrast.outputs].max())
        width = min(top or longest, longest)
        entries, similarities, totals = _largest_terms(expansion, features, contrast.outputs, width)
        intercept = expansion.intercept[contrast.outputs] * contrast.signs
        decision = totals * contrast.signs + intercept
        # Far from the origin a linear kernel's terms cancel, and only its weights keep the digits.
        if isinstance(expansion.kernel, Linear) or not np.isfinite(totals.sum()):
            decision = subject.decisions(features, contrast)
    centres, labels = matrix.indices[entries], subject.labels()
    contributions = matrix.data[entries] * similarities * contrast.signs[:, None]
    return Influence(
        rows=np.where(entries == ABSENT, ABSENT, subject.machine.support_[centres]),
        labels=None if labels is None else labels[centres],
        similarities=similarities,
        contributions=contributions,
        rest=decision - intercept - contributions.sum(axis=1),
        intercept=intercept,
        decision=decision,
        classes=contrast.classes,
        index=row_index(X),
    )


def _largest_terms(
    expansion: Expansion, X: Any, outputs: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's largest terms, as entries of the coefficient matrix; their similarities;
    and the sum of all its terms.
    """
    n_rows, matrix = count_rows(X), expansion.coefficients
    entries, totals = np.full((n_rows, width), ABSENT), np.zeros(n_rows)
    similarities = np.zeros((n_rows, width))
    if width == 0:
        return entries, similarities, totals
    terms = np.array(matrix.indptr, np.intp), np.array(matrix.indices, np.intp), matrix.data.copy()

    def search(rows: np.ndarray) -> None:
        tile = expansion.similarities(take_rows(X, rows)).T
        sizes, found = np.full((len(rows), width), -1.0), np.full((len(rows), width), ABSENT)
        sums, each = np.zeros(len(rows)), np.arange(len(rows))[:, None]
        keep_largest(tile, terms, outputs[rows], sums, sizes, found)
        found = found[each, np.argsort(-sizes, axis=1, kind="stable")]
        entries[rows], totals[rows] = found, sums
        similarities[rows] = np.where(found == ABSENT, 0.0, tile[terms[1][found], each])

    size = padded(TILE_VALUES // matrix.shape[0] + 1)
    batches = np.split(np.argsort(outputs, kind="stable"), range(size, n_rows, size))
    # A user's function need not be thread-safe.
    parallel_map(search, batches, None if isinstance(expansion.kernel, Kernel | str) else 1)
    return entries, similarities, totals
