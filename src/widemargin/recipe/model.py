"""A fitted estimator together with the preparation of its input and output."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from widemargin.recipe.encoding import Encoder
from widemargin.recipe.inputs import Matrix, as_data, as_labelled, find_columns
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
        parts, labels, first_row = [], [], 1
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

    def _probabilities(self, features: Matrix) -> np.ndarray:
        chances = np.zeros((features.shape[0], len(self.target.classes)))
        chances[:, self.estimator.classes_] = self.estimator.predict_proba(features)
        return chances

    def _ids(self, data: Any) -> Iterator[pl.Series]:
        for column in getattr(self.layout, "columns", []):
            if column.kind == "id" and isinstance(data, pl.DataFrame):
                try:
                    yield data[find_columns([column.name], data.columns)[0]]
                except ValueError:  # The model does not need it.
                    continue

    def to_plain(self) -> dict[str, Any]:
        """Everything but the estimator and the trial, as JSON values and NumPy arrays."""
        parts = ("layout", "encoder", "target", "summary", "background")
        plain: dict[str, Any] = {name: asdict(getattr(self, name)) for name in parts}
        return plain | {"support_rows": self.support_rows}

    @classmethod
    def from_plain(cls, plain: Any, estimator: Any) -> "PreparedModel":
        """The inverse of `to_plain`. Raises ValueError if the parts are damaged or do not fit."""
        import msgspec

        def part(name: str, kind: Any) -> Any:
            try:
                return msgspec.convert(plain[name], kind)
            except (msgspec.ValidationError, KeyError, TypeError) as error:
                raise ValueError(f"The prepared model's {name} is damaged: {error}") from None

        is_table = "columns" in part("layout", dict)
        model = cls(
            part("layout", TableLayout if is_table else MatrixLayout),
            part("encoder", Encoder),
            part("target", Target),
            estimator,
            part("summary", Summary),
            part("background", Background),
            part("support_rows", np.ndarray),
        )
        model._check_parts()
        return model

    def _check_parts(self) -> None:
        estimator, classes = self.estimator, self.target.classes
        kinds = {column.name: column.kind for column in getattr(self.layout, "columns", [])}
        width = estimator.n_features_in_
        numbers = getattr(self.layout, "width", None) or len(self.layout.number_names)
        known = getattr(estimator, "classes_", np.empty(0, dtype=int))
        if numbers != len(self.encoder.fill) or len(self.feature_sources) != width:
            fault = "its columns do not give the features that its estimator takes"
        elif any(
            kinds.get(words.column) != ("text" if words.is_text else "category")
            for words in self.encoder.vocabularies
        ):
            fault = "it has words for a column that holds none"
        elif not (bool(classes) == bool(len(known)) == (self.target.task == "classification")):
            fault = "its task is not its estimator's"
        elif known.dtype.kind != "i" or not np.isin(known, range(len(classes))).all():
            fault = "its estimator predicts classes that have no label"
        elif classes and self.summary.trivial not in range(len(classes)):
            fault = "its baseline is not one of its classes"
        elif self.support_rows.shape != (len(getattr(estimator, "support_", ())),):
            fault = "its rows do not match its support vectors"
        else:
            self.background.matrix(width)
            return
        raise ValueError(f"The prepared model is inconsistent: {fault}.")
