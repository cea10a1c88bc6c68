"""The recipe from a typed table to a model: split, tune, set the decision rule, score, fit."""

from widemargin.recipe.auto import AutoOneClassSVM, AutoSVC, AutoSVR, train
from widemargin.recipe.model import PreparedModel

__all__ = ["AutoOneClassSVM", "AutoSVC", "AutoSVR", "PreparedModel", "train"]
