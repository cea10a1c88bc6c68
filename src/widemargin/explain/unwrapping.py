"""What is explained: the kernel machine inside a model, and one of its outputs for each row."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.arrays import count_rows, pad_columns
from widemargin.engines import LocalData
from widemargin.estimators import pairs
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.estimators.validation import check_features
from widemargin.expansion import Expansion
from widemargin.explain.rows import as_table, is_table

# A transformation of the target is taken for linear if it is so at these values.
PROBES = np.array([0.0, 1.0, -3.0, 0.3, 7.0])


@dataclass(frozen=True)
class Contrast:
    """For each row, an output of the expansion, its sign, and the two classes that it weighs."""

    outputs: np.ndarray
    signs: np.ndarray
    classes: np.ndarray | None  # (n_rows, 2): positive values speak for the first


class Subject:
    """A fitted model, taken out of its searches and pipelines.

    Attributes
    ----------
    steps : list of transformers
        What the user's rows pass through first.
    machine : estimator
        The one that has an `expansion_`.
    expansion : Expansion
        The fitted function, in the units of the user's target if `in_true_units`.
    classes : ndarray of shape (n_classes,) or None
    support, labels : ndarray of shape (n_centres,)
        Each centre's position in the training data, and its class or target (None if unknown).
    epsilon : float or None
        Half the width of a regression's tube, where that was given.
    sources : list or None
        The column behind each feature, if the model says, as that of `widemargin.train` does.
    """

    def __init__(self, model: Any) -> None:
        if "check_input" in getattr(model, "__dict__", ()):
            # Explanations and pictures ask about rows that are unusual on purpose.
            model = copy(model).set_params(check_input=False)
        self.model = model
        self.sources: list[Any] | None = getattr(model, "feature_sources", None)
        self.steps: list[Any] = [] if self.sources is None else [model]
        model = model if self.sources is None else model.estimator
        target_steps: list[Any] = []
        while not hasattr(model, "expansion_"):
            if hasattr(model, "best_estimator_"):
                model = model.best_estimator_
            elif hasattr(model, "regressor_"):  # It is a TransformedTargetRegressor.
                target_steps.insert(0, model.transformer_)
                model = model.regressor_
            elif isinstance(model, Pipeline):
                *before, model = (step for _, step in model.steps)
                # Samplers, such as imbalanced-learn's, have no part in predicting.
                self.steps += [step for step in before if hasattr(step, "transform")]
            else:
                check_is_fitted(model)
                raise TypeError(
                    "Expected a widemargin estimator, alone, in a refitted search or at the end "
                    f"of a Pipeline; got {type(model).__module__}.{type(model).__name__}. "
                    "widemargin.io.from_sklearn converts scikit-learn's SVMs."
                )
        self.machine = model
        self.expansion: Expansion = model.expansion_
        self.classes: np.ndarray | None = getattr(model, "classes_", None)
        self.support: np.ndarray = model.support_
        self.labels: np.ndarray | None = getattr(model, "support_targets_", None)
        self.epsilon: float | None = getattr(model, "epsilon", None)
        self.in_true_units = True
        if self.sources is not None:
            self._restore_target(self.model)
        for step in target_steps:
            self._undo(step)
        if self.classes is not None:
            self.labels = np.repeat(self.classes, model.n_support_)

    def _restore_target(self, prepared: Any) -> None:
        """The machine inside a prepared model saw numbered classes, or a standardised quantity."""
        self.support = prepared.support_rows
        if self.classes is not None:
            self.classes = prepared.classes_[self.classes]
            return
        self._rescale(prepared.target.mean, prepared.target.scale)

    def _undo(self, transformer: Any) -> None:
        """Undo a transformation of the target if it is linear, since only then do terms add up."""
        with np.errstate(all="ignore"):
            values = np.ravel(transformer.inverse_transform(PROBES[:, None]))
        mean, scale = values[0], values[1] - values[0]
        self.in_true_units &= bool(np.allclose(values - mean, scale * PROBES, rtol=1e-6, atol=0))
        if self.in_true_units:
            self._rescale(mean, scale)

    def require_true_units(self) -> None:
        """Refuse to set the expansion beside the user's targets if it is in other units."""
        if not self.in_true_units:
            raise TypeError(
                "This model's target is transformed by a curve, such as a logarithm. Draw its "
                "regressor_ against the transformed target."
            )

    def _rescale(self, mean: float, scale: float) -> None:
        self.expansion = replace(
            self.expansion,
            coefficients=scale * self.expansion.coefficients,
            intercept=mean + scale * self.expansion.intercept,
        )
        self.labels = None if self.labels is None else mean + scale * self.labels
        self.epsilon = None if self.epsilon is None else abs(scale) * self.epsilon

    def tables(self, *given: Any) -> list[Any]:
        """Return whatever `predict` takes in a form whose rows can be picked and crossed."""
        if self.sources is not None:
            return [as_table(self.model.typed(X)) for X in given]
        expansion = self.expansion
        if self.steps or not isinstance(expansion, LibsvmExpansion):
            return [as_table(X) for X in given]
        tables = [as_table(expansion.columns(X)) for X in given]
        # The tables now start at the model's first index, so nothing is left to be in doubt.
        self.model = self.machine = copy(self.machine)
        self.machine.expansion_ = replace(expansion, zero_based=bool(expansion.zero_based))
        if not (expansion.any_width and all(map(is_table, [expansion.centres, *tables]))):
            return tables
        width = max(matrix.shape[1] for matrix in [expansion.centres, *tables])
        self.expansion = replace(expansion, centres=pad_columns(expansion.centres, width))
        return [pad_columns(X, width) for X in tables]

    def truth(self, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the rows that have a target, and those in `predict`'s terms."""
        values = np.ravel(np.asarray(y))
        if len(values) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but y has {len(values)} values.")
        if self.sources is not None:
            return self.model.known_targets(y)
        missing = [value is None or value != value for value in values.tolist()]
        known = np.flatnonzero(np.logical_not(missing))
        return known, values[known]

    def transform(self, X: Any) -> Any:
        """Return the user's rows as the machine sees them: checked, and in this process."""
        for step in self.steps:
            X = step.transform(X)
        data = check_features(self.machine, X, reset=False)
        return data.X if isinstance(data, LocalData) else data.take(np.arange(data.n_rows))

    def contrast(self, features: Any, classes: Any = None) -> Contrast:
        """Choose what to explain: `classes`, or else the predicted class against the runner-up.

        With two classes the default keeps the sign of `decision_function`.
        """
        n_rows = count_rows(features)
        if self.classes is None:
            if classes is not None:
                raise ValueError("classes applies only to classifiers.")
            return Contrast(np.zeros(n_rows, np.intp), np.ones(n_rows), None)
        n_classes = len(self.classes)
        if classes is not None:
            codes = class_codes(classes, self.classes, n_rows)
        elif n_classes == 2:
            codes = np.tile([1, 0], (n_rows, 1))
        else:
            batches = self.expansion.batches(features)
            codes = np.concatenate([self.leaders(self.expansion.evaluate(b)[0]) for b in batches])
        return self.between(codes)

    def between(self, codes: np.ndarray) -> Contrast:
        """Return the contrast of two classes for each row, given by their positions."""
        assert self.classes is not None
        one, other = codes.T
        n_classes = len(self.classes)
        # An output is positive for its pair's first class, but the only one for its second.
        signs = np.where((one > other) == (n_classes == 2), 1.0, -1.0)
        return Contrast(pairs.pair_positions(one, other, n_classes), signs, self.classes[codes])

    def decisions(self, features: Any, contrast: Contrast) -> np.ndarray:
        """Return the value of each row's own output."""
        values = self.expansion(features)
        return values[np.arange(len(values)), contrast.outputs] * contrast.signs

    def leaders(self, decisions: np.ndarray) -> np.ndarray:
        """Return each row's winner and runner-up, from decisions of shape (n_pairs, n_rows)."""
        n_classes = len(self.machine.classes_)
        scores = pairs.class_scores(decisions, n_classes)
        break_ties = getattr(self.machine, "break_ties", False)
        winners = scores.argmax(axis=1) if break_ties else pairs.vote(decisions, n_classes)
        scores[np.arange(len(scores)), winners] = -np.inf
        return np.column_stack([winners, scores.argmax(axis=1)])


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
