"""The contribution of each base of a DNA sequence to its decision value.

With the gapped k-mer kernel, a decision value is the intercept plus one term for each word of the
sequence. Each word's term is shared equally among its bases.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.engines.cpu.sequences import SequenceEngine
from widemargin.explain.closed_forms import UnsupportedKernelError
from widemargin.explain.contrasts import Member, choose_contrast, decision_values, find_members
from widemargin.kernels import GappedKmer
from widemargin.runtime import thread_budget


@dataclass(frozen=True, eq=False)
class BaseContributions:
    """The contribution of each base of some DNA sequences to their decision values.

    ``values[i].sum() + intercept[i]`` equals ``decision[i]``.

    Attributes
    ----------
    values : list of n_rows ndarrays
        One number for each base of each sequence. An N has 0.
    intercept, decision : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_rows, 2) or None
        Positive values favour the first class, and negative ones the second.
    """

    values: list[np.ndarray]
    intercept: np.ndarray
    decision: np.ndarray
    classes: np.ndarray | None


def base_contributions(model: Any, X: Any, *, classes: Any = None) -> BaseContributions:
    """Divide each sequence's decision value among its bases.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
        Its kernel must be `GappedKmer`.
    X : list of n_rows str
    classes : array-like of shape (2,) or (n_rows, 2), default=None
        As in `influence`.

    Returns
    -------
    BaseContributions
    """
    members, compared = find_members(model, X, classes)
    parts = [_weighted_contributions(member, X) for member in members]
    return BaseContributions(
        values=[
            np.sum(same, axis=0) for same in zip(*(part.values for part in parts), strict=True)
        ],
        intercept=np.sum([part.intercept for part in parts], axis=0),
        decision=np.sum([part.decision for part in parts], axis=0),
        classes=parts[0].classes if compared is None else compared,
    )


def _weighted_contributions(member: Member, X: Any) -> BaseContributions:
    """Return one SVM's part of the model's contributions."""
    model, expansion = member.model, member.model.expansion
    if not isinstance(expansion.kernel, GappedKmer):
        raise UnsupportedKernelError(
            f"Contributions of bases need the GappedKmer kernel, not {expansion.kernel!r}."
        )
    sequences = model.transform(X)
    values = {}
    with thread_budget(model.svm.n_jobs):
        contrast = choose_contrast(model, sequences, member.classes)
        factors = contrast.signs * member.weights
        # The sequences come first, since a model may have no support vectors.
        engine = SequenceEngine(sequences, expansion.kernel).with_centres(expansion.centres)
        for output in np.unique(contrast.outputs):
            terms = expansion.coefficients[:, [output]]
            table = engine.table(terms.indices.astype(np.intp), terms.data)
            for row in np.flatnonzero(contrast.outputs == output).tolist():
                values[row] = factors[row] * engine.row_data.share_among_bases(row, table)
        return BaseContributions(
            values=[values[row] for row in range(len(sequences))],
            intercept=factors * expansion.intercept[contrast.outputs],
            decision=member.weights * decision_values(model, sequences, contrast),
            classes=contrast.classes,
        )
