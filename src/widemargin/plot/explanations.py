"""Bar charts of what `widemargin.explain` computes."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from scipy.stats import rankdata
from sklearn.utils import check_scalar

from widemargin.explain import Importance, Influence, Shapley
from widemargin.explain.influential_rows import ABSENT
from widemargin.plot import canvas
from widemargin.plot.canvas import BLUE, COLOUR_MAP, GREY, INK, ORANGE, Drawing, text


def influence(explanation: Influence, row: int = 0, *, top: int = 10, ax: Any = None) -> Drawing:
    """Draw the training rows that decide one prediction.

    Parameters
    ----------
    explanation : Influence
        From `widemargin.explain.influence`.
    row : int, default=0
        A position among the explained rows.
    top : int, default=10
        The most training rows to draw; the others share a bar on either side.
    ax : Axes, default=None

    Returns
    -------
    Drawing
        With "bars", which add up to the decision value.
    """
    _check(explanation, Influence, top)
    row = canvas.check_position(row, "row", len(explanation.rows))
    shown = np.flatnonzero(explanation.rows[row] != ABSENT)[:top]
    names = []
    for at in shown:
        label = "" if explanation.labels is None else f" ({text(explanation.labels[row, at])})"
        similarity = explanation.similarities[row, at]
        names.append(f"row {explanation.rows[row, at]}{label}, similarity {similarity:.2f}")
    values = explanation.contributions[row, shown]
    intercept = explanation.intercept[row]
    rest_for = explanation.totals[row, 0] - values[values > 0].sum()
    rest_against = explanation.decision[row] - intercept - values.sum() - rest_for
    others = {"other rows, for": rest_for, "other rows, against": rest_against}
    others = {name: rest for name, rest in others.items() if abs(rest) > 1e-9 * abs(values).sum()}
    drawing = _signed_bars(ax, names, values, others | {"intercept": intercept})
    _describe(drawing.ax, explanation, row, "contribution")
    return drawing


def shapley(
    explanation: Shapley, row: int | None = None, *, top: int = 10, ax: Any = None
) -> Drawing:
    """Draw one row's Shapley values as bars, or those of many rows as one dot each.

    Parameters
    ----------
    explanation : Shapley
        From `widemargin.explain.shapley`.
    row : int, default=None
        A position among the explained rows. By default all of them.
    top : int, default=10
        The most features to draw. For one row, the others share one bar.
    ax : Axes, default=None

    Returns
    -------
    Drawing
        With "bars", which add up to the decision value; or with "points" and "colorbar".
    """
    _check(explanation, Shapley, top)
    if row is None and len(explanation.values) > 1:
        return _dots(explanation, top, ax)
    row = canvas.check_position(row or 0, "row", len(explanation.values))
    values = explanation.values[row]
    names = []
    order = np.argsort(-np.abs(values), kind="stable")
    for at in order[:top]:
        value = np.nan if explanation.data is None else explanation.data[row, at]
        unknown = value is None or (isinstance(value, float) and np.isnan(value))
        names.append(text(explanation.feature_names[at]) + ("" if unknown else f" = {text(value)}"))
    others = {f"{len(order) - top} more": values[order[top:]].sum()} if len(order) > top else {}
    others["background's mean"] = explanation.base_values[row]
    drawing = _signed_bars(ax, names, values[order[:top]], others)
    _describe(drawing.ax, explanation, row, "Shapley value")
    return drawing


def importance(ranking: Importance, *, top: int = 15, ax: Any = None) -> Drawing:
    """Draw the features that matter most.

    Parameters
    ----------
    ranking : Importance
        From `widemargin.explain.importance`.
    top : int, default=15
    ax : Axes, default=None

    Returns
    -------
    Drawing
        With "bars".
    """
    _check(ranking, Importance, top)
    order = np.argsort(-ranking.values, kind="stable")[:top]
    drawing = canvas.panels(ax, size=_size(len(order)))
    names = [text(ranking.feature_names[at]) for at in order]
    drawing.artists["bars"] = canvas.bars(drawing.ax, names, ranking.values[order], BLUE)
    shuffled = "mean change of the decision value when shuffled"
    drawing.ax.set_xlabel(
        "mean absolute Shapley value" if ranking.method == "shapley" else shuffled
    )
    return drawing


def _check(explanation: Any, kind: type, top: int) -> None:
    if not isinstance(explanation, kind):
        raise TypeError(
            f"Expected the result of widemargin.explain.{kind.__name__.lower()}; "
            f"got {type(explanation).__name__}."
        )
    check_scalar(top, "top", Integral, min_val=1)


def _size(n_bars: int) -> tuple[float, float]:
    return 7.0, 1.3 + 0.28 * n_bars


def _signed_bars(ax: Any, names: list[str], values: np.ndarray, others: dict[str, Any]) -> Drawing:
    """The colours are those of a two-class `boundary`; the bars of `others` are grey."""
    drawing = canvas.panels(ax, size=_size(len(names) + len(others)))
    colours = [ORANGE if value > 0 else BLUE for value in values] + [GREY] * len(others)
    drawing.artists["bars"] = canvas.bars(
        drawing.ax, [*names, *others], np.r_[values, list(others.values())], colours, "{:+.3g}"
    )
    return drawing


def _describe(ax: Any, explanation: Influence | Shapley, row: int, quantity: str) -> None:
    total = f"sum {explanation.decision[row]:+.4g}"
    ax.set_title(f"Row {text(explanation.index[row])}: {total}")
    classes = explanation.classes
    ax.set_xlabel(quantity if classes is None else _between(quantity, classes[row]))


def _between(quantity: str, classes: np.ndarray) -> str:
    return f"← {text(classes[1])}      {quantity}      {text(classes[0])} →"


def _dots(explanation: Shapley, top: int, ax: Any) -> Drawing:
    values, classes = explanation.values, explanation.classes
    order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:top]
    drawing = canvas.panels(ax, size=_size(round(1.3 * len(order)) + 2))
    ax, artists = drawing.ax, drawing.artists
    artists["points"] = []
    offsets = np.random.default_rng(0).uniform(-0.28, 0.28, len(values))
    for line, at in enumerate(order):
        own = [] if explanation.data is None else explanation.data[:, at].tolist()
        style: dict[str, Any] = {"color": GREY}
        if all(isinstance(value, Real) for value in own) and not np.isnan(own).all():
            ranks = rankdata(own, nan_policy="omit") - 0.5
            colours = colormaps[COLOUR_MAP].with_extremes(bad=GREY)
            style = {"c": ranks / np.isfinite(ranks).sum(), "cmap": colours, "vmin": 0, "vmax": 1}
        dots = ax.scatter(
            values[:, at], line + offsets, s=14, linewidths=0, plotnonfinite=True, **style
        )
        artists["points"].append(dots)
        if "c" in style and "colorbar" not in artists:
            artists["colorbar"] = ax.figure.colorbar(dots, ax=ax, label="the feature's value")
            artists["colorbar"].set_ticks([0, 1], labels=["low", "high"])
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(range(len(order)), [text(explanation.feature_names[at]) for at in order])
    ax.set(ylim=(len(order) - 0.5, -0.5), xlabel="Shapley value")
    if classes is not None:
        same_pair = (classes == classes[0]).all()
        sides = classes[0] if same_pair else np.array(["predicted", "runner-up"])
        ax.set_xlabel(_between("Shapley value", sides))
    return drawing
