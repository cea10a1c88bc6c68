"""Finding the related rows that would make a random split overestimate the score.

If one patient's visits lie on both sides of a split, a model can score by recognising the patient.
If it trains on yesterday and tomorrow, it can score today by interpolating. The next rows may allow
neither. Rows can be related by a repeated value, by a date, by being near copies, or by standing
together in the file. A relation is tested if the errors of related rows are correlated: quick
models are validated on folds that respect it, and on similar folds that do not (Roberts et al.,
2017, "Cross-validation strategies for data with temporal, spatial, hierarchical, or phylogenetic
structure"). Column names are not used.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from widemargin.arrays import to_dense
from widemargin.messages import option
from widemargin.model_selection.splitters import TEST_FOLDS, Splitter, join_groups
from widemargin.recipe.dataset import Dataset, group_codes, read_numbers
from widemargin.recipe.probe import (
    MIN_GROUPS,
    MIN_Z,
    PROBE_ROWS,
    RUN_ROWS,
    Probe,
    comes_in_runs,
    sample_runs,
    squared_distances,
)
from widemargin.tables import Matrix

# A split scores clearly worse if the loss grows by this fraction of a constant prediction's loss,
MIN_GAP = 0.08
# and by this many standard errors more than half of that.
MIN_ERRORS = 2.0
# So many columns are screened, and the most correlated few of them are tested.
MAX_SCREENED = 100
MAX_TESTED = 3
# With fewer levels, a category is a month or a region, and a whole number is a count or a setting.
# The next rows are likely to have the same ones, unless the table takes them one after another.
MANY_LEVELS = 20
# A relation can matter only if this fraction of the rows have a relative.
MIN_RELATED = 0.1
# Neighbours in time are compared in runs of this length.
NEIGHBOURS = 8
# Neighbours in the file may be related if they are this much nearer than random rows.
SMALL_JUMPS = 0.95
# A column of numbers may be the time if they are all years, or all timestamps such as 20240131.
TIME_RANGES = ((1500, 2200), (1.5e7, np.inf))
# Neighbours err alike, so the rows that are tested count as only this many independent stretches.
STRETCHES = 8
# A file is sorted by a column if this fraction of the steps that change it go one way. Fewer steps
# than the second number can do so by chance.
SORTED = 0.95
MIN_STEPS = 10
# A near copy is at most this fraction as far away as a row's 20th neighbour. That is measured on a
# few hundred rows, and the copies of all rows are then found among a few random projections.
NEAR = 0.25
NEIGHBOURHOOD = 20
NEAR_ROWS = 300
PROJECTIONS = 12
# Linking each row to so few of its nearest copies is enough to join them all.
LINKS = 4


@dataclass(frozen=True)
class Scheme:
    """A way to split the rows, and what its scores stand for.

    Attributes
    ----------
    label : str
        Its key in ``summary.scores_by_split``.
    splitter : Splitter
    test_rows : str
        What its test rows are called.
    relatives : str
        What the rows that it keeps together have in common.
    order : ndarray of shape (n_rows,) or None
        The time or the place in the file, if rows that are close in it have related errors.
    may_be_headline : bool
        Whether it may replace the random split, for tuning and as the headline score. If not, its
        score is only reported alongside.
    column : str
        The column that holds its groups, if one does.
    gap : float
        How much more loss the quick models have than under a random split, or 0 if that is unclear.
    """

    label: str
    splitter: Splitter
    test_rows: str = "held-out rows"
    relatives: str = ""
    order: np.ndarray | None = None
    may_be_headline: bool = True
    column: str = ""
    gap: float = 0.0

    def __getitem__(self, rows: np.ndarray) -> "Scheme":
        order = None if self.order is None else self.order[rows]
        return replace(self, splitter=self.splitter[rows], order=order)

    def units(self, rows: np.ndarray) -> np.ndarray:
        """Number `rows` so that those with different numbers have independent errors."""
        if self.order is None:
            return self.splitter.groups[rows]
        order = self.order[rows]
        return np.searchsorted(np.quantile(order, np.arange(1, STRETCHES) / STRETCHES), order)

    @classmethod
    def by_groups(cls, dataset: Dataset, name: str, groups: np.ndarray) -> "Scheme":
        splitter = replace(dataset.splitter, groups=join_groups(groups, dataset.splitter.groups))
        return cls(
            f"new {name}",
            splitter,
            "held-out groups",
            f"have the same {name!r}",
            column=name,
        )

    @classmethod
    def by_time(cls, dataset: Dataset, name: str, times: np.ndarray) -> "Scheme":
        times = np.nan_to_num(times, nan=np.nanmin(times))  # A row without one is never tested.
        splitter = replace(dataset.splitter, times=times)
        return cls("later rows", splitter, "held-out later rows", f"are close in {name!r}", times)

    @classmethod
    def given(cls, dataset: Dataset) -> "Scheme":
        """Return the split that the caller asked for, which is random by default."""
        splitter = dataset.splitter
        if splitter.times is not None:
            return cls.by_time(dataset, dataset.arguments["order"], splitter.times)
        if "groups" in dataset.arguments:
            return cls.by_groups(dataset, dataset.arguments["groups"] or "groups", splitter.groups)
        return cls("random", splitter)


def find_schemes(dataset: Dataset) -> list[Scheme]:
    """Return the split to tune on, followed by any others whose scores would differ."""
    default = Scheme.given(dataset)
    is_open = default.label == "random" and dataset.options.split == "auto"
    if not (is_open and default.splitter.test_folds()):
        return [default]
    probe = Probe.of(dataset)
    copies = list(_near_copies(probe))
    found = [*_repeated_values(probe), *_dates(probe), *copies, *_consecutive_rows(probe)]

    # The earlier relations say more, so a later one has to explain far more to take their place.
    chosen = default
    for scheme in found:
        if scheme.may_be_headline and scheme.gap > 2 * chosen.gap:
            chosen = scheme
    for scheme in (scheme for scheme in copies if scheme is not chosen):
        groups = join_groups(chosen.splitter.groups, scheme.splitter.groups)
        chosen = replace(chosen, splitter=replace(chosen.splitter, groups=groups))
    others = [
        each
        for each in found
        if each.splitter.times is not None
        or not each.may_be_headline
        or (not each.gap and chosen.label == "random")
    ]
    by_label: dict[str, Scheme] = {}
    for scheme in (chosen, default, *others):
        by_label.setdefault(scheme.label, scheme)
    return list(by_label.values())


def describe_split(headline: Scheme | None, n_splits: int) -> list[str]:
    """Return the note that explains a headline which is not that of a random split."""
    if headline is None or n_splits < 2 or headline.label == "random":
        return []
    return [
        f"Rows that {headline.relatives} are alike, so a random split overestimates the score of "
        f"new ones. The headline score therefore comes from {headline.test_rows}. If your next "
        "rows are related to the training rows in the same way, the random split's score applies. "
        f"To tune and score the model for such rows, pass {option('split', 'random')}."
    ]


def _with_gap(probe: Probe, scheme: Scheme, column: str | None = None) -> Scheme:
    """Return the split with its `gap`. The quick models may rely on `column`."""
    gap, is_clear = _measure_gap(probe, scheme, column)
    return replace(scheme, gap=gap * is_clear)


def _measure_gap(probe: Probe, scheme: Scheme, column: str | None) -> tuple[float, bool]:
    """Return how much more loss a split gives than a random one, and whether that is clear."""
    splitter, control = scheme.splitter, probe.dataset.splitter
    random = np.random.default_rng(control.seed)
    if splitter.times is None:
        turns = random.permutation(splitter.groups.max() + 1)[splitter.groups]
        rows = sample_runs(np.argsort(turns, kind="stable"), PROBE_ROWS, random)
    else:  # Folds in time order train on fewer rows, so the control follows a random order too.
        rows = splitter.sample(PROBE_ROWS)
        control = replace(control, times=random.permutation(splitter.times))
    splits = [each[rows].folds(TEST_FOLDS) for each in (splitter, control)]
    growth = (
        np.subtract(*probe.losses(rows, splits, column, splitter.times is None))
        if all(splits)
        else rows * np.nan
    )
    is_tested = ~np.isnan(growth)
    if is_tested.sum() < 2:
        return 0.0, False
    # One odd group or run of rows is no evidence, so the standard error counts those, not rows.
    runs = np.arange(len(rows)) * (PROBE_ROWS // RUN_ROWS) // len(rows)
    units = (splitter.groups[rows] if scheme.order is None else runs)[is_tested]
    gap = float(growth[is_tested].mean())
    error = np.linalg.norm(np.bincount(units, growth[is_tested] - gap)) / is_tested.sum()
    return gap, bool(gap > max(MIN_GAP, MIN_GAP / 2 + MIN_ERRORS * error))


def _repeated_values(probe: Probe) -> Iterator[Scheme]:
    """Yield the splits by the columns whose equal values relate their rows, the closest first.

    If the other columns cannot recognise a group, the gap comes only from the column's new values.
    The next rows will have the same categories, but hardly the same measurements.
    """
    dataset, related = probe.dataset, []
    columns = [cells for cells in dataset.index if cells.times is None] + [
        dataset.data[column.name]
        for column in dataset.schema.columns
        if column.kind in ("number", "id", "category")
        and column.name not in dataset.arguments.values()
    ]
    for cells in columns[:MAX_SCREENED]:
        groups = group_codes(cells)[dataset.positions]
        sizes = np.bincount(groups)
        sizes = sizes[sizes > 1]
        if (
            len(sizes) < MIN_GROUPS
            or sizes.sum() < MIN_RELATED * len(groups)
            or 2 * sizes.max() > len(groups)
        ):
            continue
        is_in_runs = np.count_nonzero(np.diff(groups)) < 2 * len(np.unique(groups))
        if shared := probe.shared_error(groups):
            related.append((shared, cells.name, groups, len(sizes) >= MANY_LEVELS, is_in_runs))
    related.sort(key=lambda each: -each[0])
    for _, name, groups, are_many, is_in_runs in related[:MAX_TESTED]:
        is_likely = bool(are_many or is_in_runs)
        scheme = Scheme.by_groups(dataset, name, groups)
        if (found := _with_gap(probe.without(name), scheme)).gap:
            yield replace(found, may_be_headline=is_likely)
            return
        if not (is_likely and (found := _with_gap(probe, scheme, name)).gap):
            continue
        values = dataset.numbers_of(name) if name in dataset.schema.number_names else np.zeros(1)
        if are_many and (values % 1 > 0).any():
            # Subjects that follow one another are tuned for. Otherwise, these may be list prices.
            yield found if is_in_runs and not _is_sorted(values[:, None])[0] else scheme
        else:
            yield replace(found, may_be_headline=False)


def _dates(probe: Probe) -> Iterator[Scheme]:
    """Yield the splits by the dates that order the file or relate its rows.

    A date of birth does neither, however much the age matters. Numbers that could be years or
    timestamps must do both.
    """
    dataset = probe.dataset
    dates = [
        (column.name, values, column.kind == "date")
        for column in dataset.used_columns
        if column.width
        for values in [dataset.numbers_of(column.name)]
        if column.kind == "date" or _may_be_time(values)
    ][:MAX_TESTED]
    for cells in (cells for cells in dataset.index if cells.times is not None):
        dates.append((cells.name, read_numbers(cells)[dataset.positions], True))
    for name, times, is_date in dates:
        if np.isnan(times).mean() > MIN_RELATED or len(np.unique(times)) <= TEST_FOLDS:
            continue
        is_related = probe.shared_error(_ranks(times) // NEIGHBOURS, min_z=2 * MIN_Z) > 0
        if is_related or (is_date and _is_sorted(times[:, None])[0]):
            found = _with_gap(probe, Scheme.by_time(dataset, name, times), name)
            if found.gap or is_related:  # The final model sees more, and gets the last word.
                yield found


def _may_be_time(values: np.ndarray) -> bool:
    is_in_range = any(low < values[0] and values[-1] < high for low, high in TIME_RANGES)
    return is_in_range and bool((np.diff(values) >= 0).all())


def _near_copies(probe: Probe) -> Iterator[Scheme]:
    """Yield the split that keeps near copies together, if many rows have one with their target."""
    dataset = probe.dataset
    _, leaders, codes = np.unique(dataset.splitter.groups, return_index=True, return_inverse=True)
    features, targets = probe.basic_features[leaders], probe.targets[leaders]
    n_rows, width = features.shape
    rank = min(NEIGHBOURHOOD, n_rows // 4)
    if rank < 2 or not width:
        return
    random = np.random.default_rng(dataset.options.seed)
    sample = random.permutation(n_rows)[: max(min(NEAR_ROWS, 2**24 // n_rows), 30)]
    distances = squared_distances(features[sample], features)
    distances[np.arange(len(sample)), sample] = np.inf
    neighbours = np.c_[distances.argmin(axis=1), np.argpartition(distances, rank, axis=1)[:, rank]]
    near, far = np.sqrt(np.take_along_axis(distances, neighbours, axis=1)).T
    has_copy = near < NEAR * far
    if has_copy.mean() < MIN_RELATED:
        return
    differences = np.square(targets[neighbours] - targets[sample, None]).sum(axis=2)
    near_loss, far_loss = differences[has_copy].mean(axis=0) / 2
    if far_loss - near_loss < max(MIN_GAP, far_loss / 2):
        return

    if width > PROJECTIONS:
        features = features @ random.normal(0, PROJECTIONS**-0.5, (width, PROJECTIONS))
    points = to_dense(features)
    radius = min(4 * np.quantile(near[has_copy], 0.9) + 1e-6, 1.5 * NEAR * np.median(far))
    copies = KDTree(points).query(points, LINKS, distance_upper_bound=radius)[1]
    rows = np.nonzero(copies < n_rows)[0]
    links = sparse.coo_array(
        (np.ones(len(rows)), (rows, copies[copies < n_rows])), (n_rows, n_rows)
    )
    groups = connected_components(links, directed=False)[1][codes]
    if np.bincount(groups).max() > len(groups) / (2 * TEST_FOLDS):
        return  # These are no copies, but a chain of neighbours in one or two dimensions.
    splitter = replace(dataset.splitter, groups=groups)
    scheme = Scheme("new samples", splitter, "held-out samples", "are near copies of each other")
    if (found := _with_gap(probe, scheme)).gap:
        yield found


def _consecutive_rows(probe: Probe) -> Iterator[Scheme]:
    """Yield the split into runs of consecutive rows, if it has a gap.

    Sorting a file makes neighbours alike too, so they must be alike in the other columns. If they
    are close only in one number, that may be a clock or a sweep of settings, and the split gives
    no headline. A sorted file is cut into shorter runs, since a fifth would test extrapolation.
    """
    dataset = probe.dataset
    # Classes that follow one another are cut one by one, so that each is in every fold.
    by_class = dataset.target.classes and comes_in_runs(dataset.y)
    classes = dataset.y if by_class else np.zeros(len(dataset), int)
    order = np.argsort(classes, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
    sorted_by = _sort_keys(dataset, order, classes[order])
    others = probe.features[:, probe.is_basic & ~np.isin(probe.sources, sorted_by)]
    random = np.random.default_rng(dataset.options.seed)
    jumps = [_jumps(others[rows]) for rows in members]
    by_chance = (_jumps(others[random.permutation(rows)[:PROBE_ROWS]]) for rows in members)
    expected = sum(
        len(own) * other.mean() for own, other in zip(jumps, by_chance, strict=True) if len(own)
    )
    are_alike = bool(np.concatenate(jumps).sum() < SMALL_JUMPS * expected)
    name = next((name for name in sorted_by if name in dataset.schema.number_names), None)
    if not (are_alike or (name and len(np.unique(dataset.numbers_of(name))) == len(dataset))):
        return

    # The sections are tested in different orders, so that no level of a crossed design is left out.
    n_sections = TEST_FOLDS if sorted_by else 1
    fold_of_run = np.concatenate([random.permutation(TEST_FOLDS) for _ in range(n_sections)])
    folds = np.empty(len(dataset), int)
    for rows, own in zip(members, jumps, strict=True):
        folds[rows] = fold_of_run[_cut_into_runs(own, len(fold_of_run))]
    _, leaders, codes = np.unique(dataset.splitter.groups, return_index=True, return_inverse=True)
    splitter = replace(dataset.splitter, groups=folds[leaders[codes]])
    scheme = Scheme(
        "consecutive rows",
        splitter,
        "rows held out in consecutive blocks",
        "follow each other in the table",
        dataset.positions,
        may_be_headline=are_alike,
    )
    gap, is_clear = _measure_gap(probe, scheme, name)
    if is_clear or (are_alike and gap > MIN_GAP):  # If in doubt, the final model's scores decide.
        yield replace(scheme, gap=gap * is_clear)


def _sort_keys(dataset: Dataset, order: np.ndarray, classes: np.ndarray) -> list[str]:
    """Return the names of the columns, or of the target, by which each class's rows are sorted.

    A later key sorts the rows that tie in the earlier ones, as the factors of an experiment do.
    """
    names, columns = [dataset.target.name], [dataset.y]
    for name, words in dataset.rows.words.items():
        if words.texts is None:  # Levels are numbered in the order in which they first occur.
            _, firsts, codes = np.unique(words.codes, return_index=True, return_inverse=True)
            names, columns = [*names, name], [*columns, firsts[codes]]
    if not sparse.issparse(dataset.rows.numbers):
        names, columns = names + dataset.schema.number_names, [*columns, dataset.rows.numbers]
    values, is_tied = np.column_stack(columns)[order], np.diff(classes) == 0
    keys: list[str] = []
    while is_tied.sum() >= MIN_STEPS and (is_key := _is_sorted(values, is_tied)).any():
        keys += compress(names, is_key)
        is_tied &= (np.diff(values[:, is_key], axis=0) == 0).all(axis=1)
    return keys


def _is_sorted(columns: np.ndarray, counted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return whether each column nearly always rises or falls, over the `counted` steps."""
    rises = (columns[1:] > columns[:-1])[counted].sum(axis=0)
    falls = (columns[1:] < columns[:-1])[counted].sum(axis=0)
    return (np.maximum(rises, falls) >= SORTED * (rises + falls)) & (rises + falls > 0)


def _jumps(features: Matrix) -> np.ndarray:
    """Return the Manhattan distance from each row to the next."""
    return abs(features[1:] - features[:-1]).sum(axis=1)


def _cut_into_runs(jumps: np.ndarray, n_runs: int) -> np.ndarray:
    """Number about equal runs of rows. They end at large jumps, so that replicates stay whole."""
    n_rows = len(jumps) + 1
    is_start = np.zeros(n_rows, int)
    for middle in np.arange(1, n_runs) * (n_rows - 1) / n_runs:
        reach = n_rows / n_runs / 3
        first, last = round(middle - reach), min(round(middle + reach) + 1, n_rows - 1)
        if 0 <= first < last:
            is_start[1 + first + jumps[first:last].argmax()] = 1
    return is_start.cumsum()


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values, kind="stable"))
