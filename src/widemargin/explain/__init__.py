"""Explanations of predictions: influential training rows, Shapley values and feature importance."""

from widemargin.explain.attributions import Shapley, shapley
from widemargin.explain.closed_forms import UnsupportedKernelError
from widemargin.explain.influential_rows import Influence, influence
from widemargin.explain.ranking import Importance, importance

__all__ = [
    "Importance",
    "Influence",
    "Shapley",
    "UnsupportedKernelError",
    "importance",
    "influence",
    "shapley",
]
