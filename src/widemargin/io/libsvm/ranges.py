"""The scaling of ``svm-scale``, and the range files in which it is kept.

A value v of a feature that ranges from `lowest` to `highest` becomes

    lower + (upper − lower) (v − lowest) / (highest − lowest).

A feature that a row lacks is a zero, and is scaled as one. A feature without a range is dropped.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from widemargin.io.consistency import require
from widemargin.tables.libsvm import IndexedRows


@dataclass(frozen=True)
class Stretch:
    """The linear map that takes `lowest` to `lower` and `highest` to `upper`.

    `lowest` and `highest` are numbers, or arrays with one for each feature.
    """

    lower: float
    upper: float
    lowest: Any
    highest: Any

    def __call__(self, values: Any, features: Any = ()) -> Any:
        """Scale values, each of which belongs to the feature at that position of `features`."""
        lowest = np.asarray(self.lowest)[features]
        highest = np.asarray(self.highest)[features]
        with np.errstate(invalid="ignore", divide="ignore"):  # The labels may all be equal.
            scaled = self.lower + (self.upper - self.lower) * (values - lowest) / (highest - lowest)
        return np.where(
            values == lowest, self.lower, np.where(values == highest, self.upper, scaled)
        )


@dataclass(frozen=True)
class Ranges:
    """What a range file holds.

    Attributes
    ----------
    indices : ndarray of shape (n_features,)
        The features that are kept, in increasing order.
    features : Stretch
        Their scaling.
    target : Stretch or None
        The scaling of the labels, if they are scaled.
    """

    indices: np.ndarray
    features: Stretch
    target: Stretch | None = None

    @classmethod
    def fit(cls, rows: IndexedRows, lower: float, upper: float) -> Self:
        """Find the range of each feature that is not constant."""
        present = np.unique(rows.by_index.indices)
        columns = select_indices(rows, present)
        lowest = columns.min(axis=0).toarray().ravel()
        highest = columns.max(axis=0).toarray().ravel()
        varies = lowest < highest
        return cls(present[varies], Stretch(lower, upper, lowest[varies], highest[varies]))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that ``svm-scale -s`` wrote."""
        words = Path(path).read_text(encoding="utf-8-sig", errors="replace").split()
        try:
            target = None
            if words[:1] == ["y"]:
                target = Stretch(*_numbers(words[1:5], 4)[0])
                words = words[5:]
            require(words[:1] == ["x"], "it has no line 'x' where one belongs")
            lower, upper = _numbers(words[1:3], 2)[0]
            indices, lowest, highest = _numbers(words[3:], 3, at_least=0).T
            is_index = (indices % 1 == 0) & (indices >= 0) & (indices < 2**31)
            require(is_index.all(), "an index is not a whole number from 0")
            require((np.diff(indices) > 0).all(), "its indices are repeated or out of order")
        except ValueError as error:
            raise ValueError(f"Cannot read {path} as a range file: {str(error)[:200]}.") from None
        varies = lowest != highest
        features = Stretch(lower, upper, lowest[varies], highest[varies])
        return cls(indices[varies].astype(np.int64), features, target)

    def text(self) -> str:
        """Return the file for ``svm-scale -r``."""
        lines = []
        if (target := self.target) is not None:
            lines += ["y", _line(target.lower, target.upper), _line(target.lowest, target.highest)]
        lines += ["x", _line(self.features.lower, self.features.upper)]
        lines += map(_line, self.indices, self.features.lowest, self.features.highest)
        return "".join(f"{line}\n" for line in lines)

    def scale(self, rows: IndexedRows) -> IndexedRows:
        """Return the scaled rows."""
        columns = select_indices(rows, self.indices)
        # Only the features whose zeros move need a value in every row.
        moved = np.flatnonzero(self.features(0.0))
        filled = self.features(columns[:, moved].toarray(), moved)
        rest = columns.tocoo()
        stays = ~np.isin(rest.col, moved)
        row = np.r_[np.repeat(np.arange(len(rows)), len(moved)), rest.row[stays]]
        position = np.r_[np.tile(moved, len(rows)), rest.col[stays]]
        values = np.r_[filled.ravel(), self.features(rest.data[stays], rest.col[stays])]
        shape = len(rows), int(self.indices.max(initial=0)) + 1
        scaled = sp.csr_array((values, (row, self.indices[position])), shape)
        scaled.eliminate_zeros()
        return IndexedRows(scaled)


def select_indices(rows: IndexedRows, indices: np.ndarray) -> sp.csr_array:
    """Return the columns of these indices, without memory in proportion to the highest one."""
    entries = rows.by_index.tocoo()
    kept = np.isin(entries.col, indices)
    places = entries.row[kept], np.searchsorted(indices, entries.col[kept])
    return sp.csr_array((entries.data[kept], places), (len(rows), len(indices)))


def _numbers(words: list[str], per_line: int, at_least: int = 1) -> np.ndarray:
    complete = len(words) % per_line == 0 and len(words) >= at_least * per_line
    require(complete, "a line is cut short")
    numbers = np.array(words, float).reshape(-1, per_line)
    require(np.isfinite(numbers).all(), "it holds NaN or infinity")
    return numbers


def _line(*numbers: float) -> str:
    return " ".join(f"{number:.17g}" for number in numbers)
