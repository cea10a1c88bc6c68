"""The columns or arrays that guide training without being features: weights, groups and times."""

from typing import Any

import numpy as np
import polars as pl

from widemargin.messages import option
from widemargin.recipe import cells, dates
from widemargin.recipe.columns import Column, Kind, describe, read_values
from widemargin.recipe.inputs import as_values, column_names, find_columns
from widemargin.recipe.problem import Problem
from widemargin.recipe.suspects import Suspect, likeliest, may_be_entity, may_be_time


def read_weights(data: Any, sample_weight: Any) -> np.ndarray | None:
    """The weight of each row of `data`, from an array or from the column of that name."""
    if sample_weight is None:
        return None
    series = _cells(data, sample_weight, "sample_weight")
    weights = read_values(Column(series.name, "number", lenient=True), series, None, 1)
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        raise ValueError(
            f"{option('sample_weight')} must be a number from 0 up for each row, but row "
            f"{row + 1} has {series[row]!r}."
        )
    return weights


def read_groups(problem: Problem, groups: Any) -> np.ndarray:
    """The number of each row's group. A row without one is a group of its own."""
    codes = level_codes(_cells(problem.data, groups, "groups"))[problem.positions]
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def read_times(problem: Problem, order: Any) -> np.ndarray:
    """The time of each row, from an array, a column's name, or True for the order of the rows."""
    if order is True:
        return problem.positions.astype(float)
    series = _cells(problem.data, order, "order")
    times = _times(problem, series)[problem.positions]
    if np.isnan(times).any():
        row = problem.positions[np.isnan(times).argmax()]
        raise ValueError(
            f"The folds follow {series.name!r}, but row {row + 1} has no date or number there."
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
        column.parts, column.note = column.parts[1:], "it orders the rows"
    else:
        leave_out(problem, name, "it orders the rows")


def suspects(problem: Problem) -> list[Suspect]:
    """The columns that may be an entity or a time. A declared category or number is neither."""
    found = []
    for column in problem.layout.columns:
        name, kind = column.name, column.kind
        if kind in ("text", "ignore") or (column.lenient and kind != "date"):
            continue
        series = problem.data[name]
        if kind == "date" or series.dtype.is_numeric() or kind == "number":
            times = _times(problem, series)[problem.positions]
            if may_be_time(name, kind, times):
                # A row without a time counts as early, so that it is never scored.
                found.append(Suspect(name, np.nan_to_num(times, nan=np.nanmin(times)), True))
                continue
            if kind == "date" or (np.nan_to_num(times) % 1).any():
                continue
        codes = read_groups(problem, name)
        has_digits = bool(series.cast(pl.String).str.contains(r"\d").all())
        if may_be_entity(name, kind, codes, has_digits=has_digits):
            found.append(Suspect(name, codes, False))
    return likeliest(found)


def level_codes(series: pl.Series) -> np.ndarray:
    """A number for each distinct value, and -1 for a missing one."""
    if not series.dtype.is_numeric():
        tidy = cells.text(series, labels=True)
        series = cells.keys(tidy, match_case=cells.case_matters(tidy))
    return series.rank("dense").cast(pl.Int64).fill_null(-1).to_numpy()


def _times(problem: Problem, series: pl.Series) -> np.ndarray:
    if series.dtype.is_numeric():
        return series.cast(pl.Float64).to_numpy()
    decimal, day_first = problem.layout.decimal, problem.options.day_first
    kind: Kind = "date" if dates.spelled_out(cells.text(series)).any() else "number"
    clock = describe(series, kind, first=False, decimal=decimal, day_first=day_first)
    return read_values(clock, series, decimal, 1)


def _cells(data: Any, guide: Any, parameter: str) -> pl.Series:
    if not isinstance(guide, str):
        return as_values(guide, parameter, data.shape[0])
    return data[find_columns([guide], column_names(data))[0]]


def _column(problem: Problem, name: str) -> Column:
    columns = {column.name: column for column in problem.layout.columns}
    return columns[find_columns([name], list(columns))[0]]
