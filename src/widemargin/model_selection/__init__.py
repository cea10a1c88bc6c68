"""Cross-validated search over C, gamma and epsilon, with the scores of the exact models."""

from widemargin.model_selection.scales import KernelLearner
from widemargin.model_selection.searches import SVCCV, SVRCV

__all__ = ["SVCCV", "SVRCV", "KernelLearner"]
