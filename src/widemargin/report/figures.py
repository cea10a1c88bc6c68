"""The pictures of the model itself: its boundary, the images that it misreads, and its search."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

from widemargin import plot
from widemargin.recipe.prediction import Predictor
from widemargin.report.evidence import Evidence
from widemargin.report.planes import on_best_plane, on_numbers
from widemargin.report.sections import NARROW, WIDE, Section, picture
from widemargin.report.text import printable
from widemargin.tables import Rows

# A blend fills every feature of every point of the grid.
MAX_BLENDED_FEATURES = 1_000


def pictures(evidence: Evidence, importance: dict[str, float]) -> Iterator[Section]:
    """Those pictures that apply. `importance` is that of the columns, largest first."""
    test = evidence.test
    labels = evidence.scores.labels
    rows, truth = test.rows, test.y
    if labels:
        truth = np.array([str(label) for label in labels])[truth.astype(int)]
    if not sparse.issparse(rows.numbers) and np.isnan(rows.numbers).any():
        filled = np.where(
            np.isnan(rows.numbers), evidence.model.transformer.encoder_.fill, rows.numbers
        )
        rows = replace(rows, numbers=filled)
    if len(rows) > 2:
        if labels and not rows.words:
            yield from _gallery(evidence.model, rows, truth, test.positions)
        yield from _boundary(evidence.model, rows, truth, importance)
    # A sum of kernels takes its parameters from those of its parts, and so has nothing to draw.
    if evidence.search is not None and len(evidence.search.cv_results_["params"]) > 1:
        figure = Figure(WIDE, layout="constrained")
        plot.validation(evidence.search, ax=figure.subplots(1, 2))
        caption = "The cross-validated score of each setting that was tried. The star was chosen."
        yield picture("search", "Search", caption, figure)


def _boundary(
    model: Predictor, rows: Rows, truth: np.ndarray, importance: dict[str, float]
) -> Iterator[Section]:
    """A slice along two columns of numbers if they carry the model, and else along two blends."""
    names = model.schema.number_names
    position = {name: at for at, name in reversed(list(enumerate(names)))}
    leading = [name for name in importance if name in position][:2]
    carried = sum(importance[name] for name in leading) >= sum(importance.values()) / 2
    caption = "What the model predicts, with the scored rows drawn over it."
    if (
        not (leading and carried)
        and 2 <= model.explainer().background.shape[1] <= MAX_BLENDED_FEATURES
    ):
        view, points = on_best_plane(model, rows, truth)
        axes, titles = [0, 1], ["first blend of the features", "second blend"]
        caption += " This is a slice along the plane that best spreads the rows."
    elif leading:
        view = on_numbers(model, rows)
        points = rows.numbers
        axes = [position[name] for name in leading]
        titles = leading
        if len(importance) > len(axes):
            caption += " This is a slice, with the other columns held fixed."
    else:
        return
    if len(importance) > len(axes):
        caption += " The rows lie off it, so their predictions can differ."
    figure = Figure(NARROW, layout="constrained")
    ax = figure.subplots()
    plot.boundary(view, points, truth, features=axes, resolution=120, max_points=400, ax=ax)
    ax.set_title("")
    for axis, title in zip([ax.xaxis, ax.yaxis], titles, strict=False):
        axis.set_label_text(printable(title, 45), parse_math=False)
    yield picture(
        "boundary", "Fit" if model.target.task == "regression" else "Boundary", caption, figure
    )


def _gallery(
    model: Predictor, rows: Rows, truth: np.ndarray, positions: np.ndarray
) -> Iterator[Section]:
    """The worst mistakes, if the rows turn out to be images."""
    view = on_numbers(model, rows)
    numbers = rows.numbers
    side = round(numbers.shape[1] ** 0.5)
    if side**2 != numbers.shape[1] or not set(truth) & set(
        map(str, np.array(model.target.classes))
    ):
        return
    figure = Figure(NARROW, layout="constrained")
    ax = figure.subplots()
    drawn = plot.mistakes(view, numbers, truth, ax=[Figure().subplots(), ax]).artists
    if "images" in drawn:
        for text, row in zip(ax.texts, drawn["rows"], strict=True):
            text.set_text(f"{text.get_text().splitlines()[0]}\nrow {positions[row] + 1}")
        ax.set_title("")
        caption = "The images that the model was surest of and got wrong: true → predicted."
        yield picture("images", "Misread images", caption, figure)
