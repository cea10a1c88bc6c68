"""Which decision value is explained for each row.

A classifier has one decision value for each pair of classes, and a contrast picks one pair for each
row. An ensemble's value is a weighted sum of its members'. Shapley values and the terms of training
rows are both linear, so an ensemble's explanation is the same sum of its members' explanations.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from widemargin.arrays import count_rows
from widemargin.estimators import pairs
from widemargin.explain.inputs import prepare_inputs
from widemargin.unwrap import THE_REST, Unwrapped, unwrap_any


class Contrast(NamedTuple):
    """The choice of a decision value to explain, for each row.

    Attributes
    ----------
    outputs, signs : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_rows, 2) or None
        The two classes that are compared. The signed output is positive for the first.
    """

    outputs: np.ndarray
    signs: np.ndarray
    classes: np.ndarray | None


def choose_contrast(model: Unwrapped, features: Any, classes: Any = None) -> Contrast:
    """Compare `classes`, or else the predicted class with the runner-up.

    With two classes, the default keeps the sign of `decision_function`.
    """
    n_rows = count_rows(features)
    if model.classes is None:
        if classes is not None:
            raise ValueError("classes applies only to classifiers.")
        return Contrast(np.zeros(n_rows, np.intp), np.ones(n_rows), None)
    if classes is not None:
        codes = class_codes(classes, model.classes, n_rows)
    elif len(model.classes) == 2:
        codes = np.tile([1, 0], (n_rows, 1))
    else:
        codes = predict_top_two(model, features)
    return contrast_between(model, codes)


def contrast_between(model: Unwrapped, codes: np.ndarray) -> Contrast:
    """Return the contrast of two classes for each row, given by their positions."""
    assert model.classes is not None
    one, other = codes.T
    n_classes = len(model.classes)
    signs = pairs.pair_signs(one, other, n_classes)
    return Contrast(pairs.pair_positions(one, other, n_classes), signs, model.classes[codes])


def decision_values(model: Unwrapped, features: Any, classes: Any = None) -> np.ndarray:
    """Return each row's decision value for a `Contrast`, or for `classes` as in `influence`."""
    is_chosen = isinstance(classes, Contrast)
    contrast = classes if is_chosen else choose_contrast(model, features, classes)
    values = model.expansion(features)
    return values[np.arange(len(values)), contrast.outputs] * contrast.signs


def top_two(model: Unwrapped, decisions: np.ndarray) -> np.ndarray:
    """Return each row's winner and runner-up, from decisions of shape (n_pairs, n_rows)."""
    winners = model.winners(decisions)
    scores = pairs.class_scores(decisions, len(model.label_order))
    scores[np.arange(len(scores)), winners] = -np.inf
    return np.column_stack([winners, scores.argmax(axis=1)])


def predict_top_two(model: Unwrapped, features: Any) -> np.ndarray:
    """Return the positions of each row's predicted class and of the runner-up."""
    expansion = model.expansion
    batches = expansion.batches(features)
    return np.concatenate([top_two(model, expansion.evaluate(batch)[0]) for batch in batches])


def class_codes(wanted: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the positions among `classes` of a pair of labels for each row."""
    asked = np.asarray(wanted, dtype=object)
    if asked.shape not in ((2,), (n_rows, 2)):
        raise ValueError(
            f"classes must be two labels, or two for each of the {n_rows} rows; "
            f"got shape {asked.shape}."
        )
    known = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in asked.flat if label not in known]:
        raise ValueError(f"{unknown[0]!r} is not one of the model's classes, {list(known)}.")
    codes = np.array([known[label] for label in asked.flat], np.intp).reshape(-1, 2)
    if (codes[:, 0] == codes[:, 1]).any():
        raise ValueError("A class cannot be explained against itself.")
    return np.broadcast_to(codes, (n_rows, 2))


class Member(NamedTuple):
    """One SVM of a model, its weight in each row's decision value, and the classes to compare."""

    model: Unwrapped
    weights: np.ndarray
    classes: Any


def find_members(model: Any, X: Any, classes: Any) -> tuple[list[Member], np.ndarray | None]:
    """Return a model's SVMs and, for an ensemble, the two classes that each row's sum compares."""
    found = unwrap_any(model)
    if isinstance(found, Unwrapped):
        return [Member(found, np.ones(1), classes)], None
    known = model.classes_
    n_rows = count_rows(prepare_inputs(found.members[0], X)[1][0])
    if classes is not None:
        codes = class_codes(classes, known, n_rows)
    elif len(known) == 2:
        codes = np.tile([1, 0], (n_rows, 1))
    elif found.one_vs_rest:
        predicted = np.searchsorted(known, model.predict(X))
        codes = np.column_stack([predicted, np.full(n_rows, len(known))])
    else:
        codes = np.argsort(-model.predict_proba(X), axis=1, kind="stable")[:, :2]
    weighted = zip(found.members, found.weights, strict=True)
    if not found.one_vs_rest:
        compared = known[codes]
        members = [Member(one, np.full(n_rows, weight), compared) for one, weight in weighted]
        return members, compared

    # The value of one class against another is the difference of their values against the rest.
    labels = [*known.tolist(), THE_REST]
    members = []
    for one, weight in weighted:
        assert one.classes is not None
        signs = (codes == labels.index(one.classes[1])) @ np.array([1.0, -1.0])
        if signs.any():
            members.append(Member(one, weight * signs, None))
    return members, np.array(labels, object)[codes]
