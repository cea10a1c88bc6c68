"""A `TableTransformer` as an ONNX graph, and generated rows on which to check that graph."""

from __future__ import annotations

import math
import unicodedata
from typing import Any

import numpy as np

from widemargin.arrays import to_dense
from widemargin.io.onnx import words
from widemargin.io.onnx.graph import Graph, Tensor
from widemargin.tables.columns import Column
from widemargin.tables.dates import CYCLE_DAYS, SECONDS_A_DAY
from widemargin.tables.encoding import Encoder
from widemargin.tables.inputs import as_data
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.schema import AnySchema, MatrixSchema, Schema
from widemargin.tables.spectra import MIN_DEVIATION, CurveFilter
from widemargin.tables.terms import SequenceFormat

# The fraction of generated cells that are left empty.
MISSING_FRACTION = 0.05
# Generated numbers lie about this far from their medians, in the units of the scaled features.
SPREAD = 0.5
# Each generated text or sequence is made of at least this many known terms.
MIN_TERMS_PER_TEXT = 12
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}


def transform(schema: AnySchema, encoder: Encoder, graph: Graph) -> Tensor:
    """Add the inputs to the graph, and return the features that are made from them."""
    if isinstance(schema, MatrixSchema):
        X = graph.add_input("X", np.float64, schema.n_columns)
        return _number_features(encoder, _matrix_numbers(schema, X))
    return _table_features(schema, encoder, _needed_columns(schema, encoder), graph)


def _needed_columns(schema: Schema, encoder: Encoder) -> list[Column]:
    """Return the columns that give features. A text whose words did not help gives none."""
    sources = set(encoder.sources(schema))
    return [column for column in schema.columns if column.name in sources]


def _add_column(column: Column, graph: Graph) -> Tensor:
    if column.kind == "category" or column.has_terms:
        return graph.add_input(column.name, str, 1, f"A {column.kind}, or '' if missing.")
    if column.kind == "vector":
        return graph.add_input(
            column.name, np.float64, column.width, "A vector, or NaNs if missing."
        )
    if column.kind == "date":
        meaning = "Days since 1970-01-01 00:00 UTC"
    elif column.unit == "%":
        meaning = "A fraction, with 0.1 for 10%"
    else:
        meaning = f"A number, in {column.unit}" if column.unit else "A number"
    return graph.add_input(column.name, np.float64, 1, f"{meaning}, or NaN if missing.")


def _matrix_numbers(schema: MatrixSchema, X: Tensor) -> Tensor:
    xp = X.graph
    if schema.indices is not None:
        seen = np.isin(np.arange(schema.n_columns) + schema.first_index, schema.indices)
        unseen_length = xp.sqrt((xp.where(seen, 0, X) ** 2).sum(1, keepdims=True))
        X = xp.hstack([X.take(np.flatnonzero(seen)), unseen_length])
    is_left_out = np.isin(np.arange(schema.width), schema.left_out)
    return xp.where(is_left_out, 0, X) if is_left_out.any() else X


def _table_features(schema: Schema, encoder: Encoder, columns: list[Column], xp: Graph) -> Tensor:
    inputs = {column.name: _add_column(column, xp) for column in columns}
    numbers = []
    for column in columns:
        cells = inputs[column.name]
        if column.kind == "number":
            numbers.append(_blanked(cells, schema.missing or []))
        elif column.kind == "date":
            numbers += _date_parts(cells, column.parts)
        elif column.kind == "vector":
            numbers.append(cells)
    blocks = [_number_features(encoder, xp.hstack(numbers))] if numbers else []
    formats: dict[str, Any] = {column.name: column.format for column in columns}
    for vocabulary in (each for each in encoder.vocabularies if each.width):
        cells = inputs[vocabulary.column]
        form = formats[vocabulary.column]
        if isinstance(form, SequenceFormat):
            blocks.append(words.sequence_features(cells, vocabulary, form, schema.missing))
        elif vocabulary.is_text:
            blocks.append(words.word_features(cells, vocabulary, schema.missing))
        else:
            blocks.append(words.level_features(cells, vocabulary, form, schema.missing))
    return xp.hstack(blocks)


def _blanked(cells: Tensor, missing: list[str]) -> Tensor:
    """Turn the numbers that stand for a missing one, such as -999, into NaN."""
    for spelling in missing:
        try:
            cells = cells.graph.where(cells.equals(float(spelling)), math.nan, cells)
        except ValueError:
            continue
    return cells


def _date_parts(days: Tensor, parts: list[Any]) -> list[Tensor]:
    expanded = []
    for part in parts:
        if part == "time":
            expanded.append(days)
        else:
            angle = 2 * math.pi * (days / CYCLE_DAYS[part]).fmod(1)
            expanded += [days.graph.cos(angle), days.graph.sin(angle)]
    return expanded


def _number_features(encoder: Encoder, numbers: Tensor) -> Tensor:
    xp, scaling = numbers.graph, encoder.scaling
    is_missing = ~(abs(numbers) < math.inf)
    numbers = xp.where(is_missing, encoder.fill, numbers)
    if encoder.latest:
        numbers = xp.where(numbers > encoder.ceiling, encoder.ceiling, numbers)
    if scaling.method == "log":
        numbers = xp.asinh(numbers / scaling.knee)
    if scaling.curve:
        numbers = _filtered(numbers, scaling.curve, len(encoder.fill))
    scaled = (numbers - scaling.shift) * scaling.factor
    if scaling.method == "counts":
        scaled = xp.maximum(scaled, 0)
    if not encoder.flagged:
        return scaled
    return xp.hstack([scaled, is_missing.astype(np.float64).take(encoder.flagged)])


def _filtered(numbers: Tensor, form: CurveFilter, width: int) -> Tensor:
    xp, n_points = numbers.graph, form.stop - form.start
    curve = numbers.columns(form.start, form.stop)
    if form.snv:
        curve = curve - curve.sum(1, keepdims=True) / n_points
        curve = curve / (xp.sqrt((curve * curve).sum(1, keepdims=True) / n_points) + MIN_DEVIATION)
    n_windows = n_points - len(form.weights) + 1
    terms = [curve.columns(at, at + n_windows) * weight for at, weight in enumerate(form.weights)]
    curve = sum(terms[1:], terms[0]).take(form.windows)
    return xp.hstack([numbers.columns(0, form.start), curve, numbers.columns(form.stop, width)])


def generate_rows(schema: AnySchema, encoder: Encoder, n_rows: int) -> Any:
    """Return at least `n_rows` rows like those of training, but with gaps and new levels.

    Every level and every term occurs in them, in several spellings.
    """
    random = np.random.default_rng(0)
    if isinstance(schema, MatrixSchema):
        numbers = _generate_numbers(encoder, n_rows, random)
        # A sparse model's rows are far from any row that has every feature.
        numbers *= schema.dense or random.random(numbers.shape) < 20 / schema.width
        if schema.indices is None:
            return numbers
        matrix = np.zeros((n_rows, schema.n_columns))
        matrix[:, schema.indices - schema.first_index] = numbers[:, :-1]
        return matrix

    spellings = {one.column: _respell(one.terms) for one in encoder.vocabularies}
    categories = [one.column for one in encoder.vocabularies if not one.is_text]
    n_rows = max([n_rows, *(len(spellings[name]) for name in categories)])
    numbers = _generate_numbers(encoder, n_rows, random)
    numbers[random.random(numbers.shape) < MISSING_FRACTION] = np.nan
    table, position = {}, 0
    for column in schema.columns:
        if column.kind == "number":
            table[column.name] = numbers[:, position]
        elif column.kind == "vector":
            table[column.name] = numbers[:, position : position + column.width]
        elif column.kind == "date":
            has_time = column.parts[:1] == ["time"]
            days = numbers[:, position] if has_time else random.uniform(0, 20_000, n_rows)
            table[column.name] = (days * SECONDS_A_DAY).round().astype("datetime64[s]")
        elif column.is_used:
            table[column.name] = _generate_strings(
                spellings.get(column.name, [""]), column.kind, n_rows, random
            )
        position += column.width
    return table


def as_feeds(schema: AnySchema, X: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Convert the user's rows to the graph's inputs, which have these names."""
    if isinstance(schema, MatrixSchema):
        data: Any = as_data(X)
        if isinstance(data, IndexedRows):
            data = data.to_matrix(n_features=schema.n_columns, zero_based=not schema.first_index)
        return {"X": np.asarray(to_dense(data), np.float64)}
    found = schema.find(X)
    columns: dict[str, Any] = {column.name: column for column in schema.columns}
    feeds = {}
    for name in names:
        if columns[name].kind in ("number", "date", "vector"):
            values = columns[name].format.read(found[name]).astype(np.float64)
        else:
            values = np.array(["" if cell is None else str(cell) for cell in found[name]], object)
        feeds[name] = values.reshape(len(values), -1)
    return feeds


def _generate_numbers(encoder: Encoder, n_rows: int, random: np.random.Generator) -> np.ndarray:
    scaling = encoder.scaling
    steps = random.normal(0, SPREAD, (n_rows, len(encoder.fill))) / scaling.factor
    if scaling.method == "log":
        return scaling.knee * np.sinh(np.arcsinh(encoder.fill / scaling.knee) + steps)
    return encoder.fill + steps


def _respell(terms: list[str]) -> list[str]:
    """Return the terms, also in capitals, decomposed and at full width, and some unknown cells."""
    respelled = [unicodedata.normalize("NFD", f" {term.title()}") for term in terms]
    capitals = [unicodedata.normalize("NFC", term.upper()) for term in terms]
    wide = [term.translate(_TO_FULL_WIDTH) for term in terms if term[:1].isalnum()]
    return [*terms, *respelled, *capitals, *wide, "", "N/A", "not seen before"]


def _generate_strings(
    spellings: list[str], kind: str, n_rows: int, random: np.random.Generator
) -> np.ndarray:
    """Spread all the spellings over the rows: one each for a category, and several for a text."""
    if kind == "sequence":  # Its terms such as "30:G" are positions, which any sequence has.
        spellings = [piece.strip() for piece in spellings if ":" not in piece] or [""]
    per_row = 1 if kind == "category" else max(MIN_TERMS_PER_TEXT, len(spellings) // n_rows + 1)
    parts = np.resize(random.permutation(np.array(spellings, object)), (n_rows, per_row))
    separator = ", " if kind == "text" else ""
    return np.array([separator.join(row) for row in parts], object)
