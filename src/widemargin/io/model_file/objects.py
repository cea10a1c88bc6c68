"""Estimators, transformers and kernels as records. Only the classes listed here are ever made.

A file knows a class by its public name and its constructor's public parameters. Neither a module's
path nor an attribute's name is part of the format.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
from msgspec import field
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin import features, kernels
from widemargin.io.consistency import SCALERS, require
from widemargin.io.model_file import fits
from widemargin.io.model_file.archive import Build, encode
from widemargin.records import Fit, Record

MACHINES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LandmarkSVC", "LandmarkSVR")
TABLE_MODELS = ("AutoSVC", "AutoSVR", "AutoOneClassSVM")
# For each class: the module that offers it, and the record of its fit, if it learns anything.
CLASSES: dict[str, tuple[str, type[Fit] | None]] = {
    **dict.fromkeys(MACHINES, ("widemargin", fits.MachineFit)),
    **dict.fromkeys(("SVCCV", "SVRCV"), ("widemargin", fits.SearchFit)),
    **dict.fromkeys(TABLE_MODELS, ("widemargin", None)),  # See `fit_record`.
    **dict.fromkeys(("RFE", "RFECV"), ("widemargin", fits.EliminationFit)),
    "AutoMultiOutput": ("widemargin", None),
    "TableTransformer": ("widemargin", None),
    **dict.fromkeys(kernels.__all__, ("widemargin.kernels", None)),
    **dict.fromkeys(features.__all__, ("widemargin.features", fits.SeriesMapFit)),
    "LandmarkMap": ("widemargin.features", fits.LandmarkMapFit),
    **dict.fromkeys(SCALERS, ("sklearn.preprocessing", fits.ScalerFit)),
    "FunctionTransformer": ("sklearn.preprocessing", fits.FunctionFit),
    "TransformedTargetRegressor": ("sklearn.compose", fits.TargetFit),
    "OneVsRestClassifier": ("sklearn.multiclass", fits.OneVsRestFit),
    "MultiOutputRegressor": ("sklearn.multioutput", fits.MultiOutputFit),
    "Pipeline": ("sklearn.pipeline", None),
}
# These parameters may be any object, and have no part in predicting.
FIT_ONLY = ("cv", "scoring", "random_state", "memory")
# NumPy's functions that may transform a feature or the target.
FUNCTIONS = ("log", "log1p", "exp", "expm1", "sqrt", "square", "arcsinh", "sinh")


class Object(Record):
    """An estimator, a transformer or a kernel.

    Attributes
    ----------
    name : str
        The class's public name.
    parameters : dict
        The arguments of its constructor.
    fit : Fit or None
        What it learned, if it was fitted. The class decides which record that is.
    output : str or None
        The container that ``set_output`` asked a transformer for.
    """

    name: str = field(name="class")
    parameters: dict[str, Any]
    fit: Any = None
    output: str | None = None


@dataclass(frozen=True, repr=False)
class Unsaved:
    """A placeholder for a parameter that a file cannot hold. A new fit fails and names it."""

    kind: str

    def __repr__(self) -> str:
        return f"<a {self.kind} that was not saved with the model: set this parameter again>"


def describe(value: Any) -> tuple[str, Any]:
    """Return the tag and the content that stand for an object, or say why it cannot be saved."""
    kind = type(value)
    if kind is Unsaved:
        return "$unsaved", value.kind
    if kind is np.ufunc and value.__name__ in FUNCTIONS:
        return "$function", value.__name__
    if kind.__name__ in CLASSES and kind is _class_named(kind.__name__):
        return "$object", _as_record(value)
    raise TypeError(f"Cannot save {_name(value)}: {_remedy(value)}.")


def build(content: Any) -> Any:
    """Make the object that the content of an `Object` record describes."""
    record = msgspec.convert(content, Object)
    value = _class_named(record.name)(**record.parameters)
    if record.output is not None:
        value.set_output(transform=record.output)
    if record.fit is not None:
        kind = fit_record(record.name)
        require(kind is not None, f"a {record.name} has no fit")
        msgspec.convert(record.fit, kind).restore(value)
    return value


def fit_record(name: str) -> Any:
    """Return the record in which the class of this name keeps its fit, or None."""
    require(name in CLASSES, f"it holds a {name!r}, which this version does not know")
    # Importing these takes time that other models need not spend.
    if name in TABLE_MODELS:
        return import_module("widemargin.recipe.state").TableFit
    if name == "AutoMultiOutput":
        return import_module("widemargin.recipe.multioutput").MultiTargetFit
    if name == "TableTransformer":
        return import_module("widemargin.tables.transformer").TransformerFit
    return CLASSES[name][1]


def check_model(model: Any) -> None:
    """Require a fitted model, all of whose steps are fitted too."""
    is_model = isinstance(model, BaseEstimator) and not isinstance(model, kernels.Kernel)
    require(is_model, f"a {type(model).__name__} is not a model")
    for _, step in getattr(model, "steps", ()):
        if step not in (None, "passthrough"):
            check_model(step)
    check_is_fitted(model)
    if type(model).__name__ in TABLE_MODELS:
        check_model(model.transformer)
        check_model(model.estimator)
    for member in fits.fitted_members(model):
        check_model(member)
    if hasattr(model, "ranking_"):
        check_model(model.estimator_)
    if hasattr(model, "regressor_"):
        check_model(model.regressor_)
        check_model(model.transformer_)
    if hasattr(model, "best_estimator_") or getattr(model, "refit", False):
        check_model(model.best_estimator_)


def _class_named(name: str) -> Any:
    require(name in CLASSES, f"it holds a {name!r}, which this version does not know")
    return getattr(import_module(CLASSES[name][0]), name)


def _function_named(name: str) -> np.ufunc:
    require(name in FUNCTIONS, f"it holds the function {name!r}, which this version does not know")
    return getattr(np, name)


def _as_record(value: Any) -> Object:
    name = type(value).__name__
    parameters = value.get_params(deep=False)
    for parameter in parameters.keys() & FIT_ONLY:
        try:
            encode(parameters[parameter], {}, describe)
        except TypeError:
            parameters[parameter] = Unsaved(type(parameters[parameter]).__name__)
    kind = fit_record(name)
    is_fitted = kind is not None and any(attribute.endswith("_") for attribute in vars(value))
    # scikit-learn has no public way to read what `set_output` chose.
    output = getattr(value, "_sklearn_output_config", {}).get("transform")
    return Object(name, parameters, kind.of(value) if is_fitted else None, output)


def _name(value: Any) -> str:
    if hasattr(value, "__name__"):
        return repr(value.__name__)
    return f"a {type(value).__module__}.{type(value).__qualname__}"


def _remedy(value: Any) -> str:
    if callable(value):
        return (
            "a model file holds no code, so it cannot hold your own function or kernel class. "
            "Build the kernel from widemargin.kernels, or pickle the model"
        )
    if type(value).__module__.startswith("sklearn.svm"):
        return "convert it first with widemargin.io.from_sklearn"
    return (
        "a model file holds numbers, text, widemargin's models, and pipelines with "
        f"{', '.join(SCALERS)}. Pickle a model that needs anything else"
    )


BUILDERS: dict[str, Build] = {"$object": build, "$function": _function_named, "$unsaved": Unsaved}
