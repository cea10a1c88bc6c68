"""Why a model predicts what it does: the training rows behind it, and the features."""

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
