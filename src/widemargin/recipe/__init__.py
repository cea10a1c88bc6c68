"""The recipe from a table to a model: prepare, tune, score, fit."""

from widemargin.recipe.model import PreparedModel
from widemargin.recipe.training import train

__all__ = ["PreparedModel", "train"]
