"""The columns or arrays that guide training without being features: weights, groups and times."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin import tables
from widemargin.messages import option
from widemargin.recipe.problem import Problem
from widemargin.recipe.suspects import (
    Suspect,
    is_label_like,
    likeliest,
    looks_like_time,
    may_be_entity,
    may_be_time,
)
from widemargin.tables import Cells, Column, as_table, as_values, find_columns, level_codes


def read_weights(data: Any, sample_weight: Any) -> np.ndarray | None:
    """The weight of each row of `data`, from an array or from the column of that name."""
    if sample_weight is None:
        return None
    series = _cells(data, sample_weight, "sample_weight")
    weights = tables.read_numbers(series)
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        raise ValueError(
            f"{option('sample_weight')} must be a number from 0 up for each row, but "
            f"{series.place(row)} has {series.text(row)!r}."
        )
    return weights


def read_groups(problem: Problem, groups: Any) -> np.ndarray:
    """The number of each row's group. A row without one is a group of its own."""
    return _as_groups(level_codes(_cells(problem.data, groups, "groups"))[problem.positions])


def read_times(problem: Problem, order: Any) -> np.ndarray:
    """The time of each row, from an array, a column's name, or True for the order of the rows."""
    if order is True:
        return problem.positions.astype(float)
    series = _cells(problem.data, order, "order")
    times = _times(problem, series)[problem.positions]
    if np.isnan(times).any():
        row = problem.positions[np.isnan(times).argmax()]
        raise ValueError(
            f"The folds follow {series.name!r}, but {series.place(row)} has no date or number."
        )
    return times


def leave_out(problem: Problem, name: str, note: str) -> None:
    """Make no feature of a column, though predictions still carry it."""
    column = _column(problem, name)
    column.kind, column.note = "id", note


def leave_out_trend(problem: Problem, name: str) -> None:
    """Keep only the cycles of a time: the future lies where a kernel knows nothing."""
    column = _column(problem, name)
    if column.kind == "date":
        column.parts = [part for part in column.parts if part != "time"]
        column.note = "it orders the rows"
    else:
        leave_out(problem, name, "it orders the rows")


def suspects(problem: Problem, index: Any = None) -> list[Suspect]:
    """What may be an entity or a time, among the columns and the levels of a pandas `index`.

    A declared category or number is neither.
    """
    if not problem.schema.columns:
        return []
    numbers = dict(zip(problem.schema.number_names, problem.rows.numbers.T, strict=True))
    found = list(_index_suspects(problem, index)) if hasattr(index, "nlevels") else []
    for column in problem.schema.columns:
        name, kind = column.name, column.kind
        if kind in ("text", "sequence", "ignore") or (column.declared and kind != "date"):
            continue
        series = problem.data[name]
        is_numeric = kind == "number" or series.floats is not None
        if kind == "date" or (is_numeric and looks_like_time(name, series.floats)):
            times = _times(problem, series)[problem.positions]
            if may_be_time(name, kind, times):
                found.append(_time_suspect(name, times))
                continue
        if kind == "date" or (kind == "number" and (numbers[name] % 1 > 0).any()):
            continue
        codes = level_codes(series)[problem.positions]
        has_digits = tables.all_have_digits(series)
        acts_as_label = kind == "number" and is_label_like(numbers[name], problem.y)
        if may_be_entity(name, kind, codes, has_digits=has_digits, acts_as_label=acts_as_label):
            found.append(Suspect(name, _as_groups(codes), False))
    return likeliest(found)


def _index_suspects(problem: Problem, index: Any) -> Iterator[Suspect]:
    for level in map(index.get_level_values, range(index.nlevels)):
        name = "index" if level.name is None else str(level.name)
        if name in problem.data.columns:
            continue
        cells = tables.as_cells(level.to_series(), name)
        if cells.times is not None:
            times = _times(problem, cells)[problem.positions]
            if may_be_time(name, "date", times):
                yield _time_suspect(name, times)
        elif level.name is not None:  # Unnamed numbers repeat merely because frames were joined.
            codes = level_codes(cells)[problem.positions]
            if may_be_entity(name, "id", codes, has_digits=True, acts_as_label=False):
                yield Suspect(name, _as_groups(codes), False)


def _time_suspect(name: str, times: np.ndarray) -> Suspect:
    """A row without a time counts as early, so that it is never scored."""
    return Suspect(name, np.nan_to_num(times, nan=np.nanmin(times)), True)


def _as_groups(codes: np.ndarray) -> np.ndarray:
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _times(problem: Problem, series: Cells) -> np.ndarray:
    notation = problem.options.notation.over(series.notation)
    return tables.read_times(replace(series, notation=notation), problem.schema.decimal)


def _cells(data: Any, guide: Any, parameter: str) -> Cells:
    if not isinstance(guide, str):
        return as_values(guide, parameter, data.shape[0])
    return data[find_columns([guide], as_table(data).columns)[0]]


def _column(problem: Problem, name: str) -> Column:
    columns = {column.name: column for column in problem.schema.columns}
    return columns[find_columns([name], list(columns))[0]]
