"""Predictions explained in terms of the user's table: one row in full, or many in brief.

`Explainer` needs only an unwrapped model, a few background rows and the terms of any text columns,
so it serves a table model and any other model that the command is given.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from widemargin import explain
from widemargin.explain.attributions import shapley_values
from widemargin.explain.contrasts import choose_contrast, decision_values, predict_top_two
from widemargin.explain.inputs import find_feature_groups, mix_columns
from widemargin.runtime import thread_budget
from widemargin.tables import AnySchema, Label, Matrix, Rows, Task
from widemargin.tables.cells import factorise
from widemargin.unwrap import Unwrapped

# A reason quotes at most this many characters of a cell, and this many words of a text.
MAX_CHARACTERS = 60
MAX_WORDS = 3
# Without Shapley values, each column in which a row differs from the background costs predictions.
# So rows that have more features than this, not counting zeros, have no contributions.
MAX_SWAPPED_COLUMNS = 1_000
# Rows with a column swapped or a word left out are made in batches of this size.
BATCH_ROWS = 6_000
# The ranking of the columns costs about this many rows × background rows × support vectors ×
# features. To keep within that, it first takes fewer rows, and then a smaller background.
RELEVANCE_WORK = 6e7
MIN_RELEVANCE_ROWS = 30
MAX_RELEVANCE_ROWS = 200
MIN_BACKGROUND_ROWS = 4
# The ranking keeps this many columns.
RELEVANT_COLUMNS = 100

_DIRECTIONS = {
    "regression": ("raises the prediction", "lowers the prediction"),
    "anomaly": ("toward normal", "toward an alarm"),
}

# A function from a column's name and the positions of some rows to their cells, as text.
CellReader = Callable[[str, np.ndarray], list[str]]


@dataclass
class Neighbour:
    """A training row, counted from 1, and its term in the decision value."""

    row: int
    label: Label | None
    similarity: float
    contribution: float


@dataclass
class ColumnContribution:
    """A column, its value in the explained row, and what that adds to the decision value.

    For a text or a sequence, `words` are the terms that contribute most in the same direction.
    """

    column: str
    value: str
    contribution: float
    words: list[str]

    def describe(self) -> str:
        """Return the column with its value, or with its leading words."""
        if self.words:
            return f"{self.column} has {', '.join(map(repr, self.words))}"
        if len(self.value) > MAX_CHARACTERS:
            return f"{self.column} = {self.value[: MAX_CHARACTERS - 1]}…"
        return f"{self.column} = {self.value}" if self.value else f"{self.column} is missing"


@dataclass
class Reasons:
    """The explanation of one row's prediction.

    Attributes
    ----------
    prediction : label or float
    against : label or None
        The class that the prediction is weighed against. None for regression and anomalies.
    decision : float
        Positive for the prediction and negative for the other class. For regression it is the
        prediction itself, and for anomalies the kernel sum less its threshold.
    typical : float
        The mean decision value of a sample of training rows.
    neighbours : list of Neighbour
        The largest terms for the prediction, and then the largest against it.
    total_for, total_against, intercept : float
        The sums of all the terms on either side, and the constant. They add up to `decision`.
    columns : list of ColumnContribution
        The largest contributions to ``decision - typical``.
    method : {"shapley", "swap"}
        Exact Shapley values, which add up to that difference; or, for kernels that have none, how
        much the decision value falls when the column alone is taken from the sample.
    """

    prediction: Label
    against: Label | None
    decision: float
    typical: float
    neighbours: list[Neighbour]
    total_for: float
    total_against: float
    intercept: float
    columns: list[ColumnContribution]
    method: str


@dataclass
class Contributions:
    """What each column adds to the decision value of each of some rows.

    Attributes
    ----------
    columns : list of str
    values : ndarray of shape (n_rows, n_columns)
    pairs : ndarray of shape (n_rows, 2) or None
        For a classifier, the predicted label, which positive values support, and the runner-up.
    method : {"shapley", "swap"}
        As in `Reasons`.
    """

    columns: list[str]
    values: np.ndarray
    pairs: np.ndarray | None
    method: str


@dataclass(frozen=True)
class Explainer:
    """Attributes the predictions for rows of features to the columns that those came from.

    Attributes
    ----------
    model : Unwrapped
        Without transformers, and with its `feature_sources`.
    background : ndarray or sparse matrix of shape (n_background, n_features)
        The features of some typical rows, with which each row is compared.
    terms : dict of list of str
        For each column of text or sequences, the term behind each of its tf-idf features.
    """

    model: Unwrapped
    background: Matrix
    terms: dict[str, list[str]] = field(default_factory=dict)

    def relevance(self, features: Matrix, seed: int) -> dict[str, float]:
        """Return the leading columns' fractions of the mean absolute contributions to some rows."""
        filled = max((features[:MAX_RELEVANCE_ROWS] != 0).sum(axis=1).mean(), 1)
        n_pairs = RELEVANCE_WORK / (max(len(self.model.support), 1) * filled)
        n_rows = max(
            min(int(n_pairs / self.background.shape[0]), MAX_RELEVANCE_ROWS), MIN_RELEVANCE_ROWS
        )
        rows = np.random.default_rng(seed).permutation(features.shape[0])[:n_rows]
        background = self.background[: max(int(n_pairs / len(rows)), MIN_BACKGROUND_ROWS)]
        found = replace(self, background=background).contributions(features[rows])
        sizes = np.abs(found.values).mean(axis=0)
        leading = np.argsort(-sizes, kind="stable")[:RELEVANT_COLUMNS]
        return {found.columns[at]: float(sizes[at] / (sizes.sum() or 1)) for at in leading}

    def explain_row(self, features: Matrix, cells: CellReader, top: int) -> Reasons:
        """Explain a single row by its `top` columns and its `top` training rows."""
        found = self.contributions(features)
        pair = None if found.pairs is None else found.pairs[0]
        terms = explain.influence(self.model, features, top=top, classes=pair, both_sides=True)
        labels = None if terms.labels is None else terms.labels[0].tolist()
        neighbours = [
            Neighbour(
                int(training_row) + 1,
                None if labels is None else labels[at],
                float(terms.similarities[0, at]),
                float(terms.contributions[0, at]),
            )
            for at, training_row in enumerate(terms.rows[0])
            if training_row >= 0
        ]
        return Reasons(
            prediction=self.model.predict(features).item(),
            against=None if pair is None else pair.tolist()[1],
            decision=float(terms.decision[0]),
            typical=float(
                decision_values(self.model, self._background_like(features), pair).mean()
            ),
            neighbours=sorted(neighbours, key=lambda one: one.contribution < 0),
            total_for=float(terms.totals[0, 0]),
            total_against=float(terms.totals[0, 1]),
            intercept=float(terms.intercept[0]),
            columns=self.leading_columns(features, cells, found, top)[0],
            method=found.method,
        )

    def reason_columns(
        self, features: Matrix, cells: CellReader, top: int
    ) -> dict[str, np.ndarray]:
        """Return the columns `reason_1` to `reason_N`, each like "Income = 80 (toward bad)"."""
        found = self.contributions(features)
        task: Task = "regression" if self.model.is_regression else "anomaly"
        texts = np.full((features.shape[0], min(top, len(found.columns))), None, object)
        for row, leading in enumerate(self.leading_columns(features, cells, found, top)):
            pair = None if found.pairs is None else found.pairs[row]
            for at, one in enumerate(leading):
                if one.contribution:
                    texts[row, at] = f"{one.describe()} ({direction(task, pair, one.contribution)})"
        return {f"reason_{at}": column for at, column in enumerate(texts.T, 1)}

    def contributions(self, features: Matrix, pairs: np.ndarray | None = None) -> Contributions:
        """Attribute each row's decision value, between its two leading labels by default."""
        model, background = self.model, self._background_like(features)
        if pairs is None and model.classes is not None:
            pairs = model.classes[predict_top_two(model, features)]
        groups = find_feature_groups(model, features, background, features, None)
        contrast = choose_contrast(model, features, pairs)
        try:
            with thread_budget(model.svm.n_jobs):
                values = shapley_values(model, features, background, groups, contrast)
        except explain.UnsupportedKernelError:
            return self._swap_each_column(features, background, pairs)
        return Contributions(groups.names, values, pairs, "shapley")

    def leading_columns(
        self, features: Matrix, cells: CellReader, found: Contributions, top: int
    ) -> list[list[ColumnContribution]]:
        """Return each row's `top` largest contributions, largest first."""
        order = np.argsort(-np.abs(found.values), axis=1, kind="stable")[:, :top]
        leading: dict[tuple[int, int], ColumnContribution] = {}
        for at in np.unique(order).tolist():
            name = found.columns[at]
            rows = np.flatnonzero((order == at).any(axis=1))
            values = found.values[rows, at]
            words: list[list[str]] = [[] for _ in rows]
            if name in self.terms:
                pairs = None if found.pairs is None else found.pairs[rows]
                words = self.leading_words(features[rows], name, pairs, np.sign(values))
            texts = cells(name, rows)
            for place, row in enumerate(rows.tolist()):
                value = float(values[place])
                leading[row, at] = ColumnContribution(name, texts[place], value, words[place])
        return [[leading[row, at] for at in of_row] for row, of_row in enumerate(order.tolist())]

    def leading_words(
        self, features: Matrix, column: str, pairs: np.ndarray | None, signs: np.ndarray
    ) -> list[list[str]]:
        """Return the words of each row's text that move its decision value most toward its sign.

        A word's effect is the change when it is left out and the others are rescaled to length 1.
        """
        terms = self.terms[column]
        start = self._sources.index(column)
        stop = start + len(terms)
        stored = sparse.csr_array(features)
        words = stored[:, start:stop].tocoo()
        before = decision_values(self.model, features, pairs)
        effects = np.zeros(words.nnz)
        for first in range(0, words.nnz, BATCH_ROWS):
            span = slice(first, first + BATCH_ROWS)
            rows = words.row[span]
            without = stored[rows].tocoo()
            in_text = (start <= without.col) & (without.col < stop)
            lengths = np.sqrt((1 - words.data[span] ** 2).clip(min=1e-12))
            without.data[in_text] /= lengths[without.row[in_text]]
            without.data[without.col == start + words.col[span][without.row]] = 0
            changed = without.tocsr() if sparse.issparse(features) else without.toarray()
            after = decision_values(self.model, changed, None if pairs is None else pairs[rows])
            effects[span] = signs[rows] * (before[rows] - after)
        leading: list[list[str]] = [[] for _ in before]
        for at in np.argsort(-effects, kind="stable")[: np.count_nonzero(effects > 0)]:
            if len(of_row := leading[words.row[at]]) < MAX_WORDS:
                of_row.append(terms[words.col[at]])
        return leading

    @property
    def _sources(self) -> list[str]:
        assert self.model.feature_sources is not None
        return self.model.feature_sources

    def _background_like(self, features: Matrix) -> Matrix:
        background = sparse.csr_array(self.background)
        return background if sparse.issparse(features) else background.toarray()

    def _swap_each_column(
        self, features: Matrix, background: Matrix, pairs: np.ndarray | None
    ) -> Contributions:
        """Measure how far each decision value falls when one column comes from the background."""
        columns, sources = factorise(self._sources)
        n_rows, n_background = features.shape[0], background.shape[0]
        if min(len(columns), (background != 0).sum() / n_background) > MAX_SWAPPED_COLUMNS:
            return Contributions([], np.zeros((n_rows, 0)), pairs, "swap")
        before, values = (
            decision_values(self.model, features, pairs),
            np.zeros((n_rows, len(columns))),
        )
        size = BATCH_ROWS // n_background
        for first in range(0, n_rows, size):
            rows = np.repeat(np.arange(first, min(first + size, n_rows)), n_background)
            own, others = features[rows], background[np.arange(len(rows)) % n_background]
            differs = sparse.csc_array(own != others)
            for at in np.unique(sources[np.diff(differs.indptr) > 0]):
                changed = np.unique(differs[:, sources == at].indices)
                swapped = mix_columns(own[changed], others[changed], sources == at)
                among = rows[changed]
                after = decision_values(
                    self.model, swapped, None if pairs is None else pairs[among]
                )
                np.add.at(values[:, at], among, (before[among] - after) / n_background)
        return Contributions(columns, values, pairs, "swap")


def cell_reader(schema: AnySchema, rows: Rows, positions: np.ndarray) -> CellReader:
    """Return the reader of the rows at `positions`. A feature that is no column shows "?"."""

    def read(name: str, chosen: np.ndarray) -> list[str]:
        is_known = is_input_column(schema, name)
        return schema.show(rows, name, positions[chosen]) if is_known else ["?"] * len(chosen)

    return read


def is_input_column(schema: AnySchema, name: str) -> bool:
    """Return whether a name is that of an input column, and not of a feature made from several."""
    return name in schema.number_names or any(column.name == name for column in schema.columns)


def direction(task: Task, pair: Any, contribution: float) -> str:
    """Say which way a contribution moves the prediction."""
    side = int(contribution < 0)
    if pair is not None:
        return f"toward {pair[side]}"
    return _DIRECTIONS["regression" if task == "regression" else "anomaly"][side]
