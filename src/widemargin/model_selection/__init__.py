"""Cross-validated search over C, gamma and epsilon, with the scores of the exact models."""

from widemargin.model_selection.estimators import SVCCV, SVRCV
from widemargin.model_selection.scales import KernelLearner

__all__ = ["SVCCV", "SVRCV", "KernelLearner"]
