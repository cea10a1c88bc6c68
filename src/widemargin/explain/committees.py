"""Models that hold several machines: calibrated ensembles, and one class against the rest.

The number that is explained is a weighted sum of the members' decision values. Shapley values and
the terms of training rows are both linear, so the committee's are the same sum of the members'.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.arrays import count_rows
from widemargin.explain.unwrapping import class_codes

THE_REST = "the rest"


@dataclass(frozen=True)
class Member:
    """One machine with the steps before it, and its part in the decision value of each row.

    Attributes
    ----------
    model : estimator
    weights : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_rows, 2) or None
        What to ask the member about, in its own labels.
    labels : dict or None
        The user's word for each of the member's labels, where they differ.
    """

    model: Any
    weights: np.ndarray
    classes: np.ndarray | None = None
    labels: dict[Any, Any] | None = None


@dataclass(frozen=True)
class Committee:
    """The members, and for each row the two classes that their sum weighs.

    With `saw_all_rows`, the members' training rows have the positions of the user's.
    """

    members: list[Member]
    classes: np.ndarray
    saw_all_rows: bool


def find_committee(model: Any, X: Any, classes: Any) -> Committee | None:
    """Return the machines of a model that has several, or None for any other."""
    before: list[tuple[str, Any]] = []
    inner = model
    while isinstance(inner := getattr(inner, "best_estimator_", inner), Pipeline):
        before += [(f"step{len(before) + at}", step) for at, (_, step) in enumerate(inner.steps)]
        inner = before.pop()[1]
    is_calibrated = hasattr(inner, "calibrated_classifiers_")
    if not (is_calibrated or hasattr(inner, "label_binarizer_")):
        return None
    if is_calibrated:
        machines = [_thawed(one.estimator) for one in inner.calibrated_classifiers_]
    else:
        machines = inner.estimators_
    if before:
        machines = [Pipeline([*before, ("machine", machine)]) for machine in machines]
    if is_calibrated:
        return _mean(model, machines, X, classes)
    if inner.multilabel_:
        raise TypeError("A model of several labels a row is explained by each of its estimators_.")
    return _against_the_rest(model, machines, X, classes)


def _thawed(machine: Any) -> Any:
    return machine.estimator if type(machine).__name__ == "FrozenEstimator" else machine


def _mean(model: Any, machines: list[Any], X: Any, classes: Any) -> Committee:
    """Calibration only maps decision values to probabilities, so their mean is explained."""
    n_rows = count_rows(X)
    if classes is not None:
        codes = class_codes(classes, model.classes_, n_rows)
    elif len(model.classes_) == 2:
        codes = np.tile([1, 0], (n_rows, 1))
    else:
        codes = np.argsort(-model.predict_proba(X), axis=1, kind="stable")[:, :2]
    pairs = model.classes_[codes]
    weights = np.full(n_rows, 1 / len(machines))
    members = [Member(machine, weights, pairs) for machine in machines]
    return Committee(members, pairs, saw_all_rows=len(machines) == 1)


def _against_the_rest(model: Any, machines: list[Any], X: Any, classes: Any) -> Committee:
    """By default the predicted class's machine is explained, and for a pair the difference."""
    n_rows, known = count_rows(X), model.classes_
    if len(known) == 2:  # There is only one machine, which is that of the second class.
        codes = class_codes(known[::-1] if classes is None else classes, known, n_rows)
        member = Member(machines[0], np.ones(n_rows), codes, dict(enumerate(known.tolist())))
        return Committee([member], known[codes], saw_all_rows=True)
    if classes is None:
        first = np.searchsorted(known, model.predict(X))
        second = np.full(n_rows, len(known))
    else:
        first, second = class_codes(classes, known, n_rows).T
    members = [
        Member(machine, 1.0 * (first == at) - (second == at), None, {0: THE_REST, 1: known[at]})
        for at, machine in enumerate(machines)
        if at in first or at in second
    ]
    names = np.array([*known.tolist(), THE_REST], dtype=object)
    return Committee(members, names[np.column_stack([first, second])], saw_all_rows=True)
