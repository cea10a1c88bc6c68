"""A whole table model in a graph, from the columns as a user has them to the answer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widemargin.io.onnx import machines, words
from widemargin.io.onnx.export import Export, Output
from widemargin.io.onnx.graph import Graph, Tensor, declare
from widemargin.io.onnx.trial_rows import table_feeds, trial_data
from widemargin.recipe.parts import Parts
from widemargin.tables.columns import Column
from widemargin.tables.dates import CYCLE_DAYS
from widemargin.tables.encoding import Encoder
from widemargin.tables.matrices import MatrixSchema
from widemargin.tables.schema import Schema
from widemargin.tables.terms import SequenceFormat


def export_table_model(model: Any, X: Any = None) -> Export:
    """Return the graph of a model from `widemargin.train`, and the rows `X` to try it on."""
    parts: Parts = model.parts_
    schema, encoder, graph = parts.schema, parts.encoder, Graph()
    if isinstance(schema, MatrixSchema):
        inputs = [declare("X", np.float64, ["rows", schema.n_columns])]
        features = _number_features(encoder, _matrix_numbers(schema, Tensor(graph, "X")))
    else:
        columns = _needed_columns(schema, encoder)
        inputs = [_declare_column(column) for column in columns]
        features = _table_features(schema, encoder, columns, graph)
    outputs = _answers(parts, features, model.has_probabilities)

    data = trial_data(schema, encoder) if X is None else X
    own = parts.assess(encoder.apply(schema.read(data)), probabilities=model.has_probabilities)
    expected = {
        "prediction": model.spell(own.values),
        "probabilities": own.probabilities,
        "score": own.scores,
    }
    feeds = table_feeds(schema, data, [value.name for value in inputs])
    return Export(graph, inputs, outputs, feeds, expected)


def _needed_columns(schema: Schema, encoder: Encoder) -> list[Column]:
    """Return the columns that give features. A text whose words did not help gives none."""
    sources = set(encoder.sources(schema))
    return [column for column in schema.columns if column.name in sources]


def _declare_column(column: Column) -> Any:
    if column.kind == "category" or column.has_terms:
        return declare(column.name, object, ["rows", 1], f"A {column.kind}, or '' if missing.")
    if column.kind == "date":
        meaning = "Days since 1970-01-01 00:00 UTC"
    elif column.unit == "%":
        meaning = "A fraction, with 0.1 for 10%"
    else:
        meaning = f"A number, in {column.unit}" if column.unit else "A number"
    return declare(column.name, np.float64, ["rows", 1], f"{meaning}, or NaN if missing.")


def _matrix_numbers(schema: MatrixSchema, X: Tensor) -> Tensor:
    xp = X.graph
    if schema.indices is not None:
        seen = np.isin(np.arange(schema.n_columns) + schema.first_index, schema.indices)
        unseen_length = xp.sqrt((xp.where(seen, 0, X) ** 2).sum(1, keepdims=True))
        X = xp.hstack([X.take(np.flatnonzero(seen)), unseen_length])
    is_left_out = np.isin(np.arange(schema.width), schema.left_out)
    return xp.where(is_left_out, 0, X) if is_left_out.any() else X


def _table_features(schema: Schema, encoder: Encoder, columns: list[Column], xp: Graph) -> Tensor:
    numbers = []
    for column in columns:
        cells = Tensor(xp, column.name)
        if column.kind == "number":
            numbers.append(_blanked(cells, schema.missing or []))
        elif column.kind == "date":
            numbers += _date_parts(cells, column.parts)
    blocks = [_number_features(encoder, xp.hstack(numbers))] if numbers else []
    formats: dict[str, Any] = {column.name: column.format for column in columns}
    for vocabulary in (each for each in encoder.vocabularies if each.width):
        cells = Tensor(xp, vocabulary.column)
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
    scaled = (numbers - scaling.shift) * scaling.factor
    if not encoder.flagged:
        return scaled
    return xp.hstack([scaled, is_missing.astype(np.float64).take(encoder.flagged)])


def _answers(parts: Parts, features: Tensor, with_probabilities: bool) -> dict[str, Output]:
    """Return the outputs, by the steps of `Parts.assess`."""
    machine, target, rule = parts.estimator, parts.target, parts.rule
    if target.task == "anomaly":
        score = machines.log_sums(machine, features) - np.log(machine.offset_)
        is_normal = (score >= 0).astype(np.int64)
        return {"prediction": Output.labels([-1, 1], is_normal), "score": Output(score)}
    values = machines.decisions(machine, features)
    if rule is None:
        return {"prediction": Output(target.mean + target.scale * values.take(0))}

    xp, known = values.graph, machine.classes_
    winners = machines.winners(machine, values)
    outputs = {}
    if with_probabilities or rule.most_probable:
        chances = machines.probabilities(machine, values)
        if rule.most_probable:
            winners = chances.argmax()
        elif len(known) > 2:
            chances = _agreeing(chances, winners, rule.stakes[known])
        outputs["probabilities"] = Output(chances @ np.eye(len(target.classes))[known])
    if rule.positive is not None:
        score = values.take(0) if rule.positive == 1 else -values.take(0)
    else:
        score = machines.closest_margins(values, winners, len(known))
    label = Output.labels(target.classes, xp.look_up(known.astype(np.int64), winners))
    return {"prediction": label, **outputs, "score": Output(score)}


def _agreeing(chances: Tensor, winners: Tensor, stakes: np.ndarray) -> Tensor:
    """Exchange each row's leader with its winner, as `DecisionRule.agreeing` does."""
    xp, units = chances.graph, np.eye(len(stakes))
    weighted = chances * stakes
    exchange = xp.look_up(units, winners) - xp.look_up(units, weighted.argmax())
    weighted = weighted - exchange * (weighted * exchange).sum(1, keepdims=True)
    adjusted = weighted / stakes
    return adjusted / adjusted.sum(1, keepdims=True)
