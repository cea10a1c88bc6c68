"""From rows to features, with everything that is learned from the training rows to do it."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from scipy import sparse

from widemargin.records import Record
from widemargin.tables.inputs import Matrix
from widemargin.tables.rows import Rows, Words
from widemargin.tables.scaling import Method, Scaling
from widemargin.tables.schema import AnySchema
from widemargin.tables.spelling import is_vague

# The commonest levels of a category and words of a text are kept; the rest are too rare to learn.
MAX_LEVELS = 1_000
MAX_WORDS = 20_000
# Among more levels than this, one that a single row has says nothing about other rows.
FEW_LEVELS = 20
# Past this many columns of levels and words, which are nearly all zero, features are sparse.
DENSE_TERMS = 200


class Vocabulary(Record):
    """One feature for each level of a category, or for each term of a text or sequence.

    A category's row has a 1 at its level, or no 1 if the level is rare or new. A text's row holds
    its words' inverse document frequencies, scaled to length 1.

    Attributes
    ----------
    column : str
    is_text : bool
    terms : list of str
        The levels' keys, with "" for a missing cell, or the words.
    weights : ndarray of shape (n_terms,)
        Each term's inverse document frequency.
    marks_new : bool
        Whether a category has one more feature, which is 1 for every rare or new level.
    """

    column: str
    is_text: bool
    terms: list[str]
    weights: np.ndarray
    marks_new: bool = False

    def __post_init__(self) -> None:
        weights = self.weights
        if weights.shape != (len(set(self.terms)),) or len(weights) != len(self.terms):
            raise ValueError(f"The terms of column {self.column!r} do not match their weights.")
        if weights.dtype.kind != "f" or not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError(f"The weights of column {self.column!r} must be positive numbers.")

    @classmethod
    def fit(cls, column: str, words: Words, mark_new: bool = False) -> "Vocabulary":
        """Learn the levels or words of a column."""
        terms = words.levels
        counts = np.bincount(words.codes, minlength=len(terms))
        is_text = words.texts is not None
        if words.texts is not None:
            terms, bags = words.texts.bags
            counts = counts @ bags
        fewest = 2 if is_text or np.count_nonzero(counts) > FEW_LEVELS else 1
        common = sorted((-counts[at], terms[at]) for at in np.flatnonzero(counts >= fewest))
        common = common[: MAX_WORDS if is_text else MAX_LEVELS]
        rarity = 1 + np.log(len(words) / np.array([-count for count, _ in common], float))
        return cls(column, is_text, [term for _, term in common], rarity, mark_new and not is_text)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.terms) + self.marks_new

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {term: at for at, term in enumerate(self.terms)}

    def locate(self, words: Words) -> np.ndarray:
        """Return the position of each row's level among the terms, and -1 if it is not there."""
        known = self._positions
        levels = ("" if level not in known and is_vague(level) else level for level in words.levels)
        return np.array([known.get(level, -1) for level in levels], np.intp)[words.codes]

    def entries(self, words: Words) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Return the row, the position and the value of each feature that is not zero."""
        if words.texts is None:
            position = self.locate(words)
            if self.marks_new:
                position[position < 0] = len(self.terms)
            (row,) = (position >= 0).nonzero()
            return row, position[row], 1.0
        terms, bags = words.texts.bags
        hits = bags[words.codes].tocoo()
        position = np.array([self._positions.get(term, -1) for term in terms], np.intp)[hits.col]
        row, position = hits.row[position >= 0], position[position >= 0]
        values = self.weights[position]
        return row, position, values / np.sqrt(np.bincount(row, values**2))[row]


class Encoder(Record):
    """The features are the scaled numbers, a flag for each that can be missing, then the terms.

    Attributes
    ----------
    fill : ndarray of shape (n_numbers,)
        The imputed value of a missing number: the column's median.
    flagged : list of int
        The numbers that were missing in some training row.
    scaling : Scaling
    vocabularies : list of Vocabulary
    latest : list of (int, float)
        The numbers that are times, each with its last value in training. A later time counts as
        that one, or the mere passing of time would carry every row beyond the kernel's reach.
    """

    fill: np.ndarray
    flagged: list[int]
    scaling: Scaling
    vocabularies: list[Vocabulary]
    latest: list[tuple[int, float]] = []  # noqa: RUF012 (A record copies an empty default.)

    def __post_init__(self) -> None:
        fill = self.fill
        if fill.shape != self.scaling.factor.shape or fill.dtype.kind != "f":
            raise ValueError("There must be one imputed value for each column of numbers.")
        positions = [*self.flagged, *dict(self.latest)]
        if not (np.isfinite(fill).all() and all(0 <= at < len(fill) for at in positions)):
            raise ValueError("The imputed values of missing numbers are damaged.")

    @classmethod
    def fit(
        cls,
        schema: AnySchema,
        rows: Rows,
        method: Method,
        *,
        use_text: bool = True,
        shift_matters: bool = True,
        mark_new: bool = False,
        capped: Collection[str] = (),
        is_outlier: np.ndarray | None = None,
        curve: range | None = None,
    ) -> "Encoder":
        """Learn the imputed values, scales, levels and words of `rows`.

        With `mark_new`, a level that training lacks is as far from the others as they are from
        each other. Without, it is nearer to all of them, which suits a prediction. `capped` names
        the times that stop at their last training value. Outliers do not set the scales. `curve`
        gives the numbers that form a spectrum.
        """
        numbers = rows.numbers
        fill = np.zeros(numbers.shape[1])
        flagged = []
        if not sparse.issparse(numbers):
            is_missing = np.isnan(numbers)
            n_missing = is_missing.sum(axis=0)
            fill = np.median(numbers, axis=0)
            fill[n_missing == len(numbers)] = 0
            flagged = np.flatnonzero((n_missing > 0) & (n_missing < len(numbers))).tolist()
            fill[flagged] = np.nanmedian(numbers[:, flagged], axis=0)
            numbers = np.where(is_missing, fill, numbers)
            flagged = _one_for_each_vector(schema, flagged)
        vocabularies = [
            Vocabulary.fit(column.name, rows.words[column.name], mark_new)
            for column in schema.columns
            if column.kind == "category" or (column.has_terms and use_text)
        ]
        usual = numbers[~is_outlier] if is_outlier is not None and is_outlier.any() else numbers
        scaling = Scaling.fit(usual, method, shift_matters=shift_matters, curve=curve)
        times = [schema.number_names.index(name) for name in capped]
        latest = [(at, float(numbers[:, at].max())) for at in times]
        return cls(fill, flagged, scaling, vocabularies, latest)

    @cached_property
    def ceiling(self) -> np.ndarray:
        """The greatest value that each number is taken to have."""
        latest = dict(self.latest)
        return np.array([latest.get(at, np.inf) for at in range(len(self.fill))])

    def apply(self, rows: Rows) -> Matrix:
        """Return the features of `rows`, of shape (n_rows, n_features)."""
        if sparse.issparse(rows.numbers):
            return self.scaling.apply(rows.numbers)
        missing = np.isnan(rows.numbers)
        numbers = np.where(missing, self.fill, rows.numbers) if missing.any() else rows.numbers
        dense = self.scaling.apply(np.minimum(numbers, self.ceiling) if self.latest else numbers)
        if self.flagged:
            dense = np.concatenate([dense, missing[:, self.flagged]], axis=1)
        n_terms = sum(vocabulary.width for vocabulary in self.vocabularies)
        if n_terms > DENSE_TERMS:
            blocks = [_sparse_block(vocabulary, rows) for vocabulary in self.vocabularies]
            return sparse.hstack([sparse.csr_array(dense), *blocks], format="csr")
        if n_terms == 0:
            return dense
        start = dense.shape[1]
        features = np.zeros((len(rows), start + n_terms))
        features[:, :start] = dense
        for vocabulary in self.vocabularies:
            row, position, values = vocabulary.entries(rows.words[vocabulary.column])
            features[row, start + position] = values
            start += vocabulary.width
        return features

    def sources(self, schema: AnySchema) -> list[str]:
        """Return the column that each feature comes from."""
        names = schema.number_names
        names += [names[at] for at in self.flagged]
        return names + [words.column for words in self.vocabularies for _ in range(words.width)]

    def names(self, schema: AnySchema) -> list[str]:
        """Return a name for each feature, such as "age", "age missing" or "ward=north"."""
        names = []
        for column in schema.columns:
            if column.kind == "number":
                names.append(column.name)
            elif column.kind == "vector":
                names += [f"{column.name}[{at}]" for at in range(column.width)]
            for part in column.parts if column.kind == "date" else ():
                endings = [""] if part == "time" else [f" {part} cos", f" {part} sin"]
                names += [column.name + ending for ending in endings]
        names = names or schema.number_names
        sources = schema.number_names
        names += [
            f"{sources[at] if names[at] == f'{sources[at]}[0]' else names[at]} missing"
            for at in self.flagged
        ]
        for words in self.vocabularies:
            names += [words.column + (f"={term}" if term else " missing") for term in words.terms]
            names += [f"{words.column} new"] * words.marks_new
        return names


def _one_for_each_vector(schema: AnySchema, positions: list[int]) -> list[int]:
    """Keep only the first of these numbers in each vector, which goes missing as a whole."""
    vectors = {column.name for column in schema.columns if column.kind == "vector"}
    if not vectors:
        return positions
    names = schema.number_names
    keys = {at: names[at] if names[at] in vectors else at for at in positions}
    return sorted({keys[at]: at for at in reversed(positions)}.values())


def _sparse_block(vocabulary: Vocabulary, rows: Rows) -> sparse.csr_array:
    row, position, values = vocabulary.entries(rows.words[vocabulary.column])
    places = (row.astype(np.int32), position.astype(np.int32))
    values = np.broadcast_to(values, row.shape)
    return sparse.csr_array((values, places), shape=(len(rows), vocabulary.width))
