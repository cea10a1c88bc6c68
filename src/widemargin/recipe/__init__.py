"""The recipe from a typed table to a model: split, tune, set the decision rule, score, fit."""

from widemargin.recipe.auto import train
from widemargin.recipe.estimators import AutoOneClassSVM, AutoSVC, AutoSVR
from widemargin.recipe.model import PreparedModel
from widemargin.recipe.multioutput import AutoMultiOutput

__all__ = ["AutoMultiOutput", "AutoOneClassSVM", "AutoSVC", "AutoSVR", "PreparedModel", "train"]
