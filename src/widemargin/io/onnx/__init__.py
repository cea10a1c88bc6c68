"""Models as ONNX graphs, which run without Python. docs/deploying.md describes their inputs.

`graph` turns array code into nodes, and `kernels` and `machines` use it for the fitted function.
`estimators` and `tables` make whole models, which `export` tries in onnxruntime.
"""

from __future__ import annotations

import json
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from widemargin.io.atomic import atomic_write

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any, path: str | os.PathLike[str] | None = None, *, X: Any = None) -> ModelProto:
    """Return a fitted model as an ONNX model, which has been tried in onnxruntime.

    Parameters
    ----------
    model : estimator
        The result of `widemargin.train`, or one of widemargin's estimators, alone or in a pipeline
        after scikit-learn's scalers.
    path : str or path-like, default=None
        A file to write it to.
    X : array-like or table, default=None
        Rows on which the export must give the model's own answers. By default some are made up.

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
    from widemargin.io.onnx.estimators import export_estimator
    from widemargin.io.onnx.tables import export_table_model
    from widemargin.recipe import PreparedModel

    check_is_fitted(model)
    exporter = export_table_model if isinstance(model, PreparedModel) else export_estimator
    export = exporter(model, X)
    classes = getattr(model, "classes_", None)
    metadata = {} if classes is None else {"classes": json.dumps(classes.tolist())}
    exported = export.checked_model(metadata)
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(exported.SerializeToString())
    return exported
