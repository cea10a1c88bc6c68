"""Saving and loading models, in the format that docs/model-format.md describes.

`archive` stores Python's values as JSON and arrays. `objects` and `fits` are the records that the
JSON holds, and `migrations` converts those of earlier formats.
"""

from __future__ import annotations

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.io.atomic import atomic_write
from widemargin.io.model_file import migrations, objects
from widemargin.io.model_file.archive import (
    VERSION,
    Arrays,
    ModelFileError,
    decode,
    encode,
    read_archive,
    write_archive,
)

__all__ = ["ModelFileError", "load", "save"]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file of JSON and arrays. If that fails, an old file stays whole.

    Parameters
    ----------
    model : estimator
        One of widemargin's estimators, alone or in a pipeline after its feature maps and
        scikit-learn's scalers, or the result of `widemargin.train`. It may be inside a
        `TransformedTargetRegressor`, a `OneVsRestClassifier` or a `MultiOutputRegressor`.
    path : str or path-like

    Raises
    ------
    TypeError
        If predicting needs code that widemargin does not have, such as a kernel function.
    """
    arrays: Arrays = {}
    plain = encode(model, arrays, objects.describe)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    _build(VERSION, plain, arrays)  # A file that would not load must not replace one that does.
    with atomic_write(path) as stream:
        write_archive(stream, plain, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this or an earlier version. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator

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
        except Exception as error:  # ZIP, JSON, NumPy and SciPy each have errors of their own.
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ModelFileError(f"{os.fspath(path)} is damaged: {fault[:300]}.") from error


def _build(version: int, plain: Any, arrays: Arrays) -> Any:
    model = decode(plain, arrays, migrations.BUILDERS.get(version, objects.BUILDERS))
    objects.check_model(model)
    return model
