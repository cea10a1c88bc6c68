"""How a file's rows reach an estimator that `widemargin.train` did not make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from msgspec import field, structs

from widemargin.arrays import pad_columns, take_columns
from widemargin.estimators.libsvm_expansion import LibsvmExpansion
from widemargin.features.base import FeatureMap
from widemargin.io.libsvm.ranges import Ranges
from widemargin.messages import warn
from widemargin.tables import (
    AnySchema,
    Column,
    Encoder,
    Matrix,
    MatrixSchema,
    Rows,
    Schema,
    TableTransformer,
)
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.scaling import Scaling
from widemargin.unwrap import Unwrapped

Step = Callable[[Matrix], Matrix]


class ByPosition(MatrixSchema):
    """The columns of an estimator's matrix, the first of which is index 1 of a LIBSVM file.

    Attributes
    ----------
    is_first_idle : bool
        Whether the first column never varied, so that a file that counts from 0 may not show it.
    """

    is_first_idle: bool = False

    def read(self, X: Any, strict: bool = False) -> Rows:
        if isinstance(X, IndexedRows):
            indices = X.by_index.indices
            if not ((indices >= 1) & (indices <= self.n_columns)).all():
                raise ValueError(
                    f"The model takes the indices from 1 to {self.n_columns:,}, and the file has "
                    f"those from {indices.min()} to {indices.max():,}."
                )
            if self.is_first_idle and self.n_columns not in indices:
                warn(
                    "The model's first column is taken to be index 1. These rows would look the "
                    "same if they counted from 0, and the predictions would then be wrong."
                )
            X = X.to_matrix(n_features=self.n_columns)
        return super().read(X, strict)


class AdoptedEncoder(Encoder):
    """An encoder that goes on through the model's own transformers.

    Attributes
    ----------
    steps : list of callable
    fills_gaps : bool
        Whether the model learned what to put in place of a missing number.
    feature_sources : list of str
        The input column behind each feature, or the feature's own name if it mixes columns.
    """

    steps: list[Step] = field(default_factory=list)
    fills_gaps: bool = False
    feature_sources: list[str] = field(default_factory=list)

    def apply(self, rows: Rows) -> Matrix:
        if not (self.fills_gaps or sp.issparse(rows.numbers)) and np.isnan(rows.numbers).any():
            row, column = np.argwhere(np.isnan(rows.numbers))[0]
            cells = [*rows.source.values()][column : column + 1]
            place = f"{cells[0].name!r} in {cells[0].place(row)}" if cells else "a column"
            raise ValueError(f"This model needs a number in every cell, and {place} has none.")
        features = super().apply(rows)
        for step in self.steps:
            features = step(features)
        return features

    def sources(self, schema: AnySchema) -> list[str]:
        return list(self.feature_sources)


def adopt_inputs(model: Unwrapped, ranges: Ranges | None) -> tuple[AnySchema, AdoptedEncoder, Any]:
    """Return how a file's rows become features, and a machine that takes those as an array."""
    first, plain = model.first, model.for_arrays()
    machine, later_steps = plain.svm, plain.transformers
    steps: list[Step] = []
    schema: AnySchema
    if reads_tables := isinstance(first, TableTransformer):
        schema, later_steps = first.schema_, plain.transformers[1:]
    elif hasattr(first, "feature_names_in_"):
        names = first.feature_names_in_
        schema = Schema([Column(name, "number", format=NumberFormat()) for name in names])
    elif isinstance(machine.expansion_, LibsvmExpansion) and not model.transformers:
        schema, steps = _align_by_index(machine, ranges)
    else:
        centres = machine.expansion_.centres
        first_column = sp.csr_array(centres)[:, [0]].toarray() if centres.ndim == 2 else [0, 1]
        is_first_idle = len(np.unique(first_column)) == 1
        schema = ByPosition(
            first.n_features_in_, not sp.issparse(centres), is_first_idle=is_first_idle
        )

    encoder = first.encoder_ if reads_tables else _identity(schema.width)
    sources = encoder.sources(schema)[: machine.n_features_in_]
    if any(isinstance(step, FeatureMap) for step in later_steps):
        sources = [f"mapped feature {number + 1}" for number in range(machine.n_features_in_)]
    steps += [step.transform for step in later_steps]
    own: dict[str, Any] = {"steps": steps, "fills_gaps": reads_tables, "feature_sources": sources}
    return schema, AdoptedEncoder(**structs.asdict(encoder), **own), machine


def _align_by_index(machine: Any, ranges: Ranges | None) -> tuple[MatrixSchema, list[Step]]:
    """Give a LIBSVM model a column for each index that matters, and one for all the others."""
    function = machine.expansion_
    if function.centres.ndim == 1:  # Of a precomputed kernel, only the known columns count.
        width = machine.n_features_in_
        return MatrixSchema(width, True, 1 + np.arange(width)), [lambda rows: rows[:, :-1]]
    first_index = 0 if function.zero_based else 1
    centres = sp.csr_array(function.centres)
    known = [centres.indices + first_index, [1], [] if ranges is None else ranges.indices]
    indices = np.unique(np.concatenate(known)).astype(np.int64)
    first_index = min(first_index, int(indices[0]))
    is_dense = not sp.issparse(function.centres)
    schema = MatrixSchema(int(indices[-1]) + 1 - first_index, is_dense, indices, first_index)

    def in_schema(rows: sp.csr_array) -> Matrix:
        rows = pad_columns(rows, schema.width)
        return rows.toarray() if is_dense else rows

    positions = indices - (0 if function.zero_based else 1)
    centres = in_schema(take_columns(centres, positions))
    machine.expansion_ = replace(function, centres=centres, any_width=False, zero_based=False)
    machine.n_features_in_ = schema.width
    if ranges is None:
        return schema, []
    by_column = replace(ranges, indices=np.searchsorted(indices, ranges.indices))
    return schema, [
        lambda rows: in_schema(by_column.scale(IndexedRows(sp.csr_array(rows))).by_index)
    ]


def _identity(width: int) -> Encoder:
    return Encoder(
        np.zeros(width), [], Scaling("none", np.ones(width), np.zeros(width), np.ones(width)), []
    )
