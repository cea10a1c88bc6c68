"""Made-up rows on which the export of a table model is tried.

They lie where the training rows did, and have missing values, new levels and other spellings too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.io.onnx.export import N_TRIAL_ROWS, count_trial_rows
from widemargin.tables.dates import SECONDS_A_DAY
from widemargin.tables.encoding import Encoder, Vocabulary
from widemargin.tables.inputs import as_data
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.matrices import AnySchema, MatrixSchema

# The share of cells that are left empty.
MISSING_SHARE = 0.05
# Numbers lie about this far from their medians, in the units of the scaled features.
SPREAD = 0.5
# Each text or sequence is made of a dozen known terms.
TEXTS_SHAPE = N_TRIAL_ROWS, 12


def trial_data(schema: AnySchema, encoder: Encoder) -> Any:
    """Return a table or a matrix that the model takes."""
    random = np.random.default_rng(0)
    if isinstance(schema, MatrixSchema):
        n_rows = count_trial_rows(schema.n_columns)
        numbers = _numbers(encoder, n_rows, random)
        # A sparse model's rows are far from any row that has every feature.
        numbers *= schema.dense or random.random(numbers.shape) < 20 / schema.width
        if schema.indices is None:
            return numbers
        matrix = np.zeros((n_rows, schema.n_columns))
        matrix[:, schema.indices - schema.first_index] = numbers[:, :-1]
        return matrix

    numbers = _numbers(encoder, N_TRIAL_ROWS, random)
    numbers[random.random(numbers.shape) < MISSING_SHARE] = np.nan
    vocabularies = {vocabulary.column: vocabulary for vocabulary in encoder.vocabularies}
    table, position = {}, 0
    for column in schema.columns:
        if column.kind == "number":
            table[column.name] = numbers[:, position]
        elif column.kind == "date":
            has_time = column.parts[:1] == ["time"]
            days = numbers[:, position] if has_time else random.uniform(0, 20_000, N_TRIAL_ROWS)
            table[column.name] = (days * SECONDS_A_DAY).round().astype("datetime64[s]")
        elif column.is_used:
            table[column.name] = _strings(vocabularies.get(column.name), column.kind, random)
        position += column.width
    return table


def table_feeds(schema: AnySchema, X: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Return rows that a model takes as the inputs of these names that its graph takes."""
    if isinstance(schema, MatrixSchema):
        data: Any = as_data(X)
        if isinstance(data, IndexedRows):
            data = data.to_matrix(n_features=schema.n_columns, zero_based=not schema.first_index)
        return {"X": data.toarray() if sp.issparse(data) else np.asarray(data, np.float64)}
    found = schema.find(X)
    columns: dict[str, Any] = {column.name: column for column in schema.columns}
    feeds = {}
    for name in names:
        if columns[name].kind in ("number", "date"):
            values = columns[name].format.read(found[name]).astype(np.float64)
        else:
            values = np.array(["" if cell is None else str(cell) for cell in found[name]], object)
        feeds[name] = values[:, None]
    return feeds


def _numbers(encoder: Encoder, n_rows: int, random: np.random.Generator) -> np.ndarray:
    scaling = encoder.scaling
    steps = random.normal(0, SPREAD, (n_rows, len(encoder.fill))) / scaling.factor
    if scaling.method == "log":
        return scaling.knee * np.sinh(np.arcsinh(encoder.fill / scaling.knee) + steps)
    return encoder.fill + steps


def _strings(vocabulary: Vocabulary | None, kind: str, random: np.random.Generator) -> np.ndarray:
    terms = vocabulary.terms if vocabulary else []
    if kind == "sequence":
        pieces = [term for term in terms if ":" not in term] or [""]
        return np.array(["".join(row) for row in random.choice(pieces, TEXTS_SHAPE)], object)
    other_spellings = [f" {term.title()}" for term in terms if term.isascii()]
    choices = np.array([*terms, *other_spellings, "", "N/A", "not seen before"], object)
    if kind == "text":
        return np.array([", ".join(row) for row in random.choice(choices, TEXTS_SHAPE)], object)
    return random.choice(choices, N_TRIAL_ROWS)
