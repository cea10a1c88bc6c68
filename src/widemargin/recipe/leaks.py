"""Columns that give the target away: the target in another spelling, or one that predicts it alone.

The first kind is left out, since new rows will not have it. The second may be a true cause, so it
stays, and the user is told.
"""

from collections.abc import Iterator

import numpy as np

from widemargin.messages import option
from widemargin.recipe.problem import Problem
from widemargin.tables import Column, MatrixSchema, NumberFormat, listed

# In fewer rows than this, a column can match the target by chance.
LEAST_ROWS = 12
# Rounding a rescaled quantity to four digits leaves a correlation above this.
SAME_QUANTITY = 1 - 1e-6
# Each row is predicted by its neighbour in the column's order, which about doubles the error. So
# these stand for a balanced accuracy of 98% and an R² of 0.99.
NEARLY_ALL_RIGHT = 0.96
NEARLY_ALL_VARIANCE = 0.98
# Neighbours agree by chance too often in fewer rows than this.
LEAST_NEIGHBOURS = 30
# So many rows show a perfect predictor as well as any more do.
SAMPLE_ROWS = 2_000

_TRUTH_WORDS = {"0", "1", "-1", "false", "true", "no", "yes", "n", "y"}


def leave_out_target(problem: Problem, *, is_named: bool) -> None:
    """Ignore each undeclared column that is the target. `is_named` says if `y` had a name."""
    problem.read_rows()
    target = problem.target
    if isinstance(problem.schema, MatrixSchema):
        return _leave_out_of_matrix(problem, problem.schema)
    columns = list(_column_values(problem, np.arange(len(problem.y))))
    indicators = _class_indicators(problem, columns)
    for column, values in columns:
        has_its_name = is_named and column.name == target.name
        if column.declared or not (has_its_name or len(values) >= LEAST_ROWS):
            continue
        if target.classes:
            is_target = recodes_classes(values, problem.y)
            is_target = is_target and (is_named or not _may_be_cause(problem, column))
            is_target = is_target or column.name in indicators
        else:
            is_target = column.kind == "number" and recodes_quantity(values, problem.y)
        if is_target and (has_its_name or len(problem.used_columns) > 1):
            kept = option("columns", {column.name: column.kind})
            column.kind, column.note = "ignore", "it is the target"
            if not has_its_name:
                problem.notes.append(
                    f"{column.name!r} is the target in another form, so it is left out. If it will "
                    f"be known before the target is, pass {kept}."
                )
        elif has_its_name:  # It may be a true feature: today's price, where y is tomorrow's.
            problem.notes.insert(
                0,
                f"X has a column {column.name!r}, the target's name. If the target is made from "
                "it, drop it, or the scores mean nothing.",
            )


def _class_indicators(problem: Problem, columns: list[tuple[Column, np.ndarray]]) -> set[str]:
    """The columns of a one-hot copy of three classes or more, which may lack its first column.

    One such column alone may be a true feature, as feathers are of birds.
    """
    n_classes, y = len(problem.target.classes), problem.y
    if n_classes < 3:
        return set()
    last_rows = np.zeros(n_classes, int)
    last_rows[y] = np.arange(len(y))
    marked = {}
    for column, values in columns:
        of_class = values[last_rows]
        levels, firsts, counts = np.unique(of_class, return_index=True, return_counts=True)
        if len(levels) == 2 and counts.min() == 1 and (of_class[y] == values).all():
            marked[column.name] = firsts[counts.argmin()]
    is_whole = len(set(marked.values())) >= n_classes - 1
    return set(marked) if is_whole and len(marked) < len(problem.used_columns) else set()


def _leave_out_of_matrix(problem: Problem, schema: MatrixSchema) -> None:
    """A matrix's columns were made to be features, so only the target itself is looked for."""
    numbers, y = problem.rows.numbers, problem.y
    if not isinstance(numbers, np.ndarray) or schema.indices is not None or len(y) < LEAST_ROWS:
        return
    is_target = recodes_classes if problem.target.classes else np.array_equal
    found = [at for at, values in enumerate(numbers.T) if is_target(values, y)]
    if 0 < len(found) < schema.width:
        schema.left_out = found
        name = schema.number_names[found[0]]
        problem.notes.append(
            f"{name!r} is the target, so it is left out. If it will be known before the target is, "
            f"pass {option('columns', {name: 'number'})}."
        )


def name_predictors(problem: Problem) -> None:
    """Note the columns that alone predict the target almost perfectly."""
    # One row stands for each group, since duplicates would predict one another.
    leaders = np.unique(problem.splitter.groups, return_index=True)[1]
    random = np.random.default_rng(0)
    rows = random.permutation(problem.splitter.sample(np.sort(leaders), SAMPLE_ROWS))
    y = problem.y[rows]
    names = [
        column.name
        for column, values in _column_values(problem, rows)
        if np.ptp(y) > 0
        and not _is_the_time(problem, rows, values)
        and predicts_alone(values, y, has_classes=bool(problem.target.classes))
    ]
    if names := list(dict.fromkeys(names)):
        subject = listed(names) if len(names) == 1 else f"Each of {listed(names)}"
        remedy = f"pass {option('columns', {names[0]: 'ignore'})}"
        remedy = remedy if problem.schema.columns else "drop it"
        problem.notes.append(
            f"{subject} alone predicts the target almost perfectly. If it is only known once the "
            f"target is, the scores mean nothing: {remedy}."
        )


def _column_values(problem: Problem, rows: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
    """Each used column of a table or dense matrix, as numbers or as the codes of its levels."""
    columns = {column.name: column for column in problem.schema.columns}
    numbers = problem.rows.numbers
    if isinstance(numbers, np.ndarray):
        for name, values in zip(problem.schema.number_names, numbers.T, strict=True):
            yield (
                columns.get(name) or Column(name, "number", format=NumberFormat(), declared=True),
                values[rows],
            )
    for name, words in problem.rows.words.items():
        yield columns[name], np.where(words.missing, np.nan, words.codes)[rows]


def _is_the_time(problem: Problem, rows: np.ndarray, values: np.ndarray) -> bool:
    """Whether the splits follow this column, so that the scores already allow for it."""
    times = problem.splitter.times
    return times is not None and _correlation(times[rows], np.nan_to_num(values)) > SAME_QUANTITY


def _may_be_cause(problem: Problem, column: Column) -> bool:
    """Whether a column is a flag that is unrelated, in its name and its words, to the classes.

    Smoking may decide illness in a small table, whereas `is_spam` only repeats "spam" and "ham".
    """
    labels = [str(label).casefold() for label in problem.target.classes]
    is_related = any(label in _TRUTH_WORDS or label in column.name.casefold() for label in labels)
    return problem.data[column.name].holds_booleans and not is_related


def recodes_classes(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column has one value for each class and one class for each value."""
    filled = ~np.isnan(values)
    if 2 * filled.sum() < len(y):
        return False
    values, y = values[filled], y[filled]
    value_of_class = np.full(y.max() + 1, np.nan)
    value_of_class[y] = values
    present = value_of_class[~np.isnan(value_of_class)]
    return bool((value_of_class[y] == values).all()) and len(set(present)) == len(present) > 1


def recodes_quantity(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column is the quantity in other units, or either is the other's logarithm."""
    filled = ~np.isnan(values)
    if 2 * filled.sum() < len(y):
        return False
    values, y = values[filled], y[filled]
    # Nearly every column is cleared by its first few rows, whose order is not the target's.
    steps = np.diff(values[:LEAST_ROWS][np.argsort(y[:LEAST_ROWS])])
    is_step = np.diff(np.sort(y[:LEAST_ROWS])) > 0
    if (steps[is_step] > 0).any() and (steps[is_step] < 0).any():
        return False
    pairs = [(values, y)]
    pairs += [(values, logarithm) for logarithm in _logarithms(y)]
    pairs += [(logarithm, y) for logarithm in _logarithms(values)]
    return any(abs(_correlation(*pair)) > SAME_QUANTITY for pair in pairs)


def predicts_alone(values: np.ndarray, y: np.ndarray, *, has_classes: bool) -> bool:
    """Whether rows with the nearest values of a column have nearly the same target.

    The rows must be in random order, which settles ties. Missing cells are neighbours too.
    """
    if len(y) < LEAST_NEIGHBOURS:
        return False
    ordered = y[np.argsort(values, kind="stable")]
    if not has_classes:
        # A long tail makes large steps even in a perfect order, which its ranks do not.
        ranks = np.searchsorted(np.sort(y), ordered)
        return any(
            np.mean(np.diff(each) ** 2) < (1 - NEARLY_ALL_VARIANCE) * 2 * np.var(each)
            for each in (ordered / np.abs(y).max(), ranks)
        )
    agreements = np.bincount(ordered[1:], ordered[1:] == ordered[:-1], y.max() + 1)
    # Even in a perfect order, the first row of each class follows another class.
    possible = np.bincount(y) - 1
    common = possible >= LEAST_ROWS // 2
    shares = agreements[common] / possible[common]
    return bool(common.sum() > 1 and shares.mean() >= NEARLY_ALL_RIGHT)


def _logarithms(values: np.ndarray) -> list[np.ndarray]:
    return [np.log(values + offset) for offset in (0, 1) if values.min() + offset > 0]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    first, second = ((each - each.min()) / np.ptp(each) for each in (first, second))
    return float(np.mean((first - first.mean()) * second) / (first.std() * second.std()))
