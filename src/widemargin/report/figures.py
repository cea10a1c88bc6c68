"""The pictures of the model itself: its boundary, the images that it misreads, and its search."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from widemargin import plot
from widemargin.recipe.prediction import Predictor
from widemargin.report.evidence import Evidence
from widemargin.report.sections import NARROW, WIDE, Section, picture
from widemargin.report.text import printable
from widemargin.tables import Rows
from widemargin.unwrap import Unwrapped

# A slice holds the other columns fixed, so it shows the model only if those matter little. Its own
# columns must have this share of the importance.
MIN_SLICE_SHARE = 0.75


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
        caption = (
            "The cross-validated score of each setting that was tried, with a star on the chosen "
            "one. A larger C or gamma fits the training rows more closely, and too large a one "
            "overfits. The star's score is optimistic, since it was chosen from many."
        )
        if evidence.model.target.classes:
            caption += " A search by log loss may choose a setting whose score is not the highest."
        yield picture("search", "Search", caption, figure)


def _boundary(
    model: Predictor, rows: Rows, truth: np.ndarray, importance: dict[str, float]
) -> Iterator[Section]:
    """The model along its one or two leading columns of numbers, if those all but decide it."""
    position = {name: at for at, name in reversed(list(enumerate(model.schema.number_names)))}
    vectors = {column.name for column in model.schema.columns if column.kind == "vector"}
    leading = [name for name in importance if name in position and name not in vectors][:2]
    if sum(importance[name] for name in leading) < MIN_SLICE_SHARE:
        return
    caption = "What the model predicts, with the scored rows drawn over it."
    if len(importance) > len(leading):
        caption += (
            " The other columns are held at typical values, so a row's own prediction can differ"
            " from that of its place in the picture."
        )
    figure = Figure(NARROW, layout="constrained")
    ax = figure.subplots()
    view, axes = _on_numbers(model, rows), [position[name] for name in leading]
    plot.boundary(view, rows.numbers, truth, features=axes, resolution=120, max_points=400, ax=ax)
    ax.set_title("")
    for axis, title in zip([ax.xaxis, ax.yaxis], leading, strict=False):
        axis.set_label_text(printable(title, 45), parse_math=False)
    yield picture(
        "boundary",
        "Fit" if model.target.task == "regression" else "Decision boundary",
        caption,
        figure,
    )


def _gallery(
    model: Predictor, rows: Rows, truth: np.ndarray, positions: np.ndarray
) -> Iterator[Section]:
    """The worst mistakes, if the rows turn out to be images."""
    view = _on_numbers(model, rows)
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
        caption = "The model's most confident mistakes: true → predicted."
        yield picture("images", "Misread images", caption, figure)


def _on_numbers(model: Predictor, rows: Rows) -> Unwrapped:
    """The model as a function of the unscaled numbers, with each category at its mode."""
    typical = {name: np.bincount(words.codes).argmax() for name, words in rows.words.items()}

    def encode(numbers: Any) -> Any:
        words = {
            name: replace(rows.words[name], codes=np.full(numbers.shape[0], code))
            for name, code in typical.items()
        }
        return model.transformer.encode(Rows(numbers, words))

    view = model.explainer().model.with_transformers(FunctionTransformer(encode))
    # The labels become text, since the scored rows may have labels of another type.
    classes = None if view.classes is None else view.classes.astype(str)
    return replace(view, classes=classes, table_model=None, feature_sources=None)
