"""Helpers for all plots: axes, colours, markers, the user's text, and the model to draw.

The colours are Okabe and Ito's, which colour-blind readers tell apart. Colour never acts alone:
classes also differ in marker, signs in direction, and lines in their dashes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from sklearn.utils import check_scalar

from widemargin.explain.inputs import prepare_inputs
from widemargin.unwrap import Unwrapped, unwrap

BLUE = "#0072B2"
ORANGE = "#D55E00"
INK = "#222222"
GREY = "#999999"
COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E6A920", "#56B4E9", "#555555")
MARKERS = "o^sDvP<X>*h"  # With seven colours, these give 77 classes different styles.
COLOUR_MAP = "cividis"
Style = dict[str, Any]
BOUNDARY: Style = {"color": INK, "linewidth": 1.6, "linestyle": "-"}
MARGIN: Style = {"color": INK, "linewidth": 0.8, "linestyle": "--"}
MAX_LEGEND_ENTRIES = 16
MAX_TEXT_LENGTH = 36


@dataclass
class Drawing:
    """The axes and the matplotlib artists that a plot function drew.

    Attributes
    ----------
    axes : list of Axes
        One for each panel.
    artists : dict
        The matplotlib objects by name, such as "boundary", for restyling.
    """

    axes: list[Any]
    artists: dict[str, Any] = field(default_factory=dict)

    @property
    def ax(self) -> Any:
        """The first panel."""
        return self.axes[0]

    @property
    def figure(self) -> Any:
        """The figure that holds the panels."""
        return self.ax.figure


def panels(ax: Any, count: int = 1, size: tuple[float, float] = (6.4, 4.6)) -> Drawing:
    """Return `count` panels: new ones, the given ones, or the place of one given axes, divided."""
    if ax is None:
        import matplotlib.pyplot as plt  # Drawing on a given axes then needs no GUI backend.

        ax = plt.figure(figsize=size, layout="constrained").subplots(1, count)
    elif isinstance(ax, Axes) and count > 1 and (place := ax.get_subplotspec()) is not None:
        figure = ax.figure
        parts = place.subgridspec(1, count)
        ax.remove()
        ax = [figure.add_subplot(parts[at]) for at in range(count)]
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise ValueError(f"This picture has {count} panel(s), but ax holds {len(axes)}.")
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return Drawing(axes)


def text(value: Any) -> str:
    """Return a user's name or value as one short line that matplotlib will not read as maths."""
    words = f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)
    words = "".join(letter if letter.isprintable() else " " for letter in words)
    if len(words) > MAX_TEXT_LENGTH:
        words = words[: MAX_TEXT_LENGTH - 1] + "…"
    return words.replace("$", r"\$")


def colour(code: int) -> str:
    return COLOURS[code % len(COLOURS)]


def tint(code: int, strength: float = 0.16) -> tuple[float, ...]:
    """Return a class's colour, paled for the background."""
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour(code)))


def marker_area(n_points: int) -> float:
    return float(np.clip(500 / np.sqrt(n_points), 9, 40))


def scatter_classes(
    ax: Any, points: np.ndarray, labels: np.ndarray, classes: list[Any], **style: Any
) -> list[Any]:
    """Draw points of two or three coordinates, each class in its own colour and marker."""
    style = {"s": marker_area(len(points)), "edgecolors": "white", "linewidths": 0.4} | style
    return [
        ax.scatter(
            *points[labels == label].T,
            color=colour(code),
            marker=MARKERS[code % len(MARKERS)],
            label=text(label),
            zorder=3,
            **style,
        )
        for code, label in enumerate(classes)
    ]


def circle_support_vectors(ax: Any, points: np.ndarray, n_points: int, **style: Any) -> Any:
    """Circle the support vectors, in a size that suits a plot of `n_points` points."""
    return ax.scatter(
        *points.T,
        s=3.6 * marker_area(n_points),
        facecolors="none",
        edgecolors=INK,
        linewidths=0.9 if n_points < 300 else 0.4,
        label="support vector",
        zorder=4,
        **style,
    )


def contours(
    ax: Any, grid: Any, fields: Any, levels: list[float], style: Style, **options: Any
) -> list[Any]:
    """Draw, in a line's style, each of the levels that each of the fields reaches."""
    plural = {f"{name}s": value for name, value in style.items()}
    return [
        ax.contour(*grid, values, levels=[level], zorder=2, **plural, **options)
        for values in fields
        for level in levels
        if values.min() < level < values.max()
    ]


def bars(ax: Any, names: list[str], values: np.ndarray, colours: Any, form: str = "{:.3g}") -> Any:
    """Draw named horizontal bars from the top down, each with its value."""
    drawn = ax.barh(range(len(names)), values, height=0.7, color=colours)
    ax.bar_label(drawn, fmt=form, padding=3, fontsize="small")
    ax.set_yticks(range(len(names)), names)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.use_sticky_edges = bool((values >= 0).all())
    ax.margins(x=0.2)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return drawn


def legend(ax: Any, handles: list[Any]) -> Any:
    """Put a legend under the title, where it hides no data. Labels may start with "_"."""
    handles = handles[:MAX_LEGEND_ENTRIES]
    points = ax.bbox.width * 72 / ax.figure.dpi
    needed = sum(26 + 4.6 * len(handle.get_label()) for handle in handles)
    n_lines = min(int(needed / points) + 1, len(handles))
    made = ax.legend(
        handles,
        [" " + handle.get_label() for handle in handles],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=-(-len(handles) // n_lines),
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        handlelength=1.4,
        scatteryoffsets=[0.5],
        handletextpad=0.1,
        columnspacing=1.0,
    )
    # The padding stays if the caller changes the words with `ax.title.set_text`.
    ax.set_title(ax.get_title(), pad=8 + 13 * n_lines)
    return made


def padded_range(values: np.ndarray, count: int) -> np.ndarray:
    """Return evenly spaced values that reach a little past the given ones."""
    low, high = np.nanmin(values), np.nanmax(values)
    room = 0.06 * (high - low) or 1.0
    return np.linspace(low - room, high + room, count)


def zero_crossings(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where a sampled curve passes through zero."""
    at = np.flatnonzero((values[:-1] < 0) != (values[1:] < 0))
    return x[at] + (x[at + 1] - x[at]) * values[at] / (values[at] - values[at + 1])


def check_position(position: Any, name: str, n_rows: int) -> int:
    """Return the position of a row, which may count from the end."""
    return int(check_scalar(position, name, Integral, min_val=-n_rows, max_val=n_rows - 1)) % n_rows


def unwrap_for_plot(model: Any, X: Any) -> tuple[Unwrapped, Any]:
    """Return the unwrapped model, and X in a form whose rows and columns can be selected."""
    found, (X,) = prepare_inputs(unwrap(model), X)
    if found.target_transformers:  # Its decision function is not in the units of y.
        raise TypeError(
            "This model's target is transformed by a curve, such as a logarithm. Draw its "
            "regressor_ against the transformed target."
        )
    return found, X


def known_targets(model: Unwrapped, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the rows that have a target, and those targets as `predict` would."""
    values = np.ravel(np.asarray(y))
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(values)} values.")
    if model.table_model:
        return model.table_model.known_targets(y)
    missing = [value is None or value != value for value in values.tolist()]
    known = np.flatnonzero(np.logical_not(missing))
    return known, values[known]
