"""The base of the Auto estimators: fitting to a raw table, and what every task has once fitted."""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import TransformerTags

from widemargin.recipe.anomalies import train_anomalies
from widemargin.recipe.dataset import Dataset, read_dataset
from widemargin.recipe.holdout import Holdout
from widemargin.recipe.options import CommonOptions, Options
from widemargin.recipe.prediction import Predictor
from widemargin.recipe.reasons import Explainer
from widemargin.recipe.scores import Predictions, Scores, TestSet, measure
from widemargin.recipe.state import FittedState
from widemargin.recipe.training import train_supervised
from widemargin.runtime import Deadline
from widemargin.tables import Matrix, Schema, Table, Task, as_cells
from widemargin.unwrap import Unwrapped


def _fitted(name: str) -> Any:
    """Return a read-only attribute that gives a part of the fitted state."""
    return property(lambda model: getattr(model._state, name), doc=f"The `{name}` of `state_`.")


class PreparedModel(BaseEstimator, CommonOptions, Predictor):
    """Base class of the estimators that take a raw table, one of which `widemargin.train` returns.

    Attributes
    ----------
    summary : Summary
        What training decided, and the scores.
    transformer : TableTransformer
        The preparation of the columns.
    estimator : estimator
        The SVM, as it was fitted to the prepared features.
    state_ : FittedState
        All that was learned, those three included.
    holdout_ : Holdout or None
        The predictions that the headline comes from. A saved model does not keep them.
    """

    task: ClassVar[Task]
    state_: FittedState
    holdout_: Holdout | None = None

    transformer = _fitted("transformer")
    target = _fitted("target")
    estimator = _fitted("estimator")
    summary = _fitted("summary")
    support_rows = _fitted("support_rows")
    schema = property(lambda self: self.transformer.schema_, doc="How the columns are read.")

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
        return self._fit(read_dataset(X, y, sample_weight, groups, order, options), test, deadline)

    def _fit(self, dataset: Dataset, test: Any, deadline: Deadline) -> Self:
        train = train_anomalies if self.task == "anomaly" else train_supervised
        self.state_, self.holdout_ = train(dataset, test, deadline)
        return self

    def fit_transform(self, X: Any, y: Any = None, **arguments: Any) -> Matrix:
        """Fit, and return the features of `X`."""
        return self.fit(X, y, **arguments).transform(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the label or quantity of each row of `X`, whose columns are matched by name."""
        return self.to_labels(self._state.predict(self.transform(X)))

    def is_unfamiliar(self, X: Any) -> np.ndarray:
        """Return whether each row is unlike the training rows as a whole.

        Such a row may have every cell in its usual range, as a spectrum with a spike has. Its
        prediction and its interval are not to be trusted. About 1% of ordinary new rows are marked.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        if self._state.novelty is None:
            raise ValueError(
                "This model has no record of what is familiar: it had too few rows, or it comes "
                "from a file of format 1 or 2. Train it again."
            )
        return self._is_unfamiliar(
            self.transformer.encode(self.transformer.read(self.as_written(X)))
        )

    @property
    def _state(self) -> FittedState:
        if not hasattr(self, "state_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.state_

    @property
    def n_features_in_(self) -> int:
        """The number of columns that training had, without the target."""
        return self.transformer.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they had any."""
        return self.transformer.feature_names_in_

    @property
    def feature_sources(self) -> list[str]:
        """The input column that each feature comes from."""
        return self.transformer.feature_sources

    @property
    def has_probabilities(self) -> bool:  # type: ignore[override]
        """Whether the model was asked for probabilities."""
        return hasattr(self, "predict_proba")

    @property
    def rule(self) -> Any:
        """A classifier's `DecisionRule`, and otherwise None."""
        return self._state.rule

    def transform(self, X: Any) -> Matrix:
        """Return the features that the SVM sees, of shape (n_rows, n_features)."""
        data, width = self.as_written(X), self.n_features_in_
        if isinstance(data, np.ndarray) and not self.schema.columns and data.shape[1] != width:
            raise ValueError(  # The words are scikit-learn's.
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )
        return super().transform(data)

    def assess(self, features: Matrix, *, probabilities: bool) -> Predictions:
        return self._state.assess(features, probabilities=probabilities)

    def measure(self, test_set: TestSet, predictions: Predictions) -> Scores:
        return measure(test_set, predictions, self.rule, self.summary.trivial, self.summary.metric)

    def explainer(self) -> Explainer:
        return self._state.explainer()

    def intervals(self, features: Matrix, predictions: np.ndarray, level: float) -> np.ndarray:
        return self._state.interval(features, predictions, level)

    def _is_unfamiliar(self, features: Matrix) -> np.ndarray:
        return self._state.is_unfamiliar(features)

    def unwrapped(self) -> Unwrapped:
        """Return the model in the form that exports, explanations and plots take."""
        transformer = copy(self.transformer).set_params(
            decimal=self.decimal, day_first=self.day_first, missing=self.missing
        )
        found = replace(self._state.unwrapped(), transformers=(transformer,), table_model=self)
        return (
            found
            if self.has_probabilities or found.most_probable
            else replace(found, sigmoids=None)
        )

    def typed(self, X: Any) -> Any:
        """Return `X` as a table or matrix, with numbers that were written as text made numbers."""
        if hasattr(X, "iloc") and X.ndim == 2:  # Its index names the rows of an explanation.
            return X
        data = self.as_written(X)
        if isinstance(self.schema, Schema) and isinstance(data, Table):
            return self.schema.typed(data)
        return data

    def known_targets(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions at which `y` has a value, and those as `predict` spells them."""
        values, labels = self.target.read(as_cells(y, self.target.name))
        known = np.flatnonzero(~np.isnan(values))
        if not labels:
            return known, values[known]
        return known, np.array(labels, dtype=object)[values[known].astype(int)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.sparse = accepted.allow_nan = accepted.string = accepted.categorical = True
        tags.transformer_tags = TransformerTags()
        return tags
