"""A table model in a model file."""

from dataclasses import asdict
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import field, structs

from widemargin.recipe.encoding import Encoder
from widemargin.recipe.intervals import ErrorModel
from widemargin.recipe.layout import MatrixLayout, TableLayout
from widemargin.recipe.options import Options
from widemargin.recipe.parts import Background, Parts
from widemargin.recipe.rule import DecisionRule
from widemargin.recipe.summary import Summary
from widemargin.recipe.target import Target
from widemargin.records import Fit


class TableFit(Fit, tag="table"):
    """What an Auto estimator learned."""

    parts_: dict[str, Any] = field(name="parts")

    @classmethod
    def of(cls, model: Any) -> Self:
        parts = structs.asdict(model.parts_)
        return cls(parts | {name: asdict(parts[name]) for name in ("layout", "encoder", "target")})

    def restore(self, model: Any) -> None:
        Options(task=model.task, **model.get_params(deep=False))  # It raises if one is damaged.
        kinds = {
            "layout": TableLayout if "columns" in self.parts_["layout"] else MatrixLayout,
            "encoder": Encoder,
            "target": Target,
            "estimator": Any,
            "summary": Summary,
            "background": Background,
            "support_rows": np.ndarray,
            "rule": DecisionRule | None,
            "errors": ErrorModel | None,
        }
        parts = Parts(**{name: msgspec.convert(self.parts_[name], kinds[name]) for name in kinds})
        if parts.target.task != model.task:
            raise ValueError(f"its {type(model).__name__} holds a model of {parts.target.task}")
        model.parts_ = parts
