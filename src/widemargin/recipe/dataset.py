"""The training data: typed rows that are not yet encoded, their target, and how they are split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs
from scipy import sparse

from widemargin.messages import option
from widemargin.model_selection.splitters import Splitter, duplicate_groups, join_groups
from widemargin.recipe.options import Options
from widemargin.tables import (
    AnySchema,
    Cells,
    Column,
    Matrix,
    MatrixSchema,
    Rows,
    TableTransformer,
    Target,
    as_cells,
    as_labelled,
    as_table,
    as_values,
    find_columns,
    infer_schema,
    listed,
)
from widemargin.tables.columns import holds_dates
from widemargin.tables.dates import DateFormat
from widemargin.tables.inputs import from_matrix
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.scaling import Method, find_outliers
from widemargin.tables.spectra import find_curve
from widemargin.tables.spelling import Spelling, is_vague

# A quantity with this correlation to a time has a trend, which the model is left to extrapolate.
TREND = 0.5
# A scaled number of this size is beyond any kernel's reach. A larger one only costs precision.
FAR = 1e4
# Rows that differ only in their text are duplicates if this fraction have the same target too.
DUPLICATES_AGREE = 0.95


@dataclass(frozen=True)
class Dataset:
    """The rows that have a target and a positive weight. ``dataset[rows]`` is a subset of them.

    Attributes
    ----------
    data : table or matrix
        The caller's, with all of its rows.
    index : list of Cells
        The levels of the index of a pandas frame, which may hold the time or the groups.
    schema : Schema or MatrixSchema
    target : Target
    options : Options
    rows : Rows
    y : ndarray of shape (n_rows,)
        Each row's quantity, or the position of its class. For anomalies, 1.
    weights : ndarray of shape (n_rows,) or None
    positions : ndarray of shape (n_rows,)
        Where each row stands in `data`.
    is_outlier : ndarray of shape (n_rows,)
        These rows are fitted, but set neither the scale of a feature nor the parameters.
    splitter : Splitter
        It keeps duplicates together, and follows any groups or times.
    arguments : dict
        Those of `sample_weight`, `groups` and `order` that were given, each with its name.
    curve : range or None
        The columns of `rows.numbers` that form a spectrum.
    """

    data: Any
    index: list[Cells]
    schema: AnySchema
    target: Target
    options: Options
    rows: Rows
    y: np.ndarray
    weights: np.ndarray | None
    positions: np.ndarray
    is_outlier: np.ndarray
    splitter: Splitter
    arguments: dict[str, str]
    curve: range | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> "Dataset":
        by_row = ("rows", "y", "weights", "positions", "is_outlier", "splitter")
        present = (name for name in by_row if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name)[rows] for name in present})

    def sample(self, size: int) -> "Dataset":
        """Return about `size` random rows, with some of each class and without the outliers."""
        usual = self[np.flatnonzero(~self.is_outlier)] if self.is_outlier.any() else self
        return usual if len(usual) <= size else usual[usual.splitter.sample(size)]

    @property
    def used_columns(self) -> list[Column]:
        """The columns of a table that give features."""
        columns = self.schema.columns
        return [each for each in columns if each.width or each.has_terms or each.kind == "category"]

    @property
    def text_is_optional(self) -> bool:
        """Whether there is free text, and something else to learn from too."""
        return len({column.has_terms for column in self.used_columns}) == 2

    @property
    def sample_weight(self) -> np.ndarray:
        """The weights, which are 1 unless the caller gave any."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def class_totals(self) -> np.ndarray:
        """The total weight of each class."""
        return np.bincount(self.y, self.weights, len(self.target.classes))

    def with_columns(self, columns: Mapping[str, Column]) -> "Dataset":
        """Return the data with other descriptions of some columns, such as ids for features."""
        if not columns:
            return self
        schema = self.schema
        if isinstance(schema, MatrixSchema):
            schema = structs.replace(schema, left_out=[*map(schema.number_names.index, columns)])
        else:
            replaced = [columns.get(column.name, column) for column in schema.columns]
            schema = structs.replace(schema, columns=replaced)
        rows = schema.read(self.data)[self.positions]
        return replace(self, schema=schema, rows=rows)._with_duplicates_and_outliers()

    def fit_transformer(self, method: Method, use_text: bool) -> TableTransformer:
        """Return the preparation that these rows give."""
        options = self.options
        transformer = TableTransformer(scale=method, check_input=False)
        transformer.fit_encoder(
            self.schema,
            self.rows,
            use_text=use_text,
            shift_matters=options.shift_matters,
            mark_new=self.target.task == "anomaly",
            capped=self._times_without_trend(),
            is_outlier=self.is_outlier,
            curve=self.curve,
        )
        encoder = transformer.encoder_
        if not (len(encoder.fill) or any(words.terms for words in encoder.vocabularies)):
            raise ValueError("There is nothing to learn from: no two rows share a word or a level.")
        return transformer

    def features(self, transformer: TableTransformer) -> Matrix:
        """Return the features to fit to, in which outliers are no further out than they need be."""
        features = transformer.encode(self.rows)
        if self.is_outlier.any() and transformer.scale != "none":
            values = features.data if sparse.issparse(features) else features
            values.clip(-FAR, FAR, out=values)
        return features

    def numbers_of(self, name: str) -> np.ndarray:
        """Return a column of numbers, or the days of a column of dates."""
        return self.rows.numbers[:, self._number_positions[name]]

    @cached_property
    def _number_positions(self) -> dict[str, int]:
        """The first position of each name in `Rows.numbers`, found once for a wide table."""
        return {name: at for at, name in reversed(list(enumerate(self.schema.number_names)))}

    def _times_without_trend(self) -> list[str]:
        """Return the names of the times along which the model has nothing to extrapolate."""
        if self.options.kernel == "linear":
            return []
        times = [column.name for column in self.used_columns if column.has_trend]
        if self.target.task != "regression":
            return times
        return [name for name in times if abs(correlation(self.numbers_of(name), self.y)) < TREND]

    def _with_duplicates_and_outliers(self) -> "Dataset":
        if self.schema.columns and not self.used_columns:
            reasons = [f"{column.name}: {column.note}" for column in self.schema.columns]
            raise ValueError(
                f"No column can be learned from ({listed(reasons)}). "
                f"{option('columns', {'NAME': 'KIND'})} overrides this."
            )
        splitter = self.splitter
        if (duplicates := self._duplicates()) is not None:
            splitter = replace(splitter, groups=join_groups(splitter.groups, duplicates))
        is_outlier = find_outliers(self.rows.numbers)
        usual = self.rows.numbers[~is_outlier] if is_outlier.any() else self.rows.numbers
        return replace(self, splitter=splitter, is_outlier=is_outlier, curve=find_curve(usual))

    def _duplicates(self) -> np.ndarray | None:
        """Return each row's first duplicate. Copies may differ in their free text."""
        if self.text_is_optional:
            first = duplicate_groups(self._cells(with_text=False))
            if first is not None:
                repeats = first != np.arange(len(first))
                if np.mean(self.y[repeats] == self.y[first[repeats]]) >= DUPLICATES_AGREE:
                    return first
        return duplicate_groups(self._cells(with_text=True))

    def _cells(self, *, with_text: bool) -> Any:
        """Return a matrix whose rows are equal where the rows of the table are."""
        if sparse.issparse(self.rows.numbers):
            return self.rows.numbers
        columns = self.rows.words.values()
        codes = [words.codes for words in columns if with_text or words.texts is None]
        cells = np.column_stack([self.rows.numbers, *codes]).astype(float)
        return np.where(np.isnan(cells), np.nanmin(cells, initial=0) - 1, cells)


def read_dataset(
    X: Any, y: Any, sample_weight: Any, groups: Any, order: Any, options: Options
) -> Dataset:
    """Validate the arguments of `fit`, and infer the types of the columns and of the target."""
    order = None if order is False else order
    if groups is not None and order is not None:
        raise ValueError("Folds can keep groups together or follow time, but not both.")
    data, labels = _split_off_target(X, y, options)
    if options.columns and isinstance(data, np.ndarray):  # Its columns are column1 and so on.
        data = from_matrix(data)
    schema = infer_schema(data, options.columns)
    if labels is None:
        target, values = Target("", "anomaly", "as asked", []), np.ones(data.shape[0])
    else:
        target = Target.infer(labels, options.task, schema.decimal)
        values = target.read(labels)[0]
    options.check_target(target)

    weights = read_weights(data, sample_weight)
    kept = np.flatnonzero(~np.isnan(values) & (True if weights is None else weights > 0))
    _check_target(target, values[kept], is_weighted=weights is not None)
    values = values[kept].astype(int if target.classes else float)
    if weights is not None:  # The search expects weights near 1.
        weights = weights[kept] / (weights[kept].mean() if options.C is None else 1)

    given = {"sample_weight": sample_weight, "groups": groups, "order": order}
    names = {key: _name(data, value) for key, value in given.items() if value is not None}
    if not isinstance(schema, MatrixSchema):
        columns = [_with_role(column, data, names) for column in schema.columns]
        schema = structs.replace(schema, columns=columns)
    splitter = Splitter(
        values if target.classes else None,
        kept if groups is None else group_codes(_cells_of(data, groups, "groups"))[kept],
        None if order is None else _read_order(data, order, kept, schema, options),
        options.seed,
    )
    rows = schema.read(data, strict=True)[kept]
    no_outliers = np.zeros(len(kept), bool)
    return Dataset(
        data,
        index_levels(X),
        schema,
        target,
        options,
        rows,
        values,
        weights,
        kept,
        no_outliers,
        splitter,
        names,
    )._with_duplicates_and_outliers()


def read_weights(data: Any, sample_weight: Any) -> np.ndarray | None:
    """Return the weight of each row of `data`, from an array or from the column of that name."""
    if sample_weight is None:
        return None
    cells = _cells_of(data, sample_weight, "sample_weight")
    weights = read_numbers(cells)
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        raise ValueError(
            f"{option('sample_weight')} must be a number from 0 up for each row, but "
            f"{cells.place(row)} has {cells.text(row)!r}."
        )
    return weights


def read_numbers(cells: Cells, mark: Any = None) -> np.ndarray:
    """Return any column as numbers, or as days if it has dates, with NaN for the other cells."""
    cells = cells.blanked(cells.notation.missing)
    has_dates = cells.floats is None and holds_dates(cells)
    form = DateFormat.infer(cells) if has_dates else NumberFormat.infer(cells, mark)
    values = form.read(cells)
    return np.where(np.isinf(values), np.nan, values)


def group_codes(cells: Cells) -> np.ndarray:
    """Return a number for each cell, equal for equal values. A missing cell gets one of its own."""
    cells = cells.blanked(cells.notation.missing)
    if cells.dtype_kind != "O":
        codes = np.unique(cells.data, return_inverse=True)[1]
        is_missing = cells.data != cells.data
    else:
        keys, codes = Spelling.infer(cells).read(cells)
        is_missing = np.array([key == "" or is_vague(key) for key in keys])[codes]
    return np.where(is_missing, codes.max() + 1 + np.arange(len(codes)), codes)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation where both are known, at any magnitude, or 0 if undefined."""
    known = ~np.isnan(first + second)
    first, second = first[known], second[known]
    if not len(first) or np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    first, second = ((each - each.min()) / np.ptp(each) for each in (first, second))
    return float(np.mean((first - first.mean()) * second) / (first.std() * second.std()))


def _split_off_target(X: Any, y: Any, options: Options) -> tuple[Any, Cells | None]:
    if (shape := getattr(X, "shape", ()))[1:] == (0,):  # The words are scikit-learn's.
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if options.task == "anomaly":
        data, labels = options.as_written(as_labelled(X, y)[0] if isinstance(y, str) else X), None
    elif y is None:
        raise ValueError(
            "Training requires y to be passed, but the target y is None. To look for unusual rows "
            f"without one, pass {option('task', 'anomaly')} to train."
        )
    else:
        data, labels = as_labelled(X, y, options.notation)
    if data.shape[0] == 0:
        raise ValueError("There are no rows to learn from.")
    return data, labels


def _check_target(target: Target, values: np.ndarray, *, is_weighted: bool) -> None:
    if len(values) < 2 and (len(values) == 1 or target.task == "anomaly"):
        needs = "a weight above zero" if target.task == "anomaly" else "a target"
        raise ValueError(f"It takes more than one sample, with {needs}, to learn from.")
    if target.task != "anomaly" and (len(values) == 0 or np.ptp(values) == 0):
        rows = "row whose weight is not zero" if is_weighted else "row"
        value = "the same class" if target.classes else "the same value"
        raise ValueError(f"The target {target.name!r} has {value} in every {rows}.")


def _with_role(column: Column, data: Any, names: dict[str, str]) -> Column:
    """Drop the column of weights. Those of groups and times stay, as categories and times."""
    if column.name == names.get("sample_weight"):
        return Column(column.name, "id", "it holds the weights")
    if column.name == names.get("order") and column.kind == "number":
        return structs.replace(column, orders_rows=True)
    if column.name == names.get("groups") and column.kind == "number" and not column.declared:
        return Column(
            column.name, "category", "it holds the groups", Spelling.infer(data[column.name])
        )
    return column


def _read_order(
    data: Any, order: Any, kept: np.ndarray, schema: AnySchema, options: Options
) -> np.ndarray:
    if order is True:
        return kept.astype(float)
    cells = _cells_of(data, order, "order")
    cells = replace(cells, notation=options.notation.over(cells.notation))
    times = read_numbers(cells, schema.decimal)[kept]
    if np.isnan(times).any():
        place = cells.place(kept[np.isnan(times).argmax()])
        raise ValueError(f"The folds follow {cells.name!r}, but {place} has no date or number.")
    return times


def _name(data: Any, argument: Any) -> str:
    """Return the column that an argument names, and "" if it holds values."""
    if not isinstance(argument, str):
        return ""
    return find_columns([argument], as_table(data).columns)[0]


def _cells_of(data: Any, argument: Any, parameter: str) -> Cells:
    name = _name(data, argument)
    return data[name] if name else as_values(argument, parameter, data.shape[0])


def index_levels(X: Any) -> list[Cells]:
    """Return the levels of a pandas index. Unnamed numbers, which say nothing, are left out."""
    index = getattr(X, "index", None)
    levels = map(index.get_level_values, range(index.nlevels)) if hasattr(index, "nlevels") else ()  # type: ignore[union-attr]
    return [
        as_cells(level.to_series(), str(level.name or "index"))
        for level in levels
        if level.name is not None or level.dtype.kind == "M"
    ]
