"""The rows that give a model its score: held out from training, or given by the caller."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.model_selection.splitters import Split
from widemargin.recipe.dataset import Dataset, read_weights
from widemargin.recipe.dependence import Scheme
from widemargin.recipe.scores import Predictions, Scores, TestSet, differ, is_clearly_worse
from widemargin.recipe.state import FittedState
from widemargin.tables import as_labelled


@dataclass(frozen=True)
class Holdout:
    """Predictions of rows by models that had not seen them. They are not saved with the model.

    Attributes
    ----------
    test_set : TestSet
    predictions : Predictions
        A classifier that was tuned has probabilities here, asked for or not.
    scheme : Scheme or None
        The split that held the rows out, unless they are the caller's test rows.
    state : FittedState or None
        The model that made the predictions, if one made them all.
    search : SVCCV, SVRCV or None
        The search that tuned the model, for the report.
    """

    test_set: TestSet
    predictions: Predictions
    scheme: Scheme | None = None
    state: FittedState | None = None
    search: Any = None

    @classmethod
    def of(cls, state: FittedState, test_set: TestSet, scheme: Scheme | None) -> "Holdout":
        features = state.transformer.encode(test_set.rows)
        return cls(test_set, state.assess(features, probabilities=True), scheme, state)

    @property
    def label(self) -> str:
        return self.scheme.label if self.scheme else "test rows"

    @property
    def description(self) -> str:
        rows = self.scheme.test_rows if self.scheme else "test rows"
        return f"{rows}, by cross-validation" if self.test_set.is_cross_validated else rows


def held_out_rows(dataset: Dataset, scheme: Scheme, folds: list[Split]) -> TestSet:
    """Return the test rows of the folds, one fold after another."""
    rows = np.concatenate([test for _, test in folds])
    test = dataset[rows]
    return TestSet(
        test.y,
        test.target.classes,
        test.weights,
        test.rows,
        test.positions,
        scheme.units(rows),
        len(folds) > 1,
    )


def is_pair(test: Any) -> bool:
    """Return whether `test` is X and y, and not a table of two records."""
    return isinstance(test, tuple | list) and len(test) == 2 and not isinstance(test[1], dict)


def read_test_set(dataset: Dataset, test: Any) -> TestSet:
    """Read the caller's test rows: a pair of X and y, or a table that has all that is needed."""
    try:
        X, y = test if is_pair(test) else (test, dataset.target.name)
        if dataset.target.task == "anomaly":
            data = dataset.options.as_written(X)
            values, labels = np.ones(data.shape[0]), dataset.target.classes
        else:
            data, y = as_labelled(X, y, dataset.options.notation)
            values, labels = dataset.target.read(y)
        column = dataset.arguments.get("sample_weight")
        weights = read_weights(data, column) if column in getattr(data, "columns", ()) else None
        test_set = TestSet(
            values, labels, weights, dataset.schema.read(data, strict=True), np.arange(len(values))
        )
        test_set.known()  # It raises if there is nothing to score.
    except ValueError as error:
        raise ValueError(f"In the test data: {error}") from None
    return test_set


def rank_holdouts(
    holdouts: list[Holdout], scores: list[Scores]
) -> dict[str, tuple[Holdout, Scores]]:
    """Return the headline, followed by the other splits whose scores differ from it, by label.

    The headline is the split that the model was tuned on, unless another is clearly worse.
    """
    pairs = list(zip(holdouts, scores, strict=True))
    for holdout, own in pairs[1:]:
        may_lead = holdout.scheme and holdout.scheme.may_be_headline and holdout.label != "random"
        if may_lead and is_clearly_worse(own, pairs[0][1]):
            pairs.insert(0, (holdout, own))
    differing = pairs[:1] + [pair for pair in pairs[1:] if differ(pair[1], pairs[0][1])]
    return {holdout.label: (holdout, own) for holdout, own in differing}
