"""Plots of models, searches and explanations. Each function takes `ax` and returns a `Drawing`."""

from widemargin.plot.boundaries import boundary
from widemargin.plot.canvas import Drawing
from widemargin.plot.errors import mistakes
from widemargin.plot.explanations import importance, influence, shapley
from widemargin.plot.lifting import lift
from widemargin.plot.searches import validation

__all__ = [
    "Drawing",
    "boundary",
    "importance",
    "influence",
    "lift",
    "mistakes",
    "shapley",
    "validation",
]
