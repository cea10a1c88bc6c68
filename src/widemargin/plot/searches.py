"""A search's scores: the C × gamma heat map, and overfitting along gamma."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, INK, ORANGE, SCALE, Drawing, text

MOST_TICKS = 8
FLOOR_QUANTILE = 0.25  # hopeless cells would use up the colours that tell the good ones apart


def validation(search: Any, *, metric: str | None = None, ax: Any = None) -> Drawing:
    """Draw a search's validation scores over C and gamma, and its two scores along gamma.

    Cells that were not tried stay blank. Where other parameters were searched too, each cell
    shows its best. A search without gamma is drawn along C.

    Parameters
    ----------
    search : fitted SVCCV, SVRCV or scikit-learn search, alone or at the end of a Pipeline
        The training curve needs its ``mean_train_score``.
    metric : str, default=None
        Which score to draw, if the search had several; by default the one that it refits on.
    ax : Axes or two Axes, default=None
        One axes is divided in two.

    Returns
    -------
    Drawing
        With "scores", "best", "colorbar", "validation", "legend" and, if known, "training".
    """
    if hasattr(search, "trial"):  # the model of `widemargin.train`
        search = getattr(search.trial, "search", None)
        if search is None:
            raise ValueError("This model holds no search: it needed none, or was saved and loaded.")
    while isinstance(search, Pipeline):
        search = search[-1]
    if not hasattr(search, "cv_results_"):
        check_is_fitted(search)
        raise TypeError(f"Expected a search with cv_results_; got {type(search).__name__}.")
    results, refit = search.cv_results_, getattr(search, "refit", None)
    metric = metric or (refit if isinstance(refit, str) else "score")
    if f"mean_test_{metric}" not in results:
        known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        raise ValueError(f"metric must be one of {known}; got {metric!r}.")
    scores = np.asarray(results[f"mean_test_{metric}"], float)
    if not np.isfinite(scores).any():
        raise ValueError("The search has no finite score.")
    best = getattr(search, "best_index_", None) if metric in ("score", refit) else None
    best = int(np.nanargmax(scores) if best is None else best)

    names = ["C" if _keys(results, "C") or not _keys(results, "nu") else "nu", "gamma"]
    if not any(_keys(results, name) for name in names):
        raise ValueError("The search tried neither C nor gamma.")
    (row_values, rows), (column_values, columns) = (_levels(results, name) for name in names)
    if len(column_values) == 1:
        names, row_values, rows, column_values, columns = (
            names[::-1], column_values, columns, row_values, rows
        )  # fmt: skip
    cells = np.full((len(row_values), len(column_values)), -1)
    for candidate in [*np.argsort(scores, kind="stable"), best]:  # the better overwrite the worse
        if np.isfinite(scores[candidate]):
            cells[rows[candidate], columns[candidate]] = candidate
    grid = np.where(cells >= 0, scores[cells], np.nan)

    drawing = canvas.panels(ax, 2, size=(10.5, 4.2))
    (heat, curves), artists = drawing.axes, drawing.artists
    floor = np.nanquantile(grid, FLOOR_QUANTILE)
    floor = floor if floor < np.nanmax(grid) else np.nanmin(grid)
    colours = colormaps[SCALE].with_extremes(bad="white")
    artists["scores"] = heat.imshow(grid, colours, vmin=floor, origin="lower", aspect="auto")
    star = {"marker": "*", "markersize": 14, "color": "white", "markeredgecolor": INK}
    artists["best"] = heat.plot(columns[best], rows[best], **star)[0]
    artists["colorbar"] = heat.figure.colorbar(
        artists["scores"], ax=heat, extend="min" if np.nanmin(grid) < floor else "neither"
    )
    heat.set(title=f"Validation {text(metric)}, best {scores[best]:.4g}", xlabel=names[1])
    heat.set_ylabel("" if row_values == [None] else names[0])
    _ticks(heat.xaxis, column_values)
    _ticks(heat.yaxis, row_values)

    line, title = cells[rows[best]], f"At {names[0]} = {_short(row_values[rows[best]])}"
    if 2 * (line >= 0).sum() <= len(line):  # an automatic search may have left this row early
        line = cells[np.nan_to_num(grid, nan=-np.inf).argmax(axis=0), np.arange(len(line))]
        title = f"At the best {names[0]} for each {names[1]}"
    tried = np.flatnonzero(line >= 0)
    numeric = all(isinstance(value, Real) and 0 < float(value) < np.inf for value in column_values)
    x = np.array(column_values if numeric else range(len(line)))
    for name, key, style in [
        ("training", "train", {"color": ORANGE, "marker": "^", "linestyle": "--"}),
        ("validation", "test", {"color": BLUE, "marker": "o"}),
    ]:
        means = np.asarray(results.get(f"mean_{key}_{metric}", scores * np.nan), float)[line[tried]]
        if np.isfinite(means).any():
            artists[name] = curves.plot(x[tried], means, label=name, markersize=4, **style)[0]
    curves.plot(x[columns[best]], scores[best], **star)
    curves.set(xlabel=names[1], ylabel=text(metric), title="" if row_values == [None] else title)
    if numeric:
        curves.set_xscale("log")
    else:
        _ticks(curves.xaxis, column_values)
    lines = [artists[name] for name in ("training", "validation") if name in artists]
    artists["legend"] = canvas.legend(curves, lines)
    return drawing


def _keys(results: dict[str, Any], name: str) -> list[str]:
    """Return the columns for a parameter, however deep in a pipeline or a kernel it lies."""
    return [key for key in results if key == f"param_{name}" or key.endswith(f"__{name}")]


def _levels(results: dict[str, Any], name: str) -> tuple[list[Any], np.ndarray]:
    """Return a parameter's distinct values, in order, and each candidate's place among them."""
    keys = _keys(results, name)
    count = len(next(iter(results.values())))
    values = np.ma.asarray(results[keys[0]], object).tolist() if keys else [None] * count
    numbers = sorted({value for value in values if isinstance(value, Real)}, key=float)
    levels = [*numbers, *dict.fromkeys(value for value in values if not isinstance(value, Real))]
    return levels, np.array([levels.index(value) for value in values])


def _short(value: Any) -> str:
    if isinstance(value, Real):
        return f"{value:.0f}" if 100 <= float(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else text(value)


def _ticks(axis: Any, values: list[Any]) -> None:
    places = range(0, len(values), -(-len(values) // MOST_TICKS))
    axis.set_ticks(places, [_short(values[place]) for place in places], fontsize="small")
