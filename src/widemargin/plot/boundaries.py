"""Plots of the decision function along one or two columns: regions, boundary, margins and tube."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows, to_dense
from widemargin.estimators import pairs
from widemargin.explain import importance
from widemargin.explain.contrasts import decision_values
from widemargin.explain.inputs import column_names, is_table, row_index, sample_rows
from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, BOUNDARY, COLOUR_MAP, GREY, MARGIN, Drawing, text
from widemargin.tables import Table, as_cells
from widemargin.unwrap import Unwrapped

# If more vertical lines than this cross a curve, they are drawn faint so that it stays visible.
MAX_BOLD_LINES = 8
# The default number of grid points along each axis lies between these.
MIN_RESOLUTION, MAX_RESOLUTION = 50, 200
# A grid this coarse is enough to tell whether a slice crosses the boundary.
PROBE_RESOLUTION = 12
# The budget for grid points × stored values of the centres, which takes about half a second.
GRID_WORK = 6e9
# A curve is cheap and may have narrow peaks, so it gets this many times the resolution.
CURVE_STEPS = 4
# The grid's rows are made in batches of this many values.
GRID_VALUES = 1 << 22
# This many rows are enough to tell which two columns matter most.
RANKED_ROWS = 40


def boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Any = None,
    at: Any = None,
    resolution: int | None = None,
    max_points: int = 1000,
    ax: Any = None,
) -> Drawing:
    """Draw a model's regions, boundary and margins, or a regression and its tube.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
        The rows to show. Those that are support vectors are ringed.
    y : array-like of shape (n_rows,), default=None
        Their labels or targets; by default the model's predictions. Rows with none are left out.
    features : one or two column names or positions, default=None
        The axes. By default the two columns of numbers that matter most. If other columns remain,
        the picture is a slice, and its title says so.
    at : int or one row of X, default=None
        The row that a slice passes through. By default numbers are held at their medians, and
        other columns at their commonest values; if that slice misses the boundary, the row
        nearest to the boundary is taken.
    resolution : int, default=None
        Grid points along each axis. By default 200, and down to 50 for a large model.
    max_points : int, default=1000
        A larger X is sampled.
    ax : Axes, default=None

    Returns
    -------
    Drawing
        With those of "regions", "boundary", "margins", "curve", "tube", "points",
        "support_vectors", "colorbar" and "legend" that apply.
    """
    if resolution is not None:
        check_scalar(resolution, "resolution", Integral, min_val=2)
    check_scalar(max_points, "max_points", Integral, min_val=2)
    model, X = canvas.unwrap_for_plot(model, X)
    if isinstance(model.expansion.kernel, str) or not is_table(X):
        raise ValueError("A boundary needs X as a table of features, and no precomputed kernel.")
    if y is None:
        shown = sample_rows(count_rows(X), max_points, 0)
        labels = model.predict(take_rows(X, shown))
    else:
        labelled, truth = canvas.known_targets(model, y, count_rows(X))
        sample = sample_rows(len(labelled), max_points, 0)
        shown, labels = labelled[sample], truth[sample]
    X_shown = take_rows(X, shown)
    encoded = model.transform(X_shown)
    fixed_at = "typical values" if at is None else "one row's values"
    if isinstance(at, Integral):
        at = take_rows(X, np.array([canvas.check_position(at, "at", count_rows(X))]))
    section = _make_slice(model, X_shown, features, at)
    names = [text(column_names(model, X)[column]) for column in section.columns]
    n_fixed = X.shape[1] - len(names)
    if at is None and n_fixed and _misses_boundary(model, section):
        nearest = np.abs(decision_values(model, encoded)).argmin(keepdims=True)
        section = _Slice(
            section.columns, section.points, _given_row(X, take_rows(X_shown, nearest))
        )
        fixed_at = f"the closest call, row {text(row_index(X)[shown[nearest[0]]])}"
    if resolution is None:
        affordable = (GRID_WORK / max(getattr(model.expansion.centres, "size", 0), 1)) ** 0.5
        resolution = int(np.clip(affordable, MIN_RESOLUTION, MAX_RESOLUTION))
    grid, fields = _evaluate_grid(model, section, resolution)

    drawing = canvas.panels(ax)
    draw = _draw_regression if model.is_regression else _draw_classes
    points, handles = draw(drawing, model, grid, fields, section.points, labels)
    if (is_support := _are_support_vectors(encoded, model.expansion.dual_form()[0])).any():
        drawing.artists["support_vectors"] = canvas.circle_support_vectors(
            drawing.ax, points[is_support], len(points)
        )
        handles.append(drawing.artists["support_vectors"])
    drawing.ax.set(xlabel=names[0], xlim=(grid[0].min(), grid[0].max()))
    if len(grid) == 2:
        drawing.ax.set(ylabel=names[1], ylim=(grid[1].min(), grid[1].max()))
    if n_fixed:
        others = "1 other column" if n_fixed == 1 else f"{n_fixed} other columns"
        drawing.ax.set_title(f"Slice with {others} at {fixed_at}")
    if handles:
        drawing.artists["legend"] = canvas.legend(drawing.ax, handles)
    return drawing


def _evaluate_grid(model: Unwrapped, section: _Slice, resolution: int) -> tuple[Any, np.ndarray]:
    """Return a grid over the slice, and each column of `_summarise` in the grid's shape."""
    steps = resolution * (CURVE_STEPS if len(section.columns) == 1 else 1)
    grid = np.meshgrid(*(canvas.padded_range(values, steps) for values in section.points.T))
    outputs = section.evaluate(
        lambda rows: _summarise(model, model.transform(rows)),
        np.column_stack([axis.ravel() for axis in grid]),
    )
    return grid, outputs.T.reshape(-1, *grid[0].shape)


def _misses_boundary(model: Unwrapped, section: _Slice) -> bool:
    """Return whether the slice lies in one class, as is common when many columns are fixed."""
    if model.is_regression:
        return False
    first, *others = _evaluate_grid(model, section, PROBE_RESOLUTION)[1]
    return len(np.unique(first if others else first >= 0)) == 1


def _summarise(model: Unwrapped, features: Any) -> np.ndarray:
    """Return the single output, or else the winning class and each class's smallest margin."""
    if model.classes is None or len(model.classes) == 2:
        return model.expansion(features)
    first, second = pairs.class_pairs(len(model.classes))
    parts = []
    for batch in model.expansion.batches(features):
        decisions = model.expansion.evaluate(batch)[0]
        margins = [
            np.r_[decisions[first == code], -decisions[second == code]].min(axis=0)
            for code in range(len(model.classes))
        ]
        parts.append(np.column_stack([model.winners(decisions), *margins]))
    return np.concatenate(parts)


def _draw_classes(
    drawing: Drawing,
    model: Unwrapped,
    grid: Any,
    fields: np.ndarray,
    points: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, list[Any]]:
    ax, artists = drawing.ax, drawing.artists
    classes = [-1, 1] if model.classes is None else model.classes.tolist()
    tints = [canvas.tint(code) for code in range(len(classes))]
    classes += [label for label in dict.fromkeys(labels.tolist()) if label not in classes]
    single = len(fields) == 1
    if single:
        winners, margins = fields[0] >= 0, fields
        levels = [] if model.classes is None else [-1.0, 1.0]
    else:
        winners, margins = fields[0], fields[1:]
        levels = [1.0]
    shading = {"cmap": ListedColormap(tints), "vmin": -0.5, "vmax": len(tints) - 0.5, "zorder": 0}
    if len(grid) == 2:
        artists["regions"] = ax.pcolormesh(*grid, winners, rasterized=True, **shading)
        artists["boundary"] = canvas.contours(ax, grid, margins, [0.0], BOUNDARY)
        artists["margins"] = canvas.contours(ax, grid, margins, levels, MARGIN)
    else:
        (x,) = grid
        heights = np.zeros(len(labels)) if single else [classes.index(label) for label in labels]
        points = np.column_stack([points, heights])
        if single:
            artists["curve"] = _decision_curve(ax, x, fields[0], has_margins=bool(levels))
        else:
            ax.set_yticks(range(len(classes)), [text(label) for label in classes])
            ax.set_ylim(-0.5, len(classes) - 0.5)
        limits = ax.get_ylim()
        edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
        artists["regions"] = ax.pcolormesh(edges, limits, winners[None], rasterized=True, **shading)
        artists["boundary"] = _verticals(ax, x, margins, [0.0], BOUNDARY)
        artists["margins"] = _verticals(ax, x, margins, levels, MARGIN)
    artists["points"] = canvas.scatter_classes(ax, points, labels, classes)
    if model.classes is None:
        for handle, name in zip(artists["points"], ["outlier", "inlier"], strict=False):
            handle.set_label(name)
    keys = [Line2D([], [], label="margin", **MARGIN)] if artists["margins"] else []
    return points, [*artists["points"], *keys]


def _decision_curve(ax: Any, x: np.ndarray, values: np.ndarray, has_margins: bool) -> Any:
    (curve,) = ax.plot(x, values, color=GREY, label="decision value")
    if has_margins:  # The smaller peak sets the limits, or a polynomial's tails would.
        reach = max(1.5, 1.15 * min(values.max(), -values.min()))
        ax.set_ylim(-reach, reach)
    ax.set_ylabel("decision value")
    ax.axhline(0, color=GREY, linewidth=0.5)
    return curve


def _verticals(ax: Any, x: np.ndarray, curves: Any, levels: list[float], style: Any) -> list[Any]:
    places = [
        at for curve in curves for level in levels for at in canvas.zero_crossings(x, curve - level)
    ]
    faint = {"linewidth": 0.4, "alpha": 0.4} if len(places) > MAX_BOLD_LINES else {}
    return [ax.axvline(place, zorder=2, **style | faint) for place in places]


def _draw_regression(
    drawing: Drawing,
    model: Unwrapped,
    grid: Any,
    fields: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
) -> tuple[np.ndarray, list[Any]]:
    ax = drawing.ax
    artists = drawing.artists
    (values,) = fields
    style = {"s": canvas.marker_area(len(points)), "edgecolors": "white", "linewidths": 0.5}
    if len(grid) == 2:
        both = np.r_[values.ravel(), targets]
        scale = {"cmap": COLOUR_MAP, "vmin": both.min(), "vmax": both.max()}
        artists["regions"] = ax.pcolormesh(*grid, values, rasterized=True, **scale)
        artists["points"] = [ax.scatter(*points.T, c=targets, **scale, **style)]
        label = "prediction (background) and target (points)"
        artists["colorbar"] = ax.figure.colorbar(artists["regions"], ax=ax, label=label)
        return points, []
    artists["curve"] = ax.plot(grid[0], values, label="prediction", **BOUNDARY)[0]
    handles = [artists["curve"]]
    if (width := _tube_width(model)) is not None:
        edges = (values - width, values + width)
        label = f"tube, ±{width:.3g}"
        artists["tube"] = ax.fill_between(grid[0], *edges, color=canvas.tint(0, 0.25), label=label)
        handles.append(artists["tube"])
    points = np.column_stack([points, targets])
    artists["points"] = [ax.scatter(*points.T, color=BLUE, zorder=3, **style)]
    ax.set_ylabel("target")
    return points, handles


def _tube_width(model: Unwrapped) -> float | None:
    """Return epsilon. ν-SVR fits it, and its nearest support vectors lie on the tube's edge."""
    if hasattr(model.svm, "epsilon"):
        return abs(model.target_scale) * model.svm.epsilon
    targets = model.support_targets
    if targets is None or len(targets) == 0:
        return None
    support_vectors = model.expansion.dual_form()[0]
    return float(np.abs(targets - model.expansion(support_vectors)[:, 0]).min())


def _are_support_vectors(features: Any, centres: Any) -> np.ndarray:
    """Find the support vectors by a hash of their values, so that X may hold any rows."""
    direction = np.random.default_rng(0).normal(size=features.shape[1])
    # A sparse product adds each row in the same order, where BLAS would round by its position.
    ours, theirs = (sp.csr_array(rows, dtype=float) @ direction for rows in (features, centres))
    return np.isin(ours, theirs)


@dataclass(frozen=True)
class _Slice:
    """A line or a plane along one or two columns, with the others fixed at one row's values.

    Attributes
    ----------
    columns : list of int
    points : ndarray of shape (n_rows, len(columns))
        The coordinates of the rows that are drawn.
    origin : one row in the form of X
    """

    columns: list[int]
    points: np.ndarray
    origin: Any

    def evaluate(self, function: Callable[[Any], np.ndarray], points: np.ndarray) -> np.ndarray:
        """Apply a function of the user's rows to points of shape (n_points, len(columns))."""
        width = self.origin.nnz + 2 if sp.issparse(self.origin) else self.origin.shape[1]
        size = GRID_VALUES // width + 1
        parts = np.split(points, range(size, len(points), size))
        return np.concatenate([function(self._rows(part)) for part in parts])

    def _rows(self, points: np.ndarray) -> Any:
        rows = take_rows(self.origin, np.zeros(len(points), np.intp))
        if not sp.issparse(rows):
            return _with_columns(rows, dict(zip(self.columns, points.T, strict=True)))
        chosen = sp.eye_array(rows.shape[1], format="csr")[self.columns]
        return rows - rows @ chosen.T @ chosen + sp.csr_array(points) @ chosen


def _make_slice(model: Unwrapped, X: Any, features: Any, at: Any) -> _Slice:
    names = column_names(model, X)
    columns = (
        _choose_columns(model, X, names) if features is None else _find_columns(features, names)
    )
    for column in columns:
        if not _is_number(_column(X, column)):
            raise ValueError(f"Column {names[column]!r} does not hold numbers.")
    points = np.column_stack([_column(X, column).astype(float) for column in columns])
    return _Slice(columns, points, _typical_row(X) if at is None else _given_row(X, at))


def _choose_columns(model: Unwrapped, X: Any, names: list[Any]) -> list[int]:
    """Return the columns of numbers, or the two of them that matter most."""
    usable = [at for at in range(X.shape[1]) if sp.issparse(X) or _is_number(_column(X, at))]
    if model.feature_sources is not None:  # A table model ignores ids and its target.
        read = set(model.feature_sources)
        usable = [at for at in usable if names[at] in read] or usable
    if not usable:
        raise ValueError("X has no column of numbers to draw along.")
    if len(usable) <= 2:
        return usable
    ranking = importance(model, X, max_rows=RANKED_ROWS)
    weights = dict(zip(ranking.feature_names, ranking.values, strict=True))
    ranked = sorted(usable, key=lambda at: -weights.get(names[at], 0))
    # A binary column would draw as two stripes of points, so other columns are preferred.
    varied = [at for at in ranked[:20] if len(np.unique(_column(X, at).astype(float))) > 2]
    return (varied if len(varied) > 1 else ranked)[:2]


def _find_columns(features: Any, names: list[Any]) -> list[int]:
    asked: list[Any] = [features] if np.isscalar(features) else list(features)
    columns = [names.index(name) if name in names else name for name in asked]
    for column in columns:
        if not (isinstance(column, Integral) and 0 <= int(column) < len(names)):
            raise ValueError(f"features has {column!r}, which is not a column of X.")
    if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
        raise ValueError(f"features must name one column or two different ones; got {asked}.")
    return columns


def _typical_row(X: Any) -> Any:
    """Return one row of each column's median, or of its commonest value if not a number."""
    if sp.issparse(X):
        medians = np.zeros((1, X.shape[1]))
        common = np.flatnonzero(2 * np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0])
        medians[0, common] = np.median(to_dense(X[:, common]), axis=0)
        return sp.csr_array(medians)
    row = take_rows(X, np.zeros(1, np.intp))
    columns = {at: _column(X, at) for at in range(X.shape[1])}
    places = {at: np.array([_typical_position(values)]) for at, values in columns.items()}
    if not hasattr(X, "columns"):
        return _with_columns(row, {at: X[place, at] for at, place in places.items()})
    cells = {at: take_rows(X[X.columns[at]], place) for at, place in places.items()}
    return _with_columns(row, {at: getattr(cell, "array", cell) for at, cell in cells.items()})


def _given_row(X: Any, at: Any) -> Any:
    row = at if hasattr(at, "columns") or sp.issparse(at) else np.atleast_2d(at)
    same_form = hasattr(row, "columns") == hasattr(X, "columns")
    if row.shape != (1, X.shape[1]) or not same_form:
        raise ValueError("at must be a row's position, or one row in the form of X.")
    return sp.csr_array(row) if sp.issparse(row) else row


def _column(X: Any, at: int) -> np.ndarray:
    if sp.issparse(X):
        return to_dense(X[:, [at]])[:, 0]
    return np.asarray(X[X.columns[at]] if hasattr(X, "columns") else X[:, at])


def _is_number(values: np.ndarray) -> bool:
    if values.dtype.kind == "O":
        return all(isinstance(value, int | float) for value in values)
    return values.dtype.kind in "biuf"


def _typical_position(values: np.ndarray) -> int:
    """Return the position of the median or the mode. Using a real cell keeps the column's type."""
    if _is_number(values):
        numbers = values.astype(float)
        return int(np.argsort(numbers)[(np.isfinite(numbers).sum() - 1) // 2])
    words = [str(value) for value in values]
    return words.index(Counter(words).most_common(1)[0][0])


def _with_columns(rows: Any, columns: dict[int, Any]) -> Any:
    if isinstance(rows, Table):
        return rows.with_columns(as_cells(new, rows.columns[at]) for at, new in columns.items())
    if hasattr(rows, "with_columns"):
        import polars as pl

        return rows.with_columns(pl.Series(rows.columns[at], new) for at, new in columns.items())
    if hasattr(rows, "iloc"):
        rows = rows.reset_index(drop=True)
        for at, new in columns.items():
            rows.isetitem(at, new)
        return rows
    rows = rows.astype(float if rows.dtype.kind in "biuf" else object)
    for at, new in columns.items():
        rows[:, at] = new
    return rows
