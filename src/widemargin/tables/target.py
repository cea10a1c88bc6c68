"""The column to predict: classes or a quantity, and the numbers that the estimator sees."""

from collections import Counter
from typing import Any, Literal

import numpy as np

from widemargin.messages import option
from widemargin.records import Record
from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.names import listed, quoted
from widemargin.tables.numbers import NumberFormat, parse_numeral, shown_mark
from widemargin.tables.spelling import Spelling, is_missing, numbers_as_codes

Task = Literal["classification", "regression", "anomaly"]
Label = str | bool | int | float

# Whole numbers are classes up to the first count. Up to the second they are classes if they are
# consecutive and about equally common, as the codes of letters or topics are and counts are not.
FEW_CLASSES = 12
MAX_CODED_CLASSES = 200
# Every pair of classes has a model: 500 classes make 124,750 of them.
MAX_CLASSES = 500
# With this fraction of numbers, the other cells of a target are typing mistakes.
MIN_NUMERIC_FRACTION = 0.9

_FORMATS = {"classification": Spelling, "regression": NumberFormat}


class Target(Record):
    """What is predicted.

    Attributes
    ----------
    name : str
    task : {"classification", "regression", "anomaly"}
    note : str
        Why it is that task.
    classes : list
        The labels as the training data spells them. The estimator sees their positions.
    format : Spelling, NumberFormat or None
        How the labels or the quantity are read. A model of anomalies has no target to read.
    mean, scale : float
        For regression the estimator sees (y - mean) / scale.
    missing : list of str or None
        The spellings of a missing value, if the user gave them.
    """

    name: str
    task: Task
    note: str
    classes: list[Label]
    format: Spelling | NumberFormat | None = None
    mean: float = 0.0
    scale: float = 1.0
    missing: list[str] | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite([self.mean, self.scale]).all() and self.scale > 0):
            raise ValueError(f"The values of {self.name!r} are too large to scale.")
        mixed = len({type(label) for label in self.classes}) > 1
        if mixed or not isinstance(self.format, _FORMATS.get(self.task, object)):
            raise ValueError(f"The description of {self.name!r} is damaged.")

    @classmethod
    def infer(cls, y: Cells, task: Task | None = None, mark: Mark | None = None) -> "Target":
        """Tell classes from a quantity, unless `task` says which it is.

        `mark` is the decimal mark that the table's other columns show.
        """
        missing = None if y.notation.missing is None else list(y.notation.missing)
        y = y.blanked(missing)
        note = "as asked"
        if task is None:
            task, note = _guess_task(y, mark)
        if task == "regression":
            form = NumberFormat.infer(y, mark)
            if np.isnan(form.read(y)).all():
                raise ValueError(f"The target {y.name!r} is empty in every row.")
            return cls(y.name, task, note, [], form, missing=missing)
        spelling = Spelling.infer(y)
        classes, merged = _classes(y, spelling)
        if merged:
            note += f"; {listed(merged)} taken as other spellings of the classes"
        return cls(y.name, task, note, classes, spelling, missing=missing)

    @property
    def unit(self) -> str:
        """What is written beside the quantity, such as "kg"."""
        return self.format.unit if isinstance(self.format, NumberFormat) else ""

    def read(self, y: Cells) -> tuple[np.ndarray, list[Label]]:
        """Return `y` as floats, NaN where missing, and the labels.

        A float is a quantity, or a position among the labels. Those are the classes, followed by
        any labels that training did not have.
        """
        y = y.blanked(y.notation.missing or self.missing)
        if isinstance(self.format, NumberFormat):
            return self._read_quantity(y, self.format), []
        spelling = self.format or Spelling()
        labels = list(self.classes)
        positions = {spelling.key(as_text(label)): at for at, label in enumerate(labels)}
        keys = [spelling.key(text) for text in y.parsed(as_text)]
        for key, cell in zip(keys, y.distinct[0], strict=True):
            if key and key not in positions:
                positions[key] = len(labels)
                labels.append(_as_label(cell))
        if len(labels) - len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"{y.name!r} has {len(labels) - len(self.classes):,} values that are none of the "
                f"model's classes, {listed(self.classes)}. Is it the right column?"
            )
        return y.spread([positions.get(key, np.nan) for key in keys], float), labels

    def _read_quantity(self, y: Cells, form: NumberFormat) -> np.ndarray:
        values = form.read(y)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise ValueError(
                f"The target {self.name!r} is a quantity, but {y.place(row)} has "
                f"{quoted(y.text(row))}. Correct or empty the cell, or pass "
                f"{option('task', 'classification')}."
            )
        return values


def _guess_task(y: Cells, mark: Mark | None) -> tuple[Task, str]:
    values = y.floats
    if values is None or y.contains("."):
        mark = y.notation.decimal or shown_mark(y) or mark or "."
        pairs = zip(y.parsed(parse_numeral), y.parsed(as_text), strict=True)
        values = y.spread(
            [n.value(mark) if n else np.nan if is_missing(text) else np.inf for n, text in pairs],
            float,
        )
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    n_filled = np.count_nonzero(~np.isnan(values))
    units = set() if y.floats is not None else {n.unit for n in y.parsed(parse_numeral) if n}
    mostly_numbers = len(levels) > FEW_CLASSES and counts.sum() >= MIN_NUMERIC_FRACTION * n_filled
    if len(levels) == 0 or ((counts.sum() < n_filled or len(units) > 1) and not mostly_numbers):
        return "classification", "its values are labels"
    if len(levels) <= FEW_CLASSES and numbers_as_codes(set(y.parsed(as_text)) - {""}):
        return "classification", "its values are labels"
    if len(levels) <= 2:
        return "classification", "it has two values"
    if (levels != levels.round()).any() or units == {"%"}:
        return "regression", "its values are numbers with fractions"
    if len(levels) <= FEW_CLASSES and counts.mean() >= 2:
        return "classification", f"it has only {len(levels)} values, all whole numbers"
    codes = levels[0] in (0, 1) and np.ptp(levels) == len(levels) - 1 and counts.min() >= 5
    if codes and len(levels) <= MAX_CODED_CLASSES and counts.min() >= np.median(counts) / 5:
        return "classification", f"its values are {len(levels)} consecutive codes, each common"
    return "regression", f"it has {len(levels):,} different numbers"


def _classes(y: Cells, spelling: Spelling) -> tuple[list[Label], list[Label]]:
    """Return the commonest spelling of each class, in order, and the other spellings."""
    keys = [spelling.key(text) for text in y.parsed(as_text)]
    filled = [at for at, key in enumerate(keys) if key]
    labels = _in_one_type([_as_label(y.distinct[0][at]) for at in filled])
    rows = np.bincount(y.distinct[1])
    counts: Counter[tuple[str, Any]] = Counter()
    for at, label in zip(filled, labels, strict=True):
        counts[keys[at], label] += rows[at]
    commonest: dict[str, Any] = {}
    for key, label in sorted(counts, key=lambda pair: (-counts[pair], pair[1])):
        commonest.setdefault(key, label)
    # scikit-learn's tools expect NumPy's order, in which "10" comes before "9". A file's reader
    # expects the order of the numbers.
    classes = sorted(commonest.values(), key=None if y.lines is None else _numbers_first)
    _check_classes(y.name, classes, counts.total())
    return classes, [label for key, label in counts if label != commonest[key]]


def _as_label(cell: Any) -> Label:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return cell if isinstance(cell, bool | int | float) else str(cell).strip()


def _in_one_type(labels: list[Any]) -> list[Any]:
    types = set(map(type, labels))
    if len(types) <= 1:
        return labels
    return list(map(float if types == {int, float} else as_text, labels))


def _numbers_first(label: Any) -> tuple[float, Any]:
    numeral = parse_numeral(label)
    return (numeral.value(".") if numeral and not numeral.unit else np.inf), label


def _check_classes(name: str, classes: list[Label], n_rows: int) -> None:
    if not classes:
        raise ValueError(f"The target {name!r} is empty in every row.")
    if len(classes) == 1:
        raise ValueError(
            f"The target {name!r} has only one class, {classes[0]!r}, so there is nothing to "
            "tell apart."
        )
    if len(classes) > MAX_CLASSES or len(classes) > max(0.7 * n_rows, FEW_CLASSES):
        raise ValueError(
            f"The target {name!r} has {len(classes):,} different values in {n_rows:,} rows "
            f"({listed(classes, 3)}), too many for classes. Name another column with "
            f"{option('y')}, or pass {option('task', 'regression')} for a continuous quantity."
        )
