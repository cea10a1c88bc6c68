"""Explanations of predictions: influential training rows, Shapley values and feature importance."""

from widemargin.explain.attributions import Shapley, shapley
from widemargin.explain.bases import BaseContributions, base_contributions
from widemargin.explain.closed_forms import UnsupportedKernelError
from widemargin.explain.influential_rows import Influence, influence
from widemargin.explain.ranking import Importance, importance

__all__ = [
    "BaseContributions",
    "Importance",
    "Influence",
    "Shapley",
    "UnsupportedKernelError",
    "base_contributions",
    "importance",
    "influence",
    "shapley",
]
