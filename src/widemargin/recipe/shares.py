"""What each column adds to the decision values of a table model, and which words of a text do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.tables import Matrix

# Without Shapley values each column costs a prediction of the background, so wide data has none.
MAX_SWAPPED_COLUMNS = 1_000
# So many rows with a column swapped or a word left out are made at a time.
ROWS_AT_ONCE = 6_000
# A text's reason names this many words.
NAMED_WORDS = 3


class View:
    """A prepared model that takes its features, or what `transform` makes them from, as input.

    `widemargin.explain` and `widemargin.plot` treat it as they do the model itself.
    """

    feature_names_in_ = None  # Its input is not the user's table.

    def __init__(self, model: Any, transform: Callable[[Any], Matrix] = lambda X: X) -> None:
        self._model, self.transform = model, transform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, X: Any) -> np.ndarray:
        """The label or quantity of each row."""
        return self.spell(self.parts_.predict(self.transform(X)))


@dataclass
class Shares:
    """What each column adds to the decision value of each of some rows.

    Attributes
    ----------
    columns : list of str
    values : ndarray of shape (n_rows, n_columns)
    pairs : ndarray of shape (n_rows, 2) or None
        For a classifier, the predicted label, which positive values speak for, and its rival.
    method : {"shapley", "swap"}
        Exact Shapley values against the model's background; or, for kernels that have none, how
        much the decision value falls when the column alone is taken from the background.
    """

    columns: list[str]
    values: np.ndarray
    pairs: np.ndarray | None
    method: str


def find_shares(model: Any, features: Matrix) -> Shares:
    """Share the decision values of rows, given as features, among the user's columns."""
    from widemargin import explain  # Predicting should not wait for it.

    view = View(model)
    pairs = None
    if model.target.classes:
        predicted = view.predict(features)
        leaders = explain.influence(view, features, top=1).classes
        assert leaders is not None
        rivals = np.where(leaders[:, 0] == predicted, leaders[:, 1], leaders[:, 0])
        pairs = np.column_stack([predicted, rivals])
    background = background_like(model, features)
    try:
        found = explain.shapley(view, features, background, classes=pairs)
    except explain.UnsupportedKernelError:
        return _swapped(model, features, background, pairs)
    return Shares(found.feature_names, found.values, pairs, "shapley")


def is_a_column(model: Any, name: str) -> bool:
    """Whether a share is of an input column, rather than of a feature that a pipeline maps to."""
    return name in model.schema.number_names or any(c.name == name for c in model.schema.columns)


def background_like(model: Any, features: Matrix) -> Matrix:
    """The model's sample of training rows, stored as `features` is."""
    background = model.background.matrix(features.shape[1])
    return background if sparse.issparse(features) else background.toarray()


def decisions(model: Any, features: Matrix, pairs: np.ndarray | None) -> np.ndarray:
    """Each row's decision value between its pair of labels, or its prediction."""
    from widemargin.explain.unwrapping import Subject

    subject = Subject(View(model))
    return subject.decisions(features, subject.contrast(features, pairs))


def telling_words(
    model: Any, features: Matrix, column: str, pairs: np.ndarray | None, signs: np.ndarray
) -> list[list[str]]:
    """For each row, the words of a text that push its decision value furthest in its sign.

    A word's push is how far the value falls back without it, the others growing to length 1.
    """
    vocabulary = next(one for one in model.encoder.vocabularies if one.column == column)
    start = model.feature_sources.index(column)
    stop = start + len(vocabulary.terms)
    stored = sparse.csr_array(features)
    words = stored[:, start:stop].tocoo()
    before = decisions(model, features, pairs)
    pushes = np.zeros(words.nnz)
    for first in range(0, words.nnz, ROWS_AT_ONCE):
        span = slice(first, first + ROWS_AT_ONCE)
        rows = words.row[span]
        without = stored[rows].tocoo()
        in_text = (start <= without.col) & (without.col < stop)
        lengths = np.sqrt((1 - words.data[span] ** 2).clip(min=1e-12))
        without.data[in_text] /= lengths[without.row[in_text]]
        without.data[without.col == start + words.col[span][without.row]] = 0
        changed = without.tocsr() if sparse.issparse(features) else without.toarray()
        after = decisions(model, changed, None if pairs is None else pairs[rows])
        pushes[span] = signs[rows] * (before[rows] - after)
    named: list[list[str]] = [[] for _ in before]
    for at in np.argsort(-pushes, kind="stable")[: np.count_nonzero(pushes > 0)]:
        if len(said := named[words.row[at]]) < NAMED_WORDS:
            said.append(vocabulary.terms[words.col[at]])
    return named


def _swapped(model: Any, features: Matrix, background: Matrix, pairs: np.ndarray | None) -> Shares:
    columns = list(dict.fromkeys(model.feature_sources))
    columns = columns if len(columns) <= MAX_SWAPPED_COLUMNS else []
    sources = np.array(model.feature_sources)
    n_rows, n_background = features.shape[0], background.shape[0]
    values = np.repeat(decisions(model, features, pairs)[:, None], len(columns), axis=1)
    size = ROWS_AT_ONCE // n_background
    for first in range(0, n_rows, size):
        some = np.arange(first, min(first + size, n_rows))
        rows = np.repeat(some, n_background)
        own, others = features[rows], background[np.tile(np.arange(n_background), len(some))]
        for at, name in enumerate(columns):
            swapped = own * (sources != name) + others * (sources == name)
            swapped = swapped.tocsr() if sparse.issparse(swapped) else swapped
            after = decisions(model, swapped, None if pairs is None else pairs[rows])
            values[some, at] -= after.reshape(len(some), n_background).mean(axis=1)
    return Shares(columns, values, pairs, "swap")
