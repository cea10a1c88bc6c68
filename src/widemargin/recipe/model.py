"""What the Auto estimators share: fitting to a table as it came, and answering for later ones."""

from collections.abc import Iterable, Iterator
from copy import copy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import TransformerTags

from widemargin.recipe import anomalies, output, training
from widemargin.recipe.guides import read_weights
from widemargin.recipe.judging import Trial
from widemargin.recipe.options import CommonOptions, Options
from widemargin.recipe.parts import Parts
from widemargin.recipe.problem import Problem
from widemargin.recipe.reading import read_problem
from widemargin.recipe.reasons import Explainer, Reasons, cell_reader
from widemargin.recipe.scores import Predictions, Scores, Truth
from widemargin.runtime import Deadline
from widemargin.tables import (
    Cells,
    Matrix,
    Schema,
    Screen,
    Table,
    Task,
    as_cells,
    as_data,
    as_labelled,
    check_rows,
)


def _part(name: str) -> Any:
    """A read-only attribute that gives one of the fitted parts."""
    return property(lambda model: getattr(model._parts, name), doc=f"The `{name}` of `parts_`.")


class PreparedModel(BaseEstimator, CommonOptions):
    """A model that takes data as it came. `widemargin.train` returns one of its subclasses.

    Attributes
    ----------
    parts_ : Parts
        All that was learned. Its parts are attributes of the model too, such as `summary`.
    trial : Trial or None
        The scored rows and the search; None once the model has been saved and loaded.
    """

    task: ClassVar[Task]
    parts_: Parts
    _trial: Trial | None = None

    schema = _part("schema")
    encoder = _part("encoder")
    target = _part("target")
    estimator = _part("estimator")
    summary = _part("summary")
    background = _part("background")
    support_rows = _part("support_rows")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        test: Any = None,
        groups: Any = None,
        order: Any = None,
    ) -> Self:
        """Prepare the data, tune a model, score it and fit it, as `widemargin.train` describes."""
        options = Options(task=self.task, **self.get_params(deep=False))
        deadline = Deadline(options.max_time)
        return self._fit(read_problem(X, y, sample_weight, groups, order, options), test, deadline)

    def fit_transform(self, X: Any, y: Any = None, **arguments: Any) -> Matrix:
        """Fit, and give the features of `X`."""
        return self.fit(X, y, **arguments).transform(X)

    def _fit(self, problem: Problem, test: Any, deadline: Deadline) -> Self:
        run = anomalies.run if self.task == "anomaly" else training.run
        self.parts_, self._trial = run(problem, test, deadline, self.with_parts)
        return self

    def with_parts(self, parts: Parts) -> Self:
        """A model with the same parameters that has learned `parts`."""
        model = copy(self)
        model.parts_, model._trial = parts, None
        return model

    @property
    def _parts(self) -> Parts:
        if not hasattr(self, "parts_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.parts_

    @property
    def trial(self) -> Trial | None:
        return self._trial

    @property
    def n_features_in_(self) -> int:
        """The number of columns that training had, without the target."""
        return len(self.schema.columns) or self.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        if not self.schema.columns:
            raise AttributeError("The columns of a matrix have no names.")
        return np.array([column.name for column in self.schema.columns], dtype=object)

    @property
    def feature_sources(self) -> list[str]:
        """The input column that each feature comes from."""
        return self.encoder.sources(self.schema)

    @property
    def has_probabilities(self) -> bool:
        """Whether the model was asked for probabilities."""
        return hasattr(self, "predict_proba")

    def transform(self, X: Any) -> Matrix:
        """The features that the estimator sees, of shape (n_rows, n_features)."""
        data, width = self.as_written(X), self.n_features_in_
        if isinstance(data, np.ndarray) and not self.schema.columns and data.shape[1] != width:
            raise ValueError(  # The words are scikit-learn's.
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )
        rows = self.schema.read(data)
        if self.check_input:
            check_rows(self._parts.profile, self.encoder, rows)
        return self.encoder.apply(rows)

    def predict(self, X: Any) -> np.ndarray:
        """The label or quantity of each row of `X`, whose columns are matched by name."""
        return self.spell(self._parts.predict(self.transform(X)))

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> Scores:
        """Score the model on labelled rows, beside the trivial baseline. `y` may name a column.

        An anomaly model needs no `y`, and counts its alarms.
        """
        return self.evaluate_batches([(X, y)], sample_weight)

    def explain(self, X: Any, position: int = 0, top: int = 8) -> Reasons:
        """The `top` training rows and columns that decide the row at `position` in `X`."""
        data = self.as_written(X)
        if not -data.shape[0] <= position < data.shape[0]:
            raise IndexError(f"There is no position {position:,} in {data.shape[0]:,} rows.")
        rows, chosen = self.schema.read(data), np.array([position])
        cells = cell_reader(self.schema, rows, chosen)
        return Explainer.of(self).explain_row(self.encoder.apply(rows[chosen]), cells, top)

    def reasons(self, X: Any, top: int = 3) -> Table:
        """Each row's prediction with its `top` leading columns, their values and directions."""
        if not (isinstance(top, Integral) and top > 0):
            raise ValueError(f"top must be a whole number from 1 up, not {top!r}.")
        return next(self.predict_batches([X], reasons=top))

    def evaluate_batches(
        self, batches: Iterable[tuple[Any, Any]], sample_weight: Any = None
    ) -> Scores:
        """As `evaluate`, for consecutive pairs of X and y, holding one X in memory at a time.

        With several batches, `sample_weight` can only be a column's name.
        """
        predictions: list[Predictions] = []
        labels: list[Any] = []
        weights: list[Any] = []
        is_labelled = self.task != "anomaly"
        screen = Screen(self._parts.profile, self.encoder)
        for X, y in batches:
            data, values = as_labelled(X, y) if is_labelled else (as_data(X), None)
            rows = self.schema.read(self.as_written(data))
            screen.add(rows)
            predictions.append(self._parts.assess(self.encoder.apply(rows), probabilities=True))
            labels.append(values)
            weights.append(read_weights(data, sample_weight))
        if self.check_input:
            screen.judge()
        found = Predictions.joined(predictions)
        truth = Truth(np.ones(len(found.values)), [])
        if is_labelled:
            truth = Truth(*self.target.read(Cells.concatenate(labels)))
        truth.weights = None if sample_weight is None else np.concatenate(weights)
        return self._parts.measure(truth, found)

    def predict_batches(
        self, batches: Iterable[Any], interval: float | None = None, reasons: int = 0
    ) -> Iterator[Table]:
        """For each batch of rows, the table that ``widemargin predict`` writes."""
        return output.predict_batches(self, batches, interval, reasons)

    def spell(self, values: np.ndarray) -> np.ndarray:
        """Predictions of `parts_`, with labels in place of the positions of classes."""
        return np.array(self.target.classes)[values] if self.target.classes else values

    def typed(self, X: Any) -> Any:
        """`X` as a table or matrix, with numbers that were written as text made numbers."""
        if hasattr(X, "iloc") and X.ndim == 2:  # Its index names the rows of an explanation.
            return X
        data = self.as_written(X)
        if isinstance(self.schema, Schema) and isinstance(data, Table):
            return self.schema.typed(data)
        return data

    def known_targets(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The positions at which `y` has a value, and those values as `predict` spells them."""
        values, labels = self.target.read(as_cells(y, self.target.name))
        known = np.flatnonzero(~np.isnan(values))
        if not labels:
            return known, values[known]
        return known, np.array(labels, dtype=object)[values[known].astype(int)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "parts_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.sparse = accepted.allow_nan = accepted.string = accepted.categorical = True
        tags.transformer_tags = TransformerTags()
        return tags
