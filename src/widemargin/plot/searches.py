"""Plots of a search's scores: a heat map over C and gamma, and validation curves along gamma."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, COLOUR_MAP, INK, ORANGE, Drawing, text

MAX_TICKS = 8
# The colour scale starts at this quantile of the scores, so that the good ones can be told apart.
FLOOR_QUANTILE = 0.25
STAR: canvas.Style = {"marker": "*", "markersize": 14, "color": "white", "markeredgecolor": INK}


@dataclass
class _Parameter:
    """A searched parameter's distinct values in order, and each candidate's position."""

    name: str
    values: list[Any]
    positions: np.ndarray

    @classmethod
    def of(cls, results: dict[str, Any], name: str) -> _Parameter:
        keys = _keys(results, name)
        count = len(next(iter(results.values())))
        tried = np.ma.asarray(results[keys[0]], object).tolist() if keys else [None] * count
        numbers = sorted({value for value in tried if isinstance(value, Real)}, key=float)
        values = [*numbers, *dict.fromkeys(value for value in tried if not isinstance(value, Real))]
        return cls(name, values, np.array([values.index(value) for value in tried]))

    @property
    def searched(self) -> bool:
        return self.values != [None]


@dataclass
class _Grid:
    """The cells of the heat map, each with its best candidate (or -1) and that one's score."""

    rows: _Parameter
    columns: _Parameter
    candidates: np.ndarray
    scores: np.ndarray
    best_cell: tuple[int, int]

    @classmethod
    def of(cls, results: dict[str, Any], scores: np.ndarray, best: int) -> _Grid:
        penalty = "nu" if _keys(results, "nu") and not _keys(results, "C") else "C"
        if not (_keys(results, penalty) or _keys(results, "gamma")):
            raise ValueError("The search tried neither C nor gamma.")
        rows = _Parameter.of(results, penalty)
        columns = _Parameter.of(results, "gamma")
        if len(columns.values) == 1:
            rows, columns = columns, rows
        candidates = np.full((len(rows.values), len(columns.values)), -1)
        for at in [*np.argsort(scores, kind="stable"), best]:  # Better scores overwrite worse.
            if np.isfinite(scores[at]):
                candidates[rows.positions[at], columns.positions[at]] = at
        cell_scores = np.where(candidates >= 0, scores[candidates], np.nan)
        best_cell = rows.positions[best], columns.positions[best]
        return cls(rows, columns, candidates, cell_scores, best_cell)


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
    search = _find_search(search)
    results = search.cv_results_
    refit = getattr(search, "refit", None)
    metric = metric or (refit if isinstance(refit, str) else "score")
    if f"mean_test_{metric}" not in results:
        known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
        raise ValueError(f"metric must be one of {known}; got {metric!r}.")
    scores = np.asarray(results[f"mean_test_{metric}"], float)
    if not np.isfinite(scores).any():
        raise ValueError("The search has no finite score.")
    best = getattr(search, "best_index_", None) if metric in ("score", refit) else None
    best = int(np.nanargmax(scores) if best is None else best)

    grid = _Grid.of(results, scores, best)
    drawing = canvas.panels(ax, 2, size=(10.5, 4.2))
    _heat_map(drawing, grid, metric)
    _curves(drawing, grid, results, metric)
    return drawing


def _find_search(model: Any) -> Any:
    while isinstance(model, Pipeline):
        model = model[-1]
    if hasattr(model, "state_"):  # It is a result of `widemargin.train`.
        model = getattr(model.holdout_, "search", None)
        if model is None:
            raise ValueError("This model holds no search: it needed none, or was saved and loaded.")
    if not hasattr(model, "cv_results_"):
        check_is_fitted(model)
        raise TypeError(f"Expected a search with cv_results_; got {type(model).__name__}.")
    return model


def _heat_map(drawing: Drawing, grid: _Grid, metric: str) -> None:
    ax = drawing.axes[0]
    artists = drawing.artists
    scores = grid.scores
    row, column = grid.best_cell
    floor = np.nanquantile(scores, FLOOR_QUANTILE)
    floor = floor if floor < np.nanmax(scores) else np.nanmin(scores)
    colours = colormaps[COLOUR_MAP].with_extremes(bad="white")
    artists["scores"] = ax.imshow(scores, colours, vmin=floor, origin="lower", aspect="auto")
    artists["best"] = ax.plot(column, row, **STAR)[0]
    artists["colorbar"] = ax.figure.colorbar(
        artists["scores"], ax=ax, extend="min" if np.nanmin(scores) < floor else "neither"
    )
    ax.set_title(f"Validation {text(metric)}, {scores[row, column]:.4g} at the star")
    ax.set(xlabel=grid.columns.name, ylabel=grid.rows.name if grid.rows.searched else "")
    _ticks(ax.xaxis, grid.columns.values)
    _ticks(ax.yaxis, grid.rows.values)


def _curves(drawing: Drawing, grid: _Grid, results: dict[str, Any], metric: str) -> None:
    """Draw the training and validation scores along the best cell's row."""
    ax = drawing.axes[1]
    artists = drawing.artists
    row, column = grid.best_cell
    line = grid.candidates[row]
    title = f"At {grid.rows.name} = {_short(grid.rows.values[row])}"
    if 2 * (line >= 0).sum() <= len(line):  # An automatic search may have left this row early.
        best_rows = np.nan_to_num(grid.scores, nan=-np.inf).argmax(axis=0)
        line = grid.candidates[best_rows, np.arange(len(line))]
        title = f"At the best {grid.rows.name} for each {grid.columns.name}"
    tried = np.flatnonzero(line >= 0)
    values = grid.columns.values
    numeric = all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values)
    x = np.array(values if numeric else range(len(line)))
    for name, key, style in [
        ("training", f"mean_train_{metric}", {"color": ORANGE, "marker": "^", "linestyle": "--"}),
        ("validation", f"mean_test_{metric}", {"color": BLUE, "marker": "o"}),
    ]:
        means = np.asarray(results[key], float)[line[tried]] if key in results else np.nan
        if np.isfinite(means).any():
            artists[name] = ax.plot(x[tried], means, label=name, markersize=4, **style)[0]
    ax.plot(x[column], grid.scores[row, column], **STAR)
    ax.set(xlabel=grid.columns.name, ylabel=text(metric), title=title if grid.rows.searched else "")
    if numeric:
        ax.set_xscale("log")
        # Over a short range, Matplotlib would label the minor ticks too, and those overlap.
        ax.minorticks_off()
        shown = values[:: -(-len(values) // MAX_TICKS)]
        ax.set_xticks(shown, [_short(value) for value in shown], fontsize="small")
    else:
        _ticks(ax.xaxis, values)
    lines = [artists[name] for name in ("training", "validation") if name in artists]
    artists["legend"] = canvas.legend(ax, lines)


def _keys(results: dict[str, Any], name: str) -> list[str]:
    """Return the columns for a parameter, however deep in a pipeline or a kernel it lies."""
    return [key for key in results if key == f"param_{name}" or key.endswith(f"__{name}")]


def _short(value: Any) -> str:
    if isinstance(value, Real):
        return f"{value:.0f}" if 100 <= float(value) < 1e6 else f"{value:.3g}"
    return "" if value is None else text(value)


def _ticks(axis: Any, values: list[Any]) -> None:
    positions = range(0, len(values), -(-len(values) // MAX_TICKS))
    axis.set_ticks(
        positions, [_short(values[position]) for position in positions], fontsize="small"
    )
