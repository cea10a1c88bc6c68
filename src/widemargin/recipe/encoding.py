"""From rows to features, with everything that is learned from the training rows to do it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.recipe.cells import vague_as_missing
from widemargin.recipe.inputs import Matrix
from widemargin.recipe.layout import MatrixLayout, Rows, TableLayout
from widemargin.recipe.scaling import Method, Scaling

# The commonest levels of a category and words of a text are kept; the rest are too rare to learn.
MAX_LEVELS = 1_000
MAX_WORDS = 20_000
# Among more levels than this, one that a single row has says nothing about other rows.
FEW_LEVELS = 20
# Past this many columns of levels and words, which are nearly all zero, features are sparse.
DENSE_TERMS = 200


@dataclass
class Vocabulary:
    """One feature for each level of a category, or for each word of a text.

    A category's row has a 1 at its level (a missing cell is the level ""), or no 1 if the level is
    rare or new. A text's row holds its words' inverse document frequencies, scaled to length 1.
    """

    column: str
    is_text: bool
    terms: list[str]
    weights: np.ndarray

    def __post_init__(self) -> None:
        weights = self.weights
        if weights.shape != (len(set(self.terms)),) or len(weights) != len(self.terms):
            raise ValueError(f"The terms of column {self.column!r} do not match their weights.")
        if weights.dtype.kind != "f" or not (np.isfinite(weights) & (weights > 0)).all():
            raise ValueError(f"The weights of column {self.column!r} must be positive numbers.")

    @classmethod
    def fit(cls, column: str, cells: pl.Series, is_text: bool) -> "Vocabulary":
        """Learn the levels or words of a column."""
        counts = _terms(cells, is_text).group_by("term").len()
        if is_text or len(counts) > FEW_LEVELS:
            counts = counts.filter(pl.col("len") > 1)
        counts = counts.sort(["len", "term"], descending=[True, False])
        counts = counts.head(MAX_WORDS if is_text else MAX_LEVELS)
        rarity = 1 + np.log(len(cells) / counts["len"].to_numpy())
        return cls(column, is_text, counts["term"].to_list(), rarity)

    def apply(self, cells: pl.Series) -> sparse.csr_array:
        """The features of `cells`, of shape (n_rows, n_terms)."""
        if not self.is_text:
            cells = vague_as_missing(cells, self.terms)
        known = pl.DataFrame({"term": self.terms}, {"term": pl.String}).with_row_index("position")
        hits = _terms(cells, self.is_text).join(known, on="term").sort("row", "position")
        row, position = (hits[name].cast(pl.Int32).to_numpy() for name in ("row", "position"))
        values = self.weights[position]
        values = values / np.sqrt(np.bincount(row, values**2))[row]
        return sparse.csr_array((values, (row, position)), shape=(len(cells), len(self.terms)))


@dataclass
class Encoder:
    """The features are the scaled numbers, a flag for each that can be missing, then the terms.

    Attributes
    ----------
    fill : ndarray of shape (n_numbers,)
        What stands in for a missing number: the column's median.
    flagged : list of int
        The numbers that were missing in some training row.
    scaling : Scaling
    vocabularies : list of Vocabulary
    """

    fill: np.ndarray
    flagged: list[int]
    scaling: Scaling
    vocabularies: list[Vocabulary]

    def __post_init__(self) -> None:
        fill = self.fill
        if fill.shape != self.scaling.factor.shape or fill.dtype.kind != "f":
            raise ValueError("There must be one stand-in for each column of numbers.")
        if not (np.isfinite(fill).all() and all(0 <= at < len(fill) for at in self.flagged)):
            raise ValueError("The stand-ins for missing numbers are damaged.")

    @classmethod
    def fit(
        cls,
        layout: TableLayout | MatrixLayout,
        rows: Rows,
        method: Method,
        *,
        use_text: bool,
        shift_matters: bool,
    ) -> "Encoder":
        """Learn the stand-ins, scales, levels and words of `rows`."""
        numbers = rows.numbers
        fill = np.zeros(numbers.shape[1])
        flagged = []
        if not sparse.issparse(numbers):
            for at, values in enumerate(numbers.T):
                present = values[~np.isnan(values)]
                fill[at] = np.median(present) if len(present) else 0.0
                if 0 < len(present) < len(values):
                    flagged.append(at)
            numbers = np.where(np.isnan(numbers), fill, numbers)
        vocabularies = [
            Vocabulary.fit(column.name, rows.words[column.name], column.kind == "text")
            for column in layout.columns
            if column.kind == "category" or (column.kind == "text" and use_text)
        ]
        scaling = Scaling.fit(numbers, method, shift_matters=shift_matters)
        return cls(fill, flagged, scaling, vocabularies)

    def apply(self, rows: Rows) -> Matrix:
        """The features of `rows`, of shape (n_rows, n_features)."""
        if sparse.issparse(rows.numbers):
            return self.scaling.apply(rows.numbers)
        missing = np.isnan(rows.numbers)
        numbers = np.where(missing, self.fill, rows.numbers) if missing.any() else rows.numbers
        dense = [self.scaling.apply(numbers), missing[:, self.flagged]]
        terms = [words.apply(rows.words[words.column]) for words in self.vocabularies]
        if sum(block.shape[1] for block in terms) > DENSE_TERMS:
            return sparse.hstack([sparse.csr_array(np.hstack(dense)), *terms], format="csr")
        if not (terms or self.flagged):
            return dense[0]
        return np.hstack(dense + [block.toarray() for block in terms])

    def sources(self, layout: TableLayout | MatrixLayout) -> list[str]:
        """The column that each feature comes from."""
        names = layout.number_names
        names += [names[at] for at in self.flagged]
        return names + [words.column for words in self.vocabularies for _ in words.terms]


def _terms(cells: pl.Series, is_text: bool) -> pl.DataFrame:
    """Each row's distinct terms, as pairs of `row` and `term`."""
    terms = cells.fill_null("").alias("term").to_frame().with_row_index("row")
    if is_text:
        words = pl.col("term").str.to_lowercase().str.extract_all(r"\p{Han}|[\w&&\P{Han}]{2,}")
        terms = terms.with_columns(words.list.unique()).explode("term").drop_nulls()
    return terms
