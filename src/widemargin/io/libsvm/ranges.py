"""The input of a LIBSVM model: the range files of ``svm-scale``, and a transformer of data files.

A value v of a feature that ranges from `lowest` to `highest` becomes

    lower + (upper − lower) (v − lowest) / (highest − lowest).

A feature that a row lacks is a zero, and is scaled as one. A feature without a range is dropped.
"""

from __future__ import annotations

import os
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from widemargin.arrays import pad_columns, take_columns
from widemargin.io.consistency import require
from widemargin.tables import Matrix, MatrixSchema
from widemargin.tables.libsvm import IndexedRows
from widemargin.unwrap import Unwrapped, unwrap


@dataclass(frozen=True)
class RangeMap:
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
    """The contents of a range file.

    Attributes
    ----------
    indices : ndarray of shape (n_features,)
        The features that are kept, in increasing order.
    features : RangeMap
        Their scaling.
    target : RangeMap or None
        The scaling of the labels, if they are scaled.
    """

    indices: np.ndarray
    features: RangeMap
    target: RangeMap | None = None

    @classmethod
    def fit(cls, rows: IndexedRows, lower: float, upper: float) -> Self:
        """Find the range of each feature that is not constant."""
        present = np.unique(rows.by_index.indices)
        columns = take_columns(rows.by_index, present)
        lowest = columns.min(axis=0).toarray().ravel()
        highest = columns.max(axis=0).toarray().ravel()
        varies = lowest < highest
        return cls(present[varies], RangeMap(lower, upper, lowest[varies], highest[varies]))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that ``svm-scale -s`` wrote."""
        words = Path(path).read_text(encoding="utf-8-sig", errors="replace").split()
        try:
            target = None
            if words[:1] == ["y"]:
                target = RangeMap(*_numbers(words[1:5], 4)[0])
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
        features = RangeMap(lower, upper, lowest[varies], highest[varies])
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
        if not len(self.indices):
            return IndexedRows(sp.csr_array((len(rows), 1)))
        columns = take_columns(rows.by_index, self.indices)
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


@dataclass(frozen=True)
class LibsvmTransformer:
    """Turns the rows of a data file, a matrix or a table into the features of a LIBSVM model.

    There is a column for each index that the model or its ranges use, and a last one for the length
    of a row's other features, which count in distances as they do in LIBSVM.

    Attributes
    ----------
    schema : MatrixSchema
        It aligns the rows with those columns, and names them.
    ranges : Ranges or None
        Their scaling, with the positions of the columns in place of the file's indices.
    precomputed : bool
        Whether the rows are a precomputed kernel, whose other columns do not count.
    """

    schema: MatrixSchema
    ranges: Ranges | None = None
    precomputed: bool = False

    def transform(self, X: Any) -> Matrix:
        """Return the aligned and scaled features, of shape (n_rows, n_features_out)."""
        return self.scale(self.schema.read(X).numbers)

    def scale(self, features: Matrix) -> Matrix:
        """Return the features of rows that `schema` has aligned."""
        if self.ranges is not None:
            scaled = self.ranges.scale(IndexedRows(sp.csr_array(features))).by_index
            features = self._stored(scaled)
        return features[:, :-1] if self.precomputed else features

    def get_feature_names_out(self, input_features: Any = None) -> list[str]:
        """Return a name for each feature, such as "feature 7"."""
        return self.schema.number_names[: -1 if self.precomputed else None]

    def _stored(self, rows: sp.csr_array) -> Matrix:
        rows = pad_columns(rows, self.schema.width)
        return rows.toarray() if self.schema.dense else rows


def unwrap_libsvm_model(model: Any, range_path: str | os.PathLike[str] | None = None) -> Unwrapped:
    """Return a model from `read_libsvm_model` behind a `LibsvmTransformer`.

    With a range file, it scales the rows as ``svm-scale -r`` does and undoes any scaling of the
    labels. Its features have a fixed width, whatever indices the rows have.
    """
    expansion, svm = model.expansion_, copy(model)
    ranges = None if range_path is None else Ranges.read(range_path)
    if expansion.centres.ndim == 1:
        if ranges is not None:
            raise ValueError("A precomputed kernel has no features to scale.")
        width = model.n_features_in_
        schema = MatrixSchema(width, True, 1 + np.arange(width))
        transformer = LibsvmTransformer(schema, precomputed=True)
    else:
        base = 0 if expansion.zero_based else 1
        centres = sp.csr_array(expansion.centres)
        used = [centres.indices + base, [1], [] if ranges is None else ranges.indices]
        indices = np.unique(np.concatenate(used)).astype(np.int64)
        first, is_dense = min(base, int(indices[0])), not sp.issparse(expansion.centres)
        schema = MatrixSchema(int(indices[-1]) + 1 - first, is_dense, indices, first)
        by_column = ranges and replace(ranges, indices=np.searchsorted(indices, ranges.indices))
        transformer = LibsvmTransformer(schema, by_column)
        centres = transformer._stored(take_columns(centres, indices - base))
        expansion, svm.n_features_in_ = replace(expansion, centres=centres), schema.width
    svm.expansion_ = replace(expansion, any_width=False, zero_based=False)
    sources = transformer.get_feature_names_out()
    found = replace(unwrap(svm), transformers=(transformer,), feature_sources=sources)
    if ranges is None or (target := ranges.target) is None:
        return found
    scale = (target.highest - target.lowest) / (target.upper - target.lower)
    offset = target.lowest - target.lower * scale
    if found.classes is not None:
        return replace(found, classes=np.rint(offset + scale * found.classes).astype(int))
    return found.with_target_scaling(offset, scale) if found.is_regression else found


def _numbers(words: list[str], per_line: int, at_least: int = 1) -> np.ndarray:
    complete = len(words) % per_line == 0 and len(words) >= at_least * per_line
    require(complete, "a line is cut short")
    numbers = np.array(words, float).reshape(-1, per_line)
    require(np.isfinite(numbers).all(), "it holds NaN or infinity")
    return numbers


def _line(*numbers: float) -> str:
    return " ".join(f"{number:.17g}" for number in numbers)
