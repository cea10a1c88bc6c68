"""The column to predict: classes or a quantity, and the numbers that the estimator sees."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from widemargin.recipe import cells
from widemargin.recipe.inputs import listed

Task = Literal["classification", "regression"]
Label = str | bool | int | float

# Whole numbers are classes up to the first count. Up to the second they are classes if they are
# consecutive and about equally common, as the codes of letters or topics are and counts are not.
FEW_CLASSES = 12
MANY_CLASSES = 200
# Every pair of classes has a model: 500 classes make 124,750 of them.
MAX_CLASSES = 500


@dataclass
class Target:
    """What is predicted.

    Attributes
    ----------
    name : str
    task : {"classification", "regression"}
    note : str
        Why it is that task.
    classes : list
        The labels as the training data spells them. The estimator sees their positions.
    match_case : bool
        Whether labels that differ in letter case are different.
    mean, scale : float
        For regression the estimator sees (y - mean) / scale.
    unit, decimal : str
        How the quantity was written.
    """

    name: str
    task: Task
    note: str
    classes: list[Label]
    match_case: bool = False
    mean: float = 0.0
    scale: float = 1.0
    unit: str = ""
    decimal: str = "."

    def __post_init__(self) -> None:
        if not (np.isfinite([self.mean, self.scale]).all() and self.scale > 0):
            raise ValueError(f"The values of {self.name!r} are too large to scale.")
        if self.decimal not in (".", ",") or len({type(label) for label in self.classes}) > 1:
            raise ValueError(f"The description of {self.name!r} is damaged.")

    @classmethod
    def infer(cls, y: pl.Series, task: Task | None, decimal: str | None) -> "Target":
        """Tell classes from a quantity, unless `task` says which it is."""
        tidy = cells.text(y, labels=True)
        if tidy.count() == 0:
            raise ValueError(f"The target {y.name!r} is empty in every row.")
        target = cls(y.name, "regression", "as asked", [], cells.case_matters(tidy))
        target.unit = cells.common_unit(tidy)
        target.decimal = cells.decimal_mark([y], decimal) or "."
        if task is None:
            task, target.note = _guess_task(target._numbers(y), cells.text(y).count())
        target.task = task
        if task == "regression":
            target.decimal = cells.column_decimal_mark(y, decimal)
        else:
            target._learn_classes(y, tidy)
        return target

    def read(self, y: pl.Series, first_row: int = 1) -> tuple[np.ndarray, list[Label]]:
        """`y` as floats, NaN where missing: quantities, or positions among the returned labels.

        Those labels are the classes, followed by any that training did not have.
        """
        if self.task == "regression":
            values = self._numbers(y)
            wrong = cells.text(y).is_not_null().to_numpy() & ~np.isfinite(values)
            if wrong.any():
                row = int(wrong.argmax())
                raise ValueError(
                    f"The target {self.name!r} is a quantity, but row {first_row + row} has "
                    f"{str(y[row])!r}. Correct or empty the cell, or pass --task classification."
                )
            return values, []
        known = self._keys(pl.Series(self.classes))
        found = self._keys(y)
        new = pl.DataFrame({"key": found, "label": y}).drop_nulls()
        new = new.filter(~pl.col("key").is_in(known.to_list())).unique("key", maintain_order=True)
        every = pl.concat([known, new["key"]])
        positions = found.replace_strict(every, range(len(every)), return_dtype=pl.Float64)
        return positions.to_numpy(), self.classes + new["label"].to_list()

    def _numbers(self, y: pl.Series) -> np.ndarray:
        mark = cells.decimal_mark([y], self.decimal) or "."
        values = cells.plain_numbers(y, mark)
        return cells.numbers(cells.text(y), mark, self.unit) if values is None else values

    def _keys(self, y: pl.Series) -> pl.Series:
        return cells.keys(cells.text(y, labels=True), match_case=self.match_case)

    def _learn_classes(self, y: pl.Series, tidy: pl.Series) -> None:
        if not (y.dtype.is_integer() or y.dtype.is_float() or y.dtype == pl.Boolean):
            y = y.cast(pl.String).str.strip_chars()
        spellings = pl.DataFrame({"key": self._keys(y), "label": y, "tidy": tidy}).drop_nulls()
        spellings = spellings.group_by("key", "label").len().sort(-pl.col("len").cast(int), "label")
        classes = spellings.unique("key", keep="first")
        classes = classes.sort(
            pl.col("key").cast(pl.Float64, strict=False), "label", nulls_last=True
        )
        self.classes = classes["label"].to_list()
        if len(classes) < 2:
            raise ValueError(
                f"The target {self.name!r} has only one class, {self.classes[0]!r}, so there is "
                "nothing to tell apart."
            )
        if len(classes) > MAX_CLASSES or len(classes) > max(0.7 * tidy.count(), FEW_CLASSES):
            raise ValueError(
                f"The target {self.name!r} has {len(classes):,} different values in "
                f"{tidy.count():,} rows ({listed(self.classes, 3)}), too many for classes. "
                "Name another column with --target, or pass --task regression for a quantity."
            )
        merged = spellings.filter(~pl.col("label").is_in(self.classes))["label"].to_list()
        if merged:
            self.note += f"; {listed(merged)} taken as other spellings of the classes"


def _guess_task(values: np.ndarray, n_filled: int) -> tuple[Task, str]:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    mostly_numbers = len(levels) > FEW_CLASSES and counts.sum() >= 0.9 * n_filled
    if len(levels) == 0 or (counts.sum() < n_filled and not mostly_numbers):
        return "classification", "its values are labels"
    if len(levels) <= 2:
        return "classification", "it has two values"
    if (levels != levels.round()).any():
        return "regression", "its values are numbers with fractions"
    if len(levels) <= FEW_CLASSES and counts.mean() >= 2:
        return "classification", f"it has only {len(levels)} values, all whole numbers"
    codes = levels[0] in (0, 1) and np.ptp(levels) == len(levels) - 1 and counts.min() >= 5
    if codes and len(levels) <= MANY_CLASSES and counts.min() >= np.median(counts) / 5:
        return "classification", f"its values are {len(levels)} consecutive codes, each common"
    return "regression", f"it has {len(levels):,} different numbers"
