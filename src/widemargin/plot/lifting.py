"""A plot of the kernel trick: add one feature, and separate the classes by a hyperplane.

With the added feature h(x), a linear SVM finds  w·x + v h(x) + b = 0.  That is flat in the lifted
space, and curved once it is projected back onto x.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from widemargin.estimators import SVC
from widemargin.kernels import RBF
from widemargin.plot import canvas
from widemargin.plot.canvas import BOUNDARY, GREY, INK, MARGIN, Drawing, text

Height = Callable[[np.ndarray], np.ndarray]
PROJECTION: canvas.Style = {"color": INK, "linewidth": 1.2, "linestyle": ":"}


def lift(
    X: Any,
    y: Any,
    *,
    by: str | Height = "polynomial",
    landmark: Any = None,
    gamma: float | None = None,
    C: float = 1000.0,
    ax: Any = None,
) -> Drawing:
    """Lift one feature to two, or two to three, and draw the hyperplane between two classes.

    The original rows lie on the floor, with the hyperplane's projection among them.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows,), (n_rows, 1) or (n_rows, 2)
    y : array-like of shape (n_rows,)
    by : {"polynomial", "rbf"} or callable, default="polynomial"
        The added feature: the sum of the squares, the similarity to `landmark`, or a function
        from an array like X to one number for each row, such as ``lambda X: X[:, 0] * X[:, 1]``.
    landmark : array-like of shape (n_features,), default=None
        By default the mean of the more compact class.
    gamma : float, default=None
        Of the similarity; by default 1 over the features' total variance.
    C : float, default=1000
        Of the linear SVM, which is fitted to the standardised lifted rows.
    ax : Axes, default=None
        For two features, a flat axes is replaced by a three-dimensional one.

    Returns
    -------
    Drawing
        With "surface", "points", "floor", "plane", "projection", "support_vectors" and "legend".
    """
    given = list(X.columns) if hasattr(X, "columns") else [getattr(X, "name", None)]
    X = check_array(X, ensure_2d=False, dtype=np.float64)
    X = X.reshape(len(X), -1)
    if X.shape[1] > 2:
        raise ValueError(f"lift draws one or two features, but X has {X.shape[1]}.")
    labels = column_or_1d(y)
    check_consistent_length(X, labels)
    if len(classes := np.unique(labels).tolist()) != 2:
        raise ValueError(f"lift separates two classes, but y has {len(classes)}.")
    plain = ["x"] if X.shape[1] == 1 else ["x0", "x1"]
    names = plain if given == [None] else [text(name) for name in given]
    height, title = _height(by, X, labels, names, landmark, gamma)

    lifted = np.column_stack([X, height(X)])
    scaler = StandardScaler().fit(lifted)
    model = SVC(kernel="linear", C=C).fit(scaler.transform(lifted), labels)
    weights = model.coef_[0] / scaler.scale_
    plane = np.r_[weights, model.intercept_[0] - weights @ scaler.mean_]

    drawing = canvas.panels(ax, size=(6.4, 4.6 if X.shape[1] == 1 else 5.6))
    low, high = canvas.padded_range(lifted[:, -1], 2)
    limits = low - (0.12 if X.shape[1] == 1 else 0.7) * (high - low), high
    if X.shape[1] == 1:
        keys = _draw_line(drawing, X, height, plane, limits)
        style = {}
        drawing.ax.set(xlabel=names[0], ylabel=title, ylim=limits)
    else:
        keys = _draw_plane(drawing, X, height, plane, limits)
        style = {"depthshade": False}
        drawing.ax.set(xlabel=names[0], ylabel=names[1], zlabel=title, zlim=limits)
    ax, artists = drawing.ax, drawing.artists
    floor = np.column_stack([X, np.full(len(X), limits[0])])
    artists["floor"] = canvas.scatter_classes(
        ax, floor, labels, classes, alpha=0.6, clip_on=False, **style
    )
    artists["points"] = canvas.scatter_classes(ax, lifted, labels, classes, **style)
    artists["support_vectors"] = canvas.circle_support_vectors(
        ax, lifted[model.support_], len(X), **style
    )
    keys.append(Line2D([], [], label="projection", **PROJECTION))
    artists["legend"] = canvas.legend(ax, [*artists["points"], artists["support_vectors"], *keys])
    return drawing


def _height(
    by: Any, X: np.ndarray, labels: np.ndarray, names: list[str], landmark: Any, gamma: Any
) -> tuple[Height, str]:
    """Return the added feature and its name."""
    if callable(by):
        return lambda rows: np.reshape(by(rows), len(rows)), "added feature"
    if by == "polynomial":
        return lambda rows: (rows**2).sum(axis=1), " + ".join(f"{name}²" for name in names)
    if by != "rbf":
        raise ValueError(f"by must be 'polynomial', 'rbf' or a function; got {by!r}.")
    if landmark is None:
        members = (X[labels == label] for label in np.unique(labels))
        landmark = min(members, key=lambda rows: rows.var(axis=0).sum()).mean(axis=0)
    landmark = np.reshape(landmark, (1, -1))
    if landmark.shape[1] != X.shape[1]:
        raise ValueError(f"landmark has {landmark.shape[1]} values for {X.shape[1]} feature(s).")
    kernel = RBF(1 / (X.var(axis=0).sum() or 1) if gamma is None else gamma)
    place = ", ".join(f"{value:.3g}" for value in landmark[0])
    return lambda rows: kernel(rows, landmark)[:, 0], f"similarity to ({place})"


def _signed(plane: np.ndarray, *coordinates: np.ndarray) -> np.ndarray:
    return plane[-1] + sum(w * values for w, values in zip(plane[:-1], coordinates, strict=True))


def _draw_line(
    drawing: Drawing, X: np.ndarray, height: Height, plane: np.ndarray, limits: tuple[float, float]
) -> list[Any]:
    ax = drawing.ax
    artists = drawing.artists
    x = canvas.padded_range(X, 600)
    curve = height(x[:, None])
    artists["surface"] = ax.plot(x, curve, color=GREY, linewidth=1)[0]
    grid = np.meshgrid(x[[0, -1]], limits)
    values = _signed(plane, *grid)
    reach = np.abs(values).max() + 1
    ax.contourf(
        *grid, values, [-reach, 0, reach], colors=[canvas.tint(0), canvas.tint(1)], zorder=0
    )
    artists["plane"] = canvas.contours(ax, grid, [values], [0.0], BOUNDARY)
    artists["margins"] = canvas.contours(ax, grid, [values], [-1.0, 1.0], MARGIN)
    cuts = canvas.zero_crossings(x, _signed(plane, x, curve))
    artists["projection"] = ax.vlines(cuts, limits[0], np.interp(cuts, x, curve), **PROJECTION)
    ax.set_xlim(x[0], x[-1])
    return [Line2D([], [], label="cut", **BOUNDARY)]


def _draw_plane(
    drawing: Drawing, X: np.ndarray, height: Height, plane: np.ndarray, limits: tuple[float, float]
) -> list[Any]:
    ax, artists = drawing.ax, drawing.artists
    if ax.name != "3d":
        figure = ax.figure
        place = ax.get_subplotspec() or ax.get_position()
        ax.remove()
        add = figure.add_axes if hasattr(place, "bounds") else figure.add_subplot
        ax = drawing.axes[0] = add(place, projection="3d")
    ax.computed_zorder = False
    ax.view_init(elev=14, azim=-58)
    ax.set_box_aspect((4, 4, 3.6))
    ax.locator_params(nbins=5)
    grid = np.meshgrid(*(canvas.padded_range(values, 81) for values in X.T))
    surface = height(np.column_stack([axis.ravel() for axis in grid])).reshape(grid[0].shape)
    values = _signed(plane, *grid, surface)

    def visible(heights: np.ndarray) -> np.ndarray:
        return np.where((limits[0] <= heights) & (heights <= limits[1]), heights, np.nan)

    artists["surface"] = ax.plot_wireframe(
        *grid, visible(surface), rstride=8, cstride=8, color=GREY, linewidth=0.4, zorder=1
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # The added feature's weight may be 0.
        cut = -_signed(plane, *grid, np.zeros(1)) / plane[2]
    artists["plane"] = ax.plot_surface(
        *grid, visible(cut), color=INK, alpha=0.2, shade=False, linewidth=0, zorder=2
    )
    artists["projection"] = canvas.contours(ax, grid, [values], [0.0], PROJECTION, offset=limits[0])
    return [Patch(color=INK, alpha=0.2, label="cut")]
