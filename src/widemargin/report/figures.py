"""The report's pictures, and the importance of the columns, from the rows that were scored."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

from widemargin import explain, plot
from widemargin.recipe.judging import Trial
from widemargin.recipe.model import PreparedModel
from widemargin.recipe.reasons import View
from widemargin.report.planes import on_best_plane, on_numbers
from widemargin.report.text import printable
from widemargin.tables import Label, Rows

# Rows × centres × columns that the importance may cost: about a second.
IMPORTANCE_WORK = 2e7
# A blend fills every feature of every point of the grid.
MAX_BLENDED_FEATURES = 1_000
NARROW, WIDE = (5.4, 4.2), (11.0, 4.0)


@dataclass
class Picture:
    """A section of the page. `png` is in base 64."""

    id: str
    title: str
    caption: str
    png: str
    wide: bool


def column_importance(trial: Trial) -> tuple[dict[str, float], str]:
    """Each column's importance, largest first, and the name of the method."""
    model, sources = trial.model, trial.model.feature_sources
    if len(trial.rows) < 2:
        return {}, ""
    cost = max(model.summary.n_centres, 1) * min(len(set(sources)), 200)
    found = explain.importance(
        View(model),
        model.encoder.apply(trial.rows),
        max_rows=int(np.clip(IMPORTANCE_WORK / cost, 10, 200)),
    )
    order = np.argsort(-found.values, kind="stable")
    return {found.feature_names[at]: float(found.values[at]) for at in order}, found.method


def pictures(trial: Trial, labels: list[Label], importance: dict[str, float]) -> Iterator[Picture]:
    """Those pictures that apply. `importance` is that of the columns, largest first."""
    known = np.flatnonzero(~np.isnan(trial.truth))
    rows, truth = trial.rows[known], trial.truth[known]
    if labels:
        truth = np.array([str(label) for label in labels])[truth.astype(int)]
    else:
        yield _residuals(truth, trial.predicted[known])
    if not sparse.issparse(rows.numbers):
        rows.numbers = np.where(np.isnan(rows.numbers), trial.model.encoder.fill, rows.numbers)
    if len(known) > 2:
        yield from _boundary(trial.model, rows, truth, importance)
        if labels and not rows.words:
            yield from _gallery(trial.model, rows, truth, trial.positions[known])
    if trial.search is not None:
        figure = Figure(WIDE, layout="constrained")
        plot.validation(trial.search, ax=figure.subplots(1, 2))
        caption = "The cross-validated score of each setting that was tried. The star was chosen."
        yield _picture("search", "Search", caption, figure)


def _residuals(truth: np.ndarray, predicted: np.ndarray) -> Picture:
    figure = Figure(NARROW, layout="constrained")
    ax = figure.subplots()
    ax.scatter(predicted, truth - predicted, s=14, alpha=0.6, color="#0072B2", linewidths=0)
    ax.axhline(0, color="#222222", linewidth=0.8)
    ax.set(xlabel="predicted", ylabel="true − predicted")
    caption = "A shapeless band around zero means that little is left to learn."
    return _picture("residuals", "Residuals", caption, figure)


def _boundary(
    model: PreparedModel, rows: Rows, truth: np.ndarray, importance: dict[str, float]
) -> Iterator[Picture]:
    """A slice along two columns of numbers if they carry the model, and else along two blends."""
    names = model.schema.number_names
    position = {name: at for at, name in reversed(list(enumerate(names)))}
    leading = [name for name in importance if name in position][:2]
    carried = sum(importance[name] for name in leading) >= sum(importance.values()) / 2
    caption = "What the model predicts, with the scored rows drawn over it."
    if not (leading and carried) and 2 <= model.summary.n_features <= MAX_BLENDED_FEATURES:
        view, points = on_best_plane(model, rows, truth)
        axes, titles = [0, 1], ["first blend of the features", "second blend"]
        caption += " This is a slice along the plane that best spreads the target."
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
    yield _picture("boundary", "Boundary" if model.target.classes else "Fit", caption, figure)


def _gallery(
    model: PreparedModel, rows: Rows, truth: np.ndarray, positions: np.ndarray
) -> Iterator[Picture]:
    """The worst mistakes, if the rows turn out to be images."""
    view = on_numbers(model, rows)
    numbers = rows.numbers
    side = round(numbers.shape[1] ** 0.5)
    if side**2 != numbers.shape[1] or not set(truth) & set(view.classes_):
        return
    figure = Figure(NARROW, layout="constrained")
    ax = figure.subplots()
    drawn = plot.mistakes(view, numbers, truth, ax=[Figure().subplots(), ax]).artists
    if "images" in drawn:
        for text, row in zip(ax.texts, drawn["rows"], strict=True):
            text.set_text(f"{text.get_text().splitlines()[0]}\nrow {positions[row] + 1}")
        ax.set_title("")
        caption = "The images that the model was surest of and got wrong: true → predicted."
        yield _picture("images", "Worst mistakes", caption, figure)


def _picture(id: str, title: str, caption: str, figure: Figure) -> Picture:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=130, bbox_inches="tight")
    wide = figure.get_figwidth() > NARROW[0]
    return Picture(id, title, caption, base64.b64encode(png.getvalue()).decode(), wide)
