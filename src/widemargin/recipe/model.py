"""A fitted estimator together with the preparation of its input and output."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from widemargin.recipe.encoding import Encoder
from widemargin.recipe.inputs import Matrix, as_data, as_labelled, as_series, find_columns
from widemargin.recipe.layout import MatrixLayout, Rows, TableLayout
from widemargin.recipe.reasons import Reasons, find_reasons
from widemargin.recipe.scores import Predictions, Scores
from widemargin.recipe.summary import Summary
from widemargin.recipe.target import Target


@dataclass
class Background:
    """The features of a few training rows, as the arrays of a CSR matrix."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    def matrix(self, width: int) -> sparse.csr_array:
        """The rows, of shape (n_rows, width)."""
        arrays = (self.data, self.indices, self.indptr)
        try:
            matrix = sparse.csr_array(arrays, shape=(len(self.indptr) - 1, width), dtype=float)
            matrix.check_format(full_check=True)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The prepared model's background is damaged: {error}") from None
        return matrix


@dataclass
class Trial:
    """The evidence behind a model's score, for the report. It is not saved with the model.

    Attributes
    ----------
    model : PreparedModel
        The model that was scored, which has not seen the rows below.
    rows : Rows
    truth, predicted : ndarray of shape (n_rows,)
        Quantities, or positions among the scores' labels. `truth` is NaN for unlabelled rows.
    positions : ndarray of shape (n_rows,)
        Where the rows stand in the training or test data.
    search : SVCCV, SVRCV or None
    """

    model: "PreparedModel"
    rows: Rows
    truth: np.ndarray
    predicted: np.ndarray
    positions: np.ndarray
    search: Any


@dataclass(eq=False, repr=False)
class PreparedModel:
    """What `widemargin.train` returns: a model that takes data as it came.

    Attributes
    ----------
    layout : TableLayout or MatrixLayout
        How the input's columns are read.
    encoder : Encoder
        How they become features.
    target : Target
        What is predicted.
    estimator : estimator
        Fitted to the features, and to the positions of the classes or the standardised quantity.
    summary : Summary
        What training decided, and the scores.
    background : Background
        A few training rows, which `explain` compares a row with.
    support_rows : ndarray of shape (n_support,)
        The position of each support vector in the training data.
    trial : Trial or None
        The scored rows and the search; None once the model has been saved and loaded.
    """

    layout: TableLayout | MatrixLayout
    encoder: Encoder
    target: Target
    estimator: Any
    summary: Summary
    background: Background
    support_rows: np.ndarray
    trial: Trial | None = None

    def __repr__(self) -> str:
        return f"PreparedModel({self.target.task} of {self.target.name!r} by {self.estimator!r})"

    def __sklearn_tags__(self) -> Any:
        return self.estimator.__sklearn_tags__()  # so that scorers can tell the task

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        if not self.target.classes:
            raise AttributeError("A regression model has no classes.")
        return np.array(self.target.classes)

    @property
    def feature_sources(self) -> list[str]:
        """The input column that each feature comes from."""
        return self.encoder.sources(self.layout)

    @property
    def has_probabilities(self) -> bool:
        """Whether the model was trained with ``probability=True``."""
        return hasattr(self.estimator, "predict_proba")

    def transform(self, X: Any) -> Matrix:
        """The features that the estimator sees, of shape (n_rows, n_features)."""
        return self.encoder.apply(self.layout.read(X))

    def predict(self, X: Any) -> np.ndarray:
        """The label or quantity of each row of `X`, of shape (n_rows,).

        Columns are matched by name. With probabilities, the label is the most probable class.
        """
        return self.spell(self.predict_features(self.transform(X), strength=False).values)

    @available_if(lambda model: model.estimator.predict_proba)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, of shape (n_rows, n_classes). Needs `probability=True`."""
        return self._probabilities(self.transform(X))

    def evaluate(self, X: Any, y: Any) -> Scores:
        """Score the model on labelled rows, beside the trivial baseline. `y` may name a column."""
        return self.evaluate_batches([(X, y)])

    def score(self, X: Any, y: Any) -> float:
        """The accuracy, or for regression R², as scikit-learn's estimators give it."""
        return self.evaluate(X, y).metrics.get("accuracy" if self.target.classes else "r2", np.nan)

    def explain(self, X: Any, position: int = 0, top: int = 8, *, first_row: int = 1) -> Reasons:
        """The `top` training rows and columns that decide the row at `position` in `X`.

        `first_row` is the number that error messages give the first row of `X`.
        """
        data = as_data(X)
        if not -data.shape[0] <= position < data.shape[0]:
            raise IndexError(f"There is no position {position:,} in {data.shape[0]:,} rows.")
        row = self.layout.read(data, first_row)[np.array([position])]
        if isinstance(self.layout, TableLayout) and isinstance(data, pl.DataFrame):
            found = self.layout.find(data)
            cells = {name: series.cast(pl.String)[position] or "" for name, series in found.items()}
        else:
            numbers = sparse.csr_array(row.numbers).toarray()[0]
            cells = dict(zip(self.layout.number_names, map("{:g}".format, numbers), strict=True))
        return find_reasons(self, self.encoder.apply(row), cells, top)

    def evaluate_batches(self, batches: Iterable[tuple[Any, Any]]) -> Scores:
        """As `evaluate`, for consecutive pairs of X and y, holding one X in memory at a time."""
        parts = []
        labels = []
        first_row = 1
        for X, y in batches:
            data, values = as_labelled(X, y)
            rows = self.layout.read(data, first_row)
            parts.append(self.predict_features(self.encoder.apply(rows)))
            labels.append(values.to_frame())
            first_row += len(rows)
        truth, names = self.target.read(pl.concat(labels, how="vertical_relaxed").to_series())
        predicted, strengths = zip(*parts, strict=True)
        strength = None if strengths[0] is None else np.concatenate(strengths)
        predictions = Predictions(np.concatenate(predicted), strength)
        return Scores.measure(truth, predictions, self.summary.trivial, names)

    def predict_batches(self, batches: Iterable[Any]) -> Iterator[pl.DataFrame]:
        """For each batch of rows, a frame of its ids, `prediction`, and any probabilities."""
        first_row = 1
        for X in map(as_data, batches):
            features = self.encoder.apply(self.layout.read(X, first_row))
            first_row += features.shape[0]
            if self.has_probabilities:
                chances = self._probabilities(features)
                names = (f"probability_{label}" for label in self.target.classes)
                made = {"prediction": self.spell(chances.argmax(axis=1))}
                made |= dict(zip(names, chances.T, strict=True))
            else:
                values = self.predict_features(features, strength=False).values
                made = {"prediction": self.spell(values)}
            ids = {f"input_{s.name}" if s.name in made else s.name: s for s in self._ids(X)}
            yield pl.DataFrame(ids | made)

    def predict_features(self, features: Matrix, *, strength: bool = True) -> Predictions:
        """Predict from the output of `transform`; a class is given by its position."""
        if not self.target.classes:
            scaled = self.estimator.predict(features)
            return Predictions(self.target.mean + self.target.scale * scaled)
        binary = strength and len(self.target.classes) == 2
        decisions = self.estimator.decision_function(features) if binary else None
        if self.has_probabilities:
            return Predictions(self._probabilities(features).argmax(axis=1), decisions)
        if decisions is not None:
            return Predictions((decisions > 0).astype(int), decisions)
        return Predictions(self.estimator.predict(features))

    def spell(self, values: np.ndarray) -> np.ndarray:
        """The values from `predict_features`, with labels in place of positions."""
        return self.classes_[values] if self.target.classes else values

    def typed(self, X: Any) -> Any:
        """`X` as a table or matrix, with numbers that were written as text made numbers."""
        if hasattr(X, "iloc") and X.ndim == 2:  # Its index names the rows of an explanation.
            return X
        data = as_data(X)
        if isinstance(self.layout, TableLayout) and isinstance(data, pl.DataFrame):
            return self.layout.typed(data)
        return data

    def known_targets(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The positions at which `y` has a value, and those values as `predict` spells them."""
        values, labels = self.target.read(as_series(y, self.target.name))
        known = np.flatnonzero(~np.isnan(values))
        if not labels:
            return known, values[known]
        return known, np.array(labels, dtype=object)[values[known].astype(int)]

    def _probabilities(self, features: Matrix) -> np.ndarray:
        chances = np.zeros((features.shape[0], len(self.target.classes)))
        chances[:, self.estimator.classes_] = self.estimator.predict_proba(features)
        return chances

    def _ids(self, data: Any) -> Iterator[pl.Series]:
        for column in self.layout.columns:
            if column.kind == "id" and isinstance(data, pl.DataFrame):
                with suppress(ValueError):  # The model does not need the column.
                    yield data[find_columns([column.name], data.columns)[0]]
