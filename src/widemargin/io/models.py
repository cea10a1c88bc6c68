"""Saving and loading models. A file names its classes, and only those listed here are ever made."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, fields
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widemargin import features, kernels
from widemargin.estimators.base import KernelMachine
from widemargin.estimators.imported import LibsvmExpansion
from widemargin.estimators.parameters import RULES, check_parameter
from widemargin.expansion import Expansion
from widemargin.io import consistency
from widemargin.io.archive import Arrays, ModelFileError, read_archive, write_archive
from widemargin.io.atomic import atomic_write
from widemargin.io.consistency import SCALERS, require
from widemargin.io.values import Build, decode, encode

HOMES = {
    **dict.fromkeys(("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"), "widemargin"),
    **dict.fromkeys(("LandmarkSVC", "LandmarkSVR", "SVCCV", "SVRCV"), "widemargin"),
    **dict.fromkeys(kernels.__all__, "widemargin.kernels"),
    **dict.fromkeys(features.__all__, "widemargin.features"),
    **dict.fromkeys(SCALERS, "sklearn.preprocessing"),
    "Pipeline": "sklearn.pipeline",
}
FIT_ONLY = ("cv", "scoring", "random_state", "memory")  # any object, and no part in predicting
DERIVED = ("kernel_", "intercept_", "support_vectors_", "dual_coef_")  # from `expansion_`
_FITTED = re.compile(r"[A-Za-z]\w*_|_sklearn_output_config")


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands for a parameter that a file cannot hold, so that a new fit fails and says why."""

    kind: str

    def __repr__(self) -> str:
        return f"<a {self.kind} that was not saved with the model: set this parameter again>"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file of JSON and arrays. If that fails, an old file stays whole.

    Parameters
    ----------
    model : estimator or PreparedModel
        One of widemargin's estimators, alone or in a pipeline after its feature maps and
        scikit-learn's scalers, or the result of `widemargin.train`.
    path : str or path-like

    Raises
    ------
    TypeError
        If predicting needs code that widemargin does not have, such as a kernel function.
    """
    arrays: Arrays = {}
    plain = encode(model, arrays, _describe)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    _build(plain, arrays)  # a file that would not load must not replace one that does
    with atomic_write(path) as stream:
        write_archive(stream, plain, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator or PreparedModel

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or is in a newer format.
    """
    with open(path, "rb") as stream:
        try:
            return _build(*read_archive(stream))
        except ModelFileError as error:
            raise ModelFileError(f"{os.fspath(path)} {error}") from None
        except Exception as error:  # ZIP, JSON, NumPy and SciPy each have their own
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ModelFileError(f"{os.fspath(path)} is damaged: {fault[:300]}.") from error


def _build(plain: Any, arrays: Arrays) -> Any:
    model = decode(plain, arrays, _BUILDERS)
    if not _is_prepared(model):
        _check_model(model)
    return model


def _check_model(model: Any) -> None:
    is_model = isinstance(model, BaseEstimator) and not isinstance(model, kernels.Kernel)
    require(is_model, f"a {type(model).__name__} is not a model")
    for _, step in getattr(model, "steps", ()):
        if step not in (None, "passthrough"):
            _check_model(step)
    check_is_fitted(model)
    if hasattr(model, "best_estimator_") or getattr(model, "refit", False):
        _check_model(model.best_estimator_)


def _is_prepared(value: Any) -> bool:
    # Importing the recipe takes time, and without it there can be no prepared model.
    return isinstance(value, getattr(sys.modules.get("widemargin.recipe"), "PreparedModel", ()))


def _known(name: str) -> Any:
    require(name in HOMES, f"it holds a {name!r}, which this version does not know")
    return getattr(import_module(HOMES[name]), name)


def _describe(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind is Unsaved:
        return "$unsaved", value.kind
    if kind in (Expansion, LibsvmExpansion):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return "$expansion" if kind is Expansion else "$libsvm_expansion", parts
    if _is_prepared(value):
        from widemargin.recipe.plain import to_plain

        return "$prepared", {"estimator": value.estimator, "parts": to_plain(value)}
    if kind.__name__ in HOMES and kind is _known(kind.__name__):
        return "$object", _describe_object(value)
    if isinstance(value, range):
        return "$tuple", list(value)
    if hasattr(value, "to_numpy"):  # a parameter that was given as a series or a data frame
        return "$table", value.to_numpy()
    raise TypeError(f"Cannot save {_name(value)}: {_remedy(value)}.")


def _describe_object(value: Any) -> dict[str, Any]:
    parameters = value.get_params(deep=False)
    for name in parameters.keys() & FIT_ONLY:
        try:
            encode(parameters[name], {}, _describe)
        except TypeError:
            parameters[name] = Unsaved(type(parameters[name]).__name__)
    derived = DERIVED if isinstance(value, KernelMachine) else ()
    fitted = {k: v for k, v in vars(value).items() if _FITTED.fullmatch(k) and k not in derived}
    return {"class": type(value).__name__, "parameters": parameters, "fitted": fitted}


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


def _build_object(content: dict[str, Any]) -> Any:
    kind = _known(content["class"])
    parameters = content["parameters"]
    fitted = content["fitted"]
    value = kind(**parameters)
    for name, attribute in fitted.items():
        require(_FITTED.fullmatch(name) and not hasattr(kind, name), f"{name!r} is no attribute")
        setattr(value, name, attribute)
    if isinstance(value, KernelMachine):
        for name in parameters.keys() & RULES.keys() - set(FIT_ONLY):
            check_parameter(value, name, parameters[name])
        if fitted:
            parts = fitted["expansion_"], fitted["support_"], fitted["n_support_"]
            consistency.install(value, *parts)
    elif isinstance(value, TransformerMixin) and any(name.endswith("_") for name in fitted):
        consistency.restore_transformer(value)
    return value


def _build_prepared(content: dict[str, Any]) -> Any:
    from widemargin.recipe.plain import from_plain

    _check_model(content["estimator"])
    return from_plain(content["parts"], content["estimator"])


def _by_keywords(kind: Any, content: dict[str, Any]) -> Any:
    return kind(**content)


_BUILDERS: dict[str, Build] = {
    "$unsaved": Unsaved,
    "$table": np.asarray,
    "$expansion": partial(_by_keywords, Expansion),
    "$libsvm_expansion": partial(_by_keywords, LibsvmExpansion),
    "$object": _build_object,
    "$prepared": _build_prepared,
}
