"""A prepared model's parts as JSON values and arrays, for a model file, and back."""

from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from widemargin.recipe.encoding import Encoder
from widemargin.recipe.layout import MatrixLayout, TableLayout
from widemargin.recipe.model import Background, PreparedModel
from widemargin.recipe.summary import Summary
from widemargin.recipe.target import Target


def to_plain(model: PreparedModel) -> dict[str, Any]:
    """Everything but the estimator and the trial."""
    parts = ("layout", "encoder", "target", "summary", "background")
    plain: dict[str, Any] = {name: asdict(getattr(model, name)) for name in parts}
    return plain | {"support_rows": model.support_rows}


def from_plain(plain: Any, estimator: Any) -> PreparedModel:
    """The inverse of `to_plain`. Raises ValueError if the parts are damaged or do not fit."""

    def part(name: str, kind: Any) -> Any:
        try:
            return msgspec.convert(plain[name], kind)
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise ValueError(f"The prepared model's {name} is damaged: {error}") from None

    is_table = "columns" in part("layout", dict)
    model = PreparedModel(
        part("layout", TableLayout if is_table else MatrixLayout),
        part("encoder", Encoder),
        part("target", Target),
        estimator,
        part("summary", Summary),
        part("background", Background),
        part("support_rows", np.ndarray),
    )
    if fault := _disagreement(model):
        raise ValueError(f"The prepared model is inconsistent: {fault}.")
    model.background.matrix(estimator.n_features_in_)  # Raises if it is damaged.
    return model


def _disagreement(model: PreparedModel) -> str | None:
    layout = model.layout
    estimator = model.estimator
    classes = model.target.classes
    if layout.width != len(model.encoder.fill):
        return "its columns do not give the numbers that it scales"
    if len(model.feature_sources) != estimator.n_features_in_:
        return "its columns do not give the features that its estimator takes"
    kinds = {column.name: column.kind for column in layout.columns}
    for words in model.encoder.vocabularies:
        if kinds.get(words.column) != ("text" if words.is_text else "category"):
            return "it has words for a column that holds none"
    known = getattr(estimator, "classes_", np.empty(0, dtype=int))
    if not (bool(classes) == bool(len(known)) == (model.target.task == "classification")):
        return "its task is not its estimator's"
    if known.dtype.kind != "i" or not np.isin(known, range(len(classes))).all():
        return "its estimator predicts classes that have no label"
    if classes and model.summary.trivial not in range(len(classes)):
        return "its baseline is not one of its classes"
    if model.support_rows.shape != (len(getattr(estimator, "support_", ())),):
        return "its rows do not match its support vectors"
    return None
