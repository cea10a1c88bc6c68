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
from widemargin.engines import count_rows, padded, take_rows
from widemargin.explain.rows import row_index
from widemargin.explain.subject import Contrast, Subject
from widemargin.kernels import Kernel, Linear
from widemargin.runtime import parallel_map, thread_budget

TILE_VALUES = 1 << 18  # similarities held by one thread: they are read back from the cache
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
    (X,) = subject.tables(X)
    features = subject.transform(X)
    expansion = subject.expansion
    matrix = expansion.coefficients
    with thread_budget(subject.machine.n_jobs):
        # Far from the origin a linear kernel's terms cancel, and only its weights keep the digits.
        linear = isinstance(expansion.kernel, Linear)
        elect_from_terms = matrix.shape[1] > 1 and classes is None and not linear
        given = None if elect_from_terms else subject.contrast(features, classes)
        contrast, entries, similarities, totals = _largest_terms(subject, features, given, top)
        intercept = expansion.intercept[contrast.outputs] * contrast.signs
        decision = totals * contrast.signs + intercept
        if linear or not np.isfinite(totals.sum()):
            decision = subject.decisions(features, contrast)
    centres = matrix.indices[entries]
    labels = subject.labels
    contributions = matrix.data[entries] * similarities * contrast.signs[:, None]
    return Influence(
        rows=np.where(entries == ABSENT, ABSENT, subject.support[centres]),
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
    subject: Subject, X: Any, given: Contrast | None, top: int | None
) -> tuple[Contrast, np.ndarray, np.ndarray, np.ndarray]:
    """Return the contrast, each row's largest terms, their similarities, and the sum of all terms.

    Terms are positions among the coefficient matrix's entries. Unless the contrast is `given`, the
    classes are elected from the same similarities, so that the kernel is evaluated only once.
    """
    expansion = subject.expansion
    n_rows = count_rows(X)
    matrix = expansion.coefficients
    lengths = np.diff(expansion.coefficients.indptr)
    width = int(min(top or np.inf, lengths.max()))
    entries = np.full((n_rows, width), ABSENT)
    similarities = np.zeros((n_rows, width))
    totals = np.zeros(n_rows)
    leaders = np.empty((n_rows, 2), np.intp)
    if width == 0:
        return given or subject.contrast(X), entries, similarities, totals
    centres = np.array(matrix.indices, np.intp)
    terms = np.array(matrix.indptr, np.intp), centres, matrix.data.copy()
    size = padded(TILE_VALUES // matrix.shape[0] + 1)

    def search(start: int) -> None:
        span = slice(start, start + size)
        tile = expansion.similarities(take_rows(X, np.arange(*span.indices(n_rows)))).T
        if given is None:
            leaders[span] = subject.leaders(matrix.T @ tile + expansion.intercept[:, None])
            outputs = subject.between(leaders[span]).outputs
        else:
            outputs = given.outputs[span]
        sizes = np.full((len(outputs), width), -1.0)
        keep_largest(tile, terms, outputs, totals[span], sizes, entries[span])
        each_row = np.arange(len(outputs))[:, None]
        found = entries[span][each_row, np.argsort(-sizes, axis=1, kind="stable")]
        entries[span] = found
        similarities[span] = np.where(found == ABSENT, 0.0, tile[centres[found], each_row])

    at_once = None if isinstance(expansion.kernel, Kernel | str) else 1  # a function may be unsafe
    parallel_map(search, range(0, n_rows, size), at_once)
    contrast = given or subject.between(leaders)
    used = slice(lengths[contrast.outputs].max())
    return contrast, entries[:, used], similarities[:, used], totals
