"""The fitted function over one or two features: regions, boundary, margins and tube."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows
from widemargin.estimators import pairs
from widemargin.explain.contrasts import decision_values
from widemargin.explain.rows import is_table, row_index, sample_rows
from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, BOUNDARY, GREY, MARGIN, SCALE, Drawing, text
from widemargin.plot.slices import Slice
from widemargin.unwrap import Unwrapped

MOST_BOLD_LINES = 8  # across a curve: more would hide it
RESOLUTIONS = 50, 200
PROBE_RESOLUTION = 12
GRID_WORK = 6e9  # grid points × stored values of the centres: about half a second
CURVE_STEPS = 4  # times the resolution: a curve is cheap, and may be narrow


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
    seen = model.transform(X_shown)
    held = "typical values" if at is None else "one row's values"
    if isinstance(at, Integral):
        at = take_rows(X, np.array([canvas.check_position(at, "at", count_rows(X))]))
    cut = Slice(model, X_shown, features, at)
    if at is None and cut.n_fixed and _misses_boundary(model, cut):
        nearest = np.abs(decision_values(model, seen)).argmin(keepdims=True)
        cut = Slice(model, X_shown, cut.names, take_rows(X_shown, nearest))
        held = f"the closest call, row {text(row_index(X)[shown[nearest[0]]])}"
    if resolution is None:
        affordable = (GRID_WORK / max(getattr(model.expansion.centres, "size", 0), 1)) ** 0.5
        resolution = int(np.clip(affordable, *RESOLUTIONS))
    grid, fields = _survey(model, cut, resolution)

    drawing = canvas.panels(ax)
    draw = _regression if model.is_regression else _classes
    points, handles = draw(drawing, model, grid, fields, cut.points, labels)
    if (ringed := _are_centres(seen, model.expansion.dual_form()[0])).any():
        drawing.artists["support_vectors"] = canvas.ring(drawing.ax, points[ringed], len(points))
        handles.append(drawing.artists["support_vectors"])
    drawing.ax.set(xlabel=text(cut.names[0]), xlim=(grid[0].min(), grid[0].max()))
    if len(grid) == 2:
        drawing.ax.set(ylabel=text(cut.names[1]), ylim=(grid[1].min(), grid[1].max()))
    if cut.n_fixed:
        others = "1 other column" if cut.n_fixed == 1 else f"{cut.n_fixed} other columns"
        drawing.ax.set_title(f"Slice with {others} at {held}")
    if handles:
        drawing.artists["legend"] = canvas.legend(drawing.ax, handles)
    return drawing


def _survey(model: Unwrapped, cut: Slice, resolution: int) -> tuple[Any, np.ndarray]:
    """Return a grid over the slice, and each column of `_summarise` in the grid's shape."""
    steps = resolution * (CURVE_STEPS if len(cut.columns) == 1 else 1)
    grid = np.meshgrid(*(canvas.span(values, steps) for values in cut.points.T))
    outputs = cut.evaluate(
        lambda rows: _summarise(model, model.transform(rows)),
        np.column_stack([axis.ravel() for axis in grid]),
    )
    return grid, outputs.T.reshape(-1, *grid[0].shape)


def _misses_boundary(model: Unwrapped, cut: Slice) -> bool:
    """Among many features, two alone seldom change a typical row's class."""
    if model.is_regression:
        return False
    first, *others = _survey(model, cut, PROBE_RESOLUTION)[1]
    return len(np.unique(first if others else first >= 0)) == 1


def _summarise(model: Unwrapped, features: Any) -> np.ndarray:
    """Return the one output; or with many classes the winner, and each class's least lead."""
    if model.classes is None or len(model.classes) == 2:
        return model.expansion(features)
    first, second = pairs.class_pairs(len(model.classes))
    parts = []
    for batch in model.expansion.batches(features):
        decisions = model.expansion.evaluate(batch)[0]
        leads = [
            np.r_[decisions[first == code], -decisions[second == code]].min(axis=0)
            for code in range(len(model.classes))
        ]
        parts.append(np.column_stack([model.winners(decisions), *leads]))
    return np.concatenate(parts)


def _classes(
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
        winners, leads = fields[0] >= 0, fields
        levels = [] if model.classes is None else [-1.0, 1.0]
    else:
        winners, leads = fields[0], fields[1:]
        levels = [1.0]
    shading = {"cmap": ListedColormap(tints), "vmin": -0.5, "vmax": len(tints) - 0.5, "zorder": 0}
    if len(grid) == 2:
        artists["regions"] = ax.pcolormesh(*grid, winners, rasterized=True, **shading)
        artists["boundary"] = canvas.contours(ax, grid, leads, [0.0], BOUNDARY)
        artists["margins"] = canvas.contours(ax, grid, leads, levels, MARGIN)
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
        artists["boundary"] = _verticals(ax, x, leads, [0.0], BOUNDARY)
        artists["margins"] = _verticals(ax, x, leads, levels, MARGIN)
    artists["points"] = canvas.scatter_classes(ax, points, labels, classes)
    if model.classes is None:
        for handle, name in zip(artists["points"], ["outlier", "inlier"], strict=False):
            handle.set_label(name)
    keys = [Line2D([], [], label="margin", **MARGIN)] if artists["margins"] else []
    return points, [*artists["points"], *keys]


def _decision_curve(ax: Any, x: np.ndarray, values: np.ndarray, has_margins: bool) -> Any:
    (curve,) = ax.plot(x, values, color=GREY, label="decision value")
    if has_margins:  # A polynomial's tails would flatten the rest, so the lower peak decides.
        reach = max(1.5, 1.15 * min(values.max(), -values.min()))
        ax.set_ylim(-reach, reach)
    ax.set_ylabel("decision value")
    ax.axhline(0, color=GREY, linewidth=0.5)
    return curve


def _verticals(ax: Any, x: np.ndarray, curves: Any, levels: list[float], style: Any) -> list[Any]:
    places = [
        at for curve in curves for level in levels for at in canvas.crossings(x, curve - level)
    ]
    faint = {"linewidth": 0.4, "alpha": 0.4} if len(places) > MOST_BOLD_LINES else {}
    return [ax.axvline(place, zorder=2, **style | faint) for place in places]


def _regression(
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
        scale = {"cmap": SCALE, "vmin": both.min(), "vmax": both.max()}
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
    """ν-SVR fits its width, and its nearest support vectors lie on the tube's edge."""
    if hasattr(model.svm, "epsilon"):
        return abs(model.target_scale) * model.svm.epsilon
    targets = model.support_targets
    if targets is None or len(targets) == 0:
        return None
    support_vectors = model.expansion.dual_form()[0]
    return float(np.abs(targets - model.expansion(support_vectors)[:, 0]).min())


def _are_centres(features: Any, centres: Any) -> np.ndarray:
    """Match rows by a fingerprint of their values, so that X may be any rows in any order."""
    direction = np.random.default_rng(0).normal(size=features.shape[1])
    # A sparse product adds each row in the same order, where BLAS would round by its position.
    ours, theirs = (sp.csr_array(rows, dtype=float) @ direction for rows in (features, centres))
    return np.isin(ours, theirs)
