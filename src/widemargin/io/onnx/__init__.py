"""Models as ONNX graphs, which run without Python. docs/deploying.md describes their inputs.

`graph` turns array code into nodes. `svm` uses it for the decision function, and `tables` and
`words` for the preparation of a table. `export` joins them, and checks the result in onnxruntime.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from widemargin.io.atomic import atomic_write
from widemargin.unwrap import unwrap

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any, path: str | os.PathLike[str] | None = None, *, X: Any = None) -> ModelProto:
    """Return a fitted model as an ONNX model, which has been checked in onnxruntime.

    Parameters
    ----------
    model : estimator
        The result of `widemargin.train`, or one of widemargin's estimators. It may be in a search,
        or in a pipeline after a `TableTransformer` and scikit-learn's scalers.
    path : str or path-like, default=None
        A file to write it to.
    X : array-like or table, default=None
        Rows on which the export must give the model's own answers. By default they are generated.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If a part of the model cannot be exported, or if the answers differ.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ImportError("Exporting to ONNX needs an extra: pip install 'widemargin[onnx]'.")
    from widemargin.io.onnx.export import export

    exported = export(unwrap(model), X)
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(exported.SerializeToString())
    return exported
