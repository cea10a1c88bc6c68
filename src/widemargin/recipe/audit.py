"""Checks of the training data, which return their findings and change nothing.

A column is left out only if it is an exact recoding of the target, or if it looks like a counter
and the model does not need it. Anything else that looks wrong is named in a note.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from widemargin.messages import option
from widemargin.recipe.dataset import DUPLICATES_AGREE, TREND, Dataset, correlation, read_numbers
from widemargin.recipe.probe import Probe, comes_in_runs
from widemargin.tables import Column, listed
from widemargin.tables.columns import ROW_NUMBER, is_named_id, is_named_number
from widemargin.tables.numbers import NumberFormat

# In fewer rows than this, a column can match the target by chance.
MIN_ROWS = 12
# The checks of single columns use a sample of this many rows.
SAMPLE_ROWS = 2_000
# A quantity in other units has this correlation with it, even if it is rounded to four digits.
SAME_QUANTITY = 1 - 1e-6
# Predicting each row by its neighbour in a column's order about doubles the error. So these stand
# for a balanced accuracy of 98% and an R² of 0.99. Fewer rows agree by chance too often.
NEARLY_ALL_RIGHT = 0.96
NEARLY_ALL_VARIANCE = 0.98
MIN_NEIGHBOURS = 30
# Whole numbers that hardly repeat look like a counter if they fill this much of their range.
COUNTER_DENSITY = 0.1
# More columns than this that look like counters are ranks. Choosing among them by the target would
# leak the held-out rows into the score.
MAX_COUNTERS = 5
# The other columns predict the target if they explain this fraction of its variance.
SOME_VARIANCE = 0.1
# A code for a missing number fills this fraction of the rows, and is at least this far from the
# other values, in units of their range. It must be further if it is neither negative nor all nines.
CODE_FRACTION = 0.01
CODE_DISTANCES = (0.5, 10.0)
# A smaller fraction of duplicates changes no score enough to be worth a note.
NOTED_DUPLICATES = 0.05


@dataclass(frozen=True)
class Finding:
    """A note for the user, a column as it should be treated instead, or both.

    A leak is a column that would give the target away.
    """

    note: str = ""
    column: Column | None = None
    is_leak: bool = False


def audit(dataset: Dataset) -> list[Finding]:
    """Return what the user should know about the data, and the columns to leave out."""
    leaks = list(_recoded_targets(dataset))
    counters = list(_counters(dataset, left_out(leaks)))
    predictors = _lone_predictors(dataset, left_out(leaks + counters))
    return [*leaks, *counters, *predictors, *check_values(dataset)]


def left_out(findings: list[Finding]) -> dict[str, Column]:
    """Return the columns that the findings replace, by name."""
    return {finding.column.name: finding.column for finding in findings if finding.column}


def check_values(dataset: Dataset) -> Iterator[Finding]:
    """Yield the notes that need no model: unlabelled rows, duplicates and codes for gaps."""
    n_rows, n_given = len(dataset), dataset.data.shape[0]
    if n_rows < n_given:
        lacks = repr(dataset.target.name) + " or no weight" * ("sample_weight" in dataset.arguments)
        lacks = "weight" if dataset.target.task == "anomaly" else lacks
        yield Finding(f"{n_given - n_rows:,} of {n_given:,} rows have no {lacks} and are left out.")
    # Rows of a few coarse columns are often equal by chance, but then differ in their targets.
    _, firsts, copies = np.unique(dataset.splitter.groups, return_index=True, return_inverse=True)
    n_repeats = n_rows - len(firsts)
    n_copies = np.count_nonzero(dataset.y == dataset.y[firsts[copies]]) - len(firsts)
    are_copies = n_copies >= max(DUPLICATES_AGREE * n_repeats, NOTED_DUPLICATES * n_rows)
    if are_copies and "groups" not in dataset.arguments:
        yield Finding(
            f"{n_repeats:,} of {n_rows:,} rows repeat another row. Equal rows are kept on one side "
            "of every split, so the scores are those of rows that the model has not seen."
        )
    names = [column.name for column in dataset.used_columns if column.kind == "number"]
    columns = _columns(dataset, np.arange(n_rows))
    codes = {name: code for name in names if (code := _missing_code(columns[name]))}
    if codes:
        code = next(iter(codes.values()))
        having = listed([name for name in codes if codes[name] == code], 3)
        yield Finding(
            f"Many rows have {code} in {having}, far from the other values. If that stands for a "
            f"missing value, pass {option('missing', [code])}."
        )


def _columns(dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return each used column of a table or dense matrix, as numbers or as codes of its levels."""
    numbers = dataset.rows.numbers
    columns: dict[str, np.ndarray] = {}
    if not sparse.issparse(numbers):
        for name, values in zip(dataset.schema.number_names, numbers[rows].T, strict=True):
            columns.setdefault(name, values)
    for name, words in dataset.rows.words.items():
        columns[name] = np.where(words.missing, np.nan, words.codes)[rows]
    return columns


def _recoded_targets(dataset: Dataset) -> Iterator[Finding]:
    """Yield the undeclared columns that are the target in another spelling, unit or encoding."""
    y, target, schema = dataset.y, dataset.target, dataset.schema
    described = {column.name: column for column in schema.columns}
    if getattr(schema, "indices", None) is not None:
        return  # A LIBSVM file keeps its labels apart.
    columns = _columns(dataset, np.arange(len(y)))
    indicators = _class_indicators(columns, y) if len(target.classes) > 2 and described else set()
    found = []
    for name, values in columns.items():
        column = described.get(name)
        if (column and column.declared) or (len(y) < MIN_ROWS and name != target.name):
            continue
        if target.classes:
            is_target = name in indicators or _recodes_classes(values, y)
        else:
            is_target = (not column or column.kind == "number") and _recodes_quantity(values, y)
        if is_target:
            found.append(name)
        elif name == target.name != "target":  # It may be today's price, where y is tomorrow's.
            yield Finding(
                f"X has a column {name!r}, the target's name. If the target is made from it, drop "
                "it, or the scores mean nothing."
            )
    for name in found if len(found) < len(columns) else set(found) & {target.name}:
        kept = option("columns", {name: described[name].kind if described else "number"})
        note = (
            f"{name!r} is the target in another form, so it is left out. If it will be known "
            f"before the target is, pass {kept}."
        )
        ignored = Column(name, "ignore", "it is the target")
        yield Finding(note * (name != target.name), ignored, is_leak=True)


def _class_indicators(columns: dict[str, np.ndarray], y: np.ndarray) -> set[str]:
    """Return the columns of a one-hot encoding of the classes, which may lack one column.

    One such column alone may be a true feature, as feathers are of birds.
    """
    classes, firsts, y = np.unique(y, return_index=True, return_inverse=True)
    marked = {}
    for name, values in columns.items():
        if (values[firsts][y] == values).all():
            _, first, counts = np.unique(values[firsts], return_index=True, return_counts=True)
            if len(counts) == 2 and counts.min() == 1:
                marked[name] = first[counts.argmin()]
    return set(marked) if len(set(marked.values())) >= len(classes) - 1 else set()


def _recodes_classes(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a column has one value for each class and one class for each value."""
    filled = ~np.isnan(values)
    values, y = values[filled], y[filled]
    if 2 * len(y) < len(filled):
        return False
    value_of_class = np.full(y.max() + 1, np.nan)
    value_of_class[y] = values
    present = value_of_class[~np.isnan(value_of_class)]
    return bool((value_of_class[y] == values).all()) and len(set(present)) == len(present) > 1


def _recodes_quantity(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a column is the quantity in other units, or either is the other's logarithm.

    It must be so up to the rounding of both. A sensor has errors of its own, however precise it is.
    """
    filled = ~np.isnan(values)
    values, y = values[filled], y[filled]
    # Nearly every column is cleared by its first few rows, whose order is not the target's.
    steps = np.diff(values[:MIN_ROWS][np.lexsort((values[:MIN_ROWS], y[:MIN_ROWS]))])
    is_step = np.diff(np.sort(y[:MIN_ROWS])) > 0
    if 2 * len(y) < len(filled) or ((steps[is_step] > 0).any() and (steps[is_step] < 0).any()):
        return False
    pairs = [(_with_rounding(values), each) for each in _with_logarithms(y)]
    pairs += [(each, _with_rounding(y)) for each in _with_logarithms(values)[1:]]
    for (first, first_error), (second, second_error) in pairs:
        if abs(correlation(first, second)) > SAME_QUANTITY:
            slope = np.sign(correlation(first, second)) * second.std() / first.std()
            residuals = second - second.mean() - slope * (first - first.mean())
            allowed = second_error + abs(slope) * first_error
            if (np.abs(residuals) <= allowed + allowed.mean()).all():
                return True
    return False


def _with_rounding(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and half of their last decimal or of their sixth significant digit."""
    has = (np.allclose(values, values.round(places), rtol=1e-12, atol=0) for places in range(12))
    places = next((places for places, has_them in enumerate(has) if has_them), np.inf)
    return values, 0.5 * 10.0**-places + 5e-6 * np.abs(values) * (places > 0)


def _with_logarithms(values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    values, errors = _with_rounding(values)
    shifted = [values + offset for offset in (0, 1) if values.min() + offset > 0]
    return [(values, errors), *((np.log(each), errors / each) for each in shifted)]


def _counters(dataset: Dataset, leaks: dict[str, Column]) -> Iterator[Finding]:
    """Yield the numbers that look like a counter and are not needed, and the ids that would help.

    A sweep of temperatures looks like a counter too, so only the target can tell them apart.
    """
    numbers, doubtful = {}, []
    for column in dataset.schema.columns:
        name = column.name
        if column.declared or name in leaks or name in dataset.arguments.values():
            continue
        if column.kind == "id" and dataset.data[name].floats is not None:
            numbers[name] = read_numbers(dataset.data[name])[dataset.positions]
        elif column.kind == "number" and _looks_like_counter(name, dataset.numbers_of(name)):
            doubtful.append(name)
    if len(doubtful) > MAX_COUNTERS:
        doubtful = [name for name in doubtful if is_named_id(name)][:MAX_COUNTERS]
    numbers |= {name: dataset.numbers_of(name) for name in doubtful}
    if len(dataset) < MIN_ROWS or not numbers or len(doubtful) == len(dataset.used_columns):
        return
    probe = Probe.of(dataset, without=[*doubtful, *leaks])
    for column in (column for column in dataset.schema.columns if column.name in numbers):
        name, values = column.name, numbers[column.name]
        as_id = Column(name, "id", "it looks like a counter") if name in doubtful else None
        is_sorted = _sorts_target(dataset, values)
        if not probe.follows_target(values):
            yield Finding(column=as_id)
        elif column.note == ROW_NUMBER and not is_sorted and probe.trend(values) > TREND:
            yield Finding(column=Column(name, "number", "it gives a trend", NumberFormat()))
        elif not as_id or (is_sorted and probe.explained > SOME_VARIANCE):
            yield Finding(
                f"{name!r} is left out as an id, although the target changes with it. If it is a "
                f"measurement, pass {option('columns', {name: 'number'})}.",
                as_id,
                is_leak=True,
            )


def _looks_like_counter(name: str, values: np.ndarray) -> bool:
    if not (values == values.round()).all():
        return False
    n_distinct = len(np.unique(values))
    is_monotone = (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()
    density = n_distinct / (np.ptp(values) + 1)
    is_packed = density >= (COUNTER_DENSITY if is_monotone else 0.5)
    is_unique = n_distinct >= 0.98 * len(values)
    return is_named_id(name) or bool(is_unique and (is_packed or is_named_number(name)))


def _sorts_target(dataset: Dataset, values: np.ndarray) -> bool:
    """Return whether the classes come in long runs along a column, or the quantity is monotone."""
    y = dataset.y[np.argsort(values, kind="stable")]
    if dataset.target.classes:
        return comes_in_runs(y)
    steps = np.diff(y)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _lone_predictors(dataset: Dataset, ignored: dict[str, Column]) -> Iterator[Finding]:
    """Yield a note on the columns that alone predict the target almost perfectly."""
    # One row stands for each group, since duplicates would predict one another.
    leaders = np.unique(dataset.splitter.groups, return_index=True)[1]
    rows = np.random.default_rng(0).permutation(leaders)[:SAMPLE_ROWS]
    times = {column.name for column in dataset.schema.columns if column.is_time}
    columns = {
        name: values
        for name, values in _columns(dataset, rows).items()
        if name not in ignored and name not in times
    }
    if len(rows) < MIN_NEIGHBOURS or np.ptp(dataset.y[rows]) == 0 or not columns:
        return
    has_classes = bool(dataset.target.classes)
    is_predictor = _predict_alone(np.array(list(columns.values())), dataset.y[rows], has_classes)
    if names := [name for name, found in zip(columns, is_predictor, strict=True) if found]:
        subject = listed(names) if len(names) == 1 else f"Each of {listed(names)}"
        remedy = f"pass {option('columns', {names[0]: 'ignore'})}"
        yield Finding(
            f"{subject} alone predicts the target almost perfectly. If it only numbers the rows, "
            "or is known only once the target is, the scores mean nothing: "
            f"{remedy if dataset.schema.columns else 'drop it'}."
        )


def _predict_alone(columns: np.ndarray, y: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return for each column whether rows with its nearest values have nearly the same target.

    The rows must be in random order, which settles ties. Missing cells are neighbours too.
    """
    order = np.argsort(columns, axis=1, kind="stable")
    if not has_classes:
        # A long tail makes large steps even in a perfect order, which its ranks do not.
        forms = (y / np.abs(y).max(), np.searchsorted(np.sort(y), y))
        losses = [np.mean(np.diff(each[order]) ** 2, axis=1) / (2 * each.var()) for each in forms]
        return np.minimum(*losses) < 1 - NEARLY_ALL_VARIANCE
    # Even in a perfect order, the first row of each class follows another class.
    possible = np.bincount(y) - 1
    is_common = possible >= MIN_ROWS // 2
    worth = is_common / np.maximum(possible, 1) / max(is_common.sum(), 1)
    agreement = (worth[y[order[:, 1:]]] * (np.diff(y[order]) == 0)).sum(axis=1)
    return (agreement >= NEARLY_ALL_RIGHT) & (is_common.sum() > 1)


def _missing_code(values: np.ndarray) -> str | None:
    """Return a number, such as -200 or 9999, that many rows have far from all the other values."""
    for code in (np.fmin.reduce(values), np.fmax.reduce(values)):
        text, is_code = f"{code:.0f}", values == code
        if code % 1 or code == 0 or is_code.sum() < max(CODE_FRACTION * len(values), 3):
            continue
        others = np.unique(values[~is_code & ~np.isnan(values)])
        distance = CODE_DISTANCES[bool(code > 0 and set(text) != {"9"})]
        if len(others) > MIN_ROWS and np.abs(others - code).min() > distance * np.ptp(others):
            return text
    return None
