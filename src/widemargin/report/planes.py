"""A prepared model as a function of a few coordinates, which `widemargin.plot` can draw."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from widemargin.recipe.prediction import Predictor
from widemargin.tables import Rows
from widemargin.unwrap import Unwrapped

PLANE_ROWS = 1_000


def on_numbers(model: Predictor, rows: Rows) -> Unwrapped:
    """The model as a function of the unscaled numbers, with each category at its mode."""
    typical = {name: np.bincount(words.codes).argmax() for name, words in rows.words.items()}

    def encode(numbers: Any) -> Any:
        words = {
            name: replace(rows.words[name], codes=np.full(numbers.shape[0], code))
            for name, code in typical.items()
        }
        return model.transformer.encode(Rows(numbers, words))

    return _view(model, encode)


def on_best_plane(model: Predictor, rows: Rows, truth: np.ndarray) -> tuple[Unwrapped, np.ndarray]:
    """The model on a plane through the mean of the features, and the rows' places on that plane.

    The plane holds the two directions in which the features vary most with the target. Two classes
    or a quantity give only one, and the other is then that of the most remaining variance.
    """
    chosen = np.arange(0, len(rows), 1 + len(rows) // PLANE_ROWS)
    features = model.transformer.encode(rows)
    sample = sparse.csr_array(features[chosen]).toarray()
    mean = sample.mean(axis=0)
    y = truth[chosen]
    sample -= mean
    targets = (y == np.unique(y)[:, None]) if model.target.classes else (y - y.mean())[None]
    covariances = targets @ sample
    leading = covariances / (np.linalg.norm(covariances) or 1)
    remaining = 1e-3 * sample / (np.linalg.norm(sample) or 1)
    directions = np.linalg.svd(np.vstack([leading, remaining]), full_matrices=False).Vh[:2]
    points = features @ directions.T - mean @ directions.T
    return _view(model, lambda places: mean + places @ directions), points


def _view(model: Predictor, encode: Callable[[Any], Any]) -> Unwrapped:
    view = model.explainer().model.with_transformers(FunctionTransformer(encode))
    # The labels become text, since the scored rows may have labels of another type.
    classes = None if view.classes is None else view.classes.astype(str)
    return replace(view, classes=classes, table_model=None, feature_sources=None)
