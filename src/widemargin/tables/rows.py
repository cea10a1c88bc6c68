"""Rows that a schema has read, and that an encoder has yet to turn into features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from widemargin.tables.cells import Cells, factorise
from widemargin.tables.inputs import Matrix


@dataclass
class Texts:
    """The different cells of a column of text, which are split into terms once and when needed."""

    texts: list[str]
    split: Callable[[str], Iterable[str]]

    @cached_property
    def bags(self) -> tuple[list[str], sparse.csr_array]:
        """All the terms, and a matrix with a 1 where a text has a term."""
        bags = [dict.fromkeys(self.split(text)) for text in self.texts]
        terms, codes = factorise([term for bag in bags for term in bag])
        starts = np.cumsum([0, *map(len, bags)])
        shape = (len(bags), len(terms))
        return terms, sparse.csr_array((np.ones(len(codes)), codes, starts), shape=shape)


@dataclass
class Words:
    """A column of categories or of text: row i holds ``levels[codes[i]]``, and "" if it is missing.

    For text, `texts` has the same levels and can split them.
    """

    levels: list[str]
    codes: np.ndarray
    texts: Texts | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray) -> "Words":
        return Words(self.levels, self.codes[rows], self.texts)

    @property
    def missing(self) -> np.ndarray:
        """Whether each row's cell is missing."""
        return np.array([not level for level in self.levels], bool)[self.codes]

    def to_list(self) -> list[str]:
        """Return each row's level."""
        return [self.levels[code] for code in self.codes]


@dataclass
class Rows:
    """Rows that have been read but not yet encoded.

    Attributes
    ----------
    numbers : ndarray or CSR array of shape (n_rows, n_numbers)
        Numbers and dates, NaN where missing.
    words : dict of Words
        The category and text columns, by name.
    unreadable : dict of ndarray of bool
        For each column of numbers or dates that has other cells, which rows have them. They count
        as missing.
    source : dict of Cells
        The cells that were read, for messages. A selection of the rows keeps neither of these two.
    """

    numbers: Matrix
    words: dict[str, Words]
    unreadable: dict[str, np.ndarray] = field(default_factory=dict)
    source: dict[str, Cells] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        return Rows(self.numbers[rows], {name: words[rows] for name, words in self.words.items()})
