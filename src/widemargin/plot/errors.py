"""The plot of a model's errors: all of them in one panel, and the worst rows in another."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import colormaps
from sklearn.metrics import confusion_matrix
from sklearn.utils import check_scalar

from widemargin.arrays import count_rows, take_rows, to_dense
from widemargin.explain.contrasts import decision_values
from widemargin.explain.inputs import row_index, sample_rows
from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, GREY, INK, ORANGE, Drawing, text
from widemargin.unwrap import Unwrapped

# The confusion matrix has room for the counts of this many classes, and for this many names.
MAX_COUNTED_CLASSES, MAX_NAMED_CLASSES = 12, 30
# Rows are taken for square images if they are at least this many pixels wide, and if neighbouring
# pixels differ by under this fraction of what distant ones do. In a table that ratio is about 1.
MIN_IMAGE_SIDE = 7
MAX_ROUGHNESS = 0.75


def mistakes(
    model: Any, X: Any, y: Any, *, top: int = 12, image_shape: Any = "auto", ax: Any = None
) -> Drawing:
    """Draw the confusion matrix, and the rows that the model gets most confidently wrong.

    A regression gets its predictions against the targets, and its largest errors.

    Parameters
    ----------
    model : fitted estimator, search or Pipeline
    X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        For novelty detection, 1 for inliers and -1 for outliers. Rows with none are left out.
    top : int, default=12
        The most rows to show.
    image_shape : "auto", None, (height, width) or (height, width, 3), default="auto"
        Show the rows as pictures. "auto" recognises square grey ones, and None shows bars.
    ax : Axes or two Axes, default=None
        One axes is divided in two.

    Returns
    -------
    Drawing
        With "matrix" (or "points"), "bars" (or "images"), and "rows": the positions of those shown.
    """
    check_scalar(top, "top", Integral, min_val=1)
    model, X = canvas.unwrap_for_plot(model, X)
    labelled, truth = canvas.known_targets(model, y, count_rows(X))
    index = row_index(X)[labelled]
    X = take_rows(X, labelled)
    predicted = model.predict(X)
    shape = _image_shape(X, image_shape)
    if model.is_regression:
        wrong = np.arange(len(truth))
        sizes = np.abs(predicted - truth)
        measure = "absolute error"
    else:
        known = [-1, 1] if model.classes is None else model.classes.tolist()
        codes = {label: at for at, label in enumerate(dict.fromkeys(known + truth.tolist()))}
        if not set(truth.tolist()) & set(known):
            raise ValueError(f"None of the labels in y is one of the model's, {known}.")
        wrong = np.flatnonzero(predicted != truth)
        sizes = _confidence(model, X, wrong, predicted, truth)
        measure = "decision value for the wrong class"
    order = np.argsort(-sizes, kind="stable")[:top]
    rows = wrong[order]

    drawing = canvas.panels(ax, 2, size=(10.5, 4.6))
    left, right = drawing.axes
    artists = drawing.artists
    if model.is_regression:
        style = {"s": canvas.marker_area(len(truth)), "color": BLUE, "linewidths": 0, "alpha": 0.6}
        artists["points"] = left.scatter(predicted, truth, rasterized=True, **style)
        left.axline((truth.mean(), truth.mean()), slope=1, color=INK, linewidth=0.8)
        left.set_title(f"Mean absolute error {sizes.mean():.3g}")
    else:
        both = ([codes[label] for label in labels.tolist()] for labels in (truth, predicted))
        artists["matrix"] = _draw_confusion_matrix(
            left, confusion_matrix(*both, labels=range(len(codes))), codes
        )
        left.set_title(f"{len(wrong):,} of {len(truth):,} rows wrong")
    left.set(xlabel="predicted", ylabel="true")
    artists["rows"] = labelled[rows]
    outcomes = [f"{text(truth[row])} → {text(predicted[row])}" for row in rows]
    names = [f"row {text(index[row])}" for row in rows]
    right.set_title("The worst, true → predicted" if len(rows) else "No mistakes")
    if len(rows) == 0:
        right.set_axis_off()
    elif shape is None:
        lines = [f"{name}: {outcome}" for name, outcome in zip(names, outcomes, strict=True)]
        artists["bars"] = canvas.bars(right, lines, sizes[order], ORANGE)
        right.set_xlabel(measure)
    else:
        images = np.asarray(to_dense(take_rows(X, rows)), float).reshape(-1, *shape)
        artists["images"] = _draw_images(right, images, outcomes, names)
    return drawing


def _confidence(
    model: Unwrapped, X: Any, wrong: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """Return by how much the predicted class beats the true one, or else the runner-up."""
    if len(wrong) == 0:
        return np.empty(0)
    features = model.transform(take_rows(X, wrong))
    values = np.abs(decision_values(model, features))
    known = [] if model.classes is None else model.classes.tolist()
    if len(seen := np.flatnonzero([label in known for label in truth[wrong].tolist()])):
        features = take_rows(features, seen)
        sides = list(zip(predicted[wrong[seen]], truth[wrong[seen]], strict=True))
        values[seen] = decision_values(model, features, sides)
    return values


def _draw_confusion_matrix(ax: Any, counts: np.ndarray, classes: Any) -> Any:
    """Colour only the mistakes, which would not show on the scale of the correct predictions."""
    right = np.eye(len(counts), dtype=bool)
    errors = np.ma.masked_array(counts, right)
    darkest = max(errors.max(), 1)
    colours = colormaps["Oranges"].with_extremes(bad="#e4e4e4", under="white")
    image = ax.imshow(errors, colours, vmin=0.01, vmax=darkest * 1.15, aspect="auto")
    if len(counts) <= MAX_COUNTED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if row != column and count > 0.7 * darkest else INK if count else GREY
            ax.text(column, row, count, ha="center", va="center", color=ink, fontsize="small")
    else:
        ax.figure.colorbar(image, ax=ax, label="mistakes")
    places = range(0, len(counts), -(-len(counts) // MAX_NAMED_CLASSES))
    names = [text(label) for label in classes][:: places.step]
    slanted = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 40 else {}
    ax.set_xticks(places, names, fontsize="small", **slanted)
    ax.set_yticks(places, names, fontsize="small")
    return image


def _image_shape(X: Any, asked: Any) -> tuple[int, ...] | None:
    shape = getattr(X, "shape", (0,))[1:]
    if asked is None or hasattr(X, "by_index"):  # A LIBSVM file does not give its width.
        return None
    if not isinstance(asked, str):
        if math.prod(asked) != math.prod(shape) or tuple(asked[2:]) not in ((), (3,)):
            raise ValueError(f"Rows of shape {shape} cannot be images of shape {tuple(asked)}.")
        return tuple(asked)
    if len(shape) == 2 or shape[2:] == (3,):
        return shape
    side = math.isqrt(math.prod(shape))
    if side < MIN_IMAGE_SIDE or shape != (side * side,):
        return None
    rows = take_rows(X, sample_rows(count_rows(X), 50, 0))
    if hasattr(rows, "columns") and np.asarray(rows).dtype.kind not in "biuf":
        return None
    images = np.asarray(to_dense(rows), float).reshape(-1, side, side)
    near, far = (np.abs(images - np.roll(images, gap, axis=1)).mean() for gap in (1, side // 2))
    return (side, side) if near < MAX_ROUGHNESS * far else None


def _draw_images(ax: Any, images: np.ndarray, outcomes: list[str], names: list[str]) -> list[Any]:
    images = (images - images.min()) / (np.ptp(images) or 1)
    n_columns = math.ceil(math.sqrt(len(images)))
    height = images.shape[1] / images.shape[2]
    pitch, drawn = height + 0.55, []
    for at, image in enumerate(images):
        x = 1.15 * (at % n_columns)
        y = pitch * (at // n_columns)
        drawn.append(ax.imshow(image, "gray_r", vmin=0, vmax=1, extent=(x, x + 1, y + height, y)))
        caption = f"{outcomes[at]}\n{names[at]}"
        ax.text(x + 0.5, y + height + 0.04, caption, ha="center", va="top", fontsize="small")
    ax.set(xlim=(-0.1, 1.15 * n_columns), ylim=(pitch * -(-len(images) // n_columns), -0.1))
    ax.set_axis_off()
    return drawn
