"""A table model in a model file."""

from typing import Any

from msgspec import field

from widemargin.recipe.options import Options
from widemargin.recipe.parts import Parts
from widemargin.records import Fit


class TableFit(Fit, tag="table"):
    """What an Auto estimator learned."""

    parts_: Parts = field(name="parts")

    def restore(self, model: Any) -> None:
        Options(task=model.task, **model.get_params(deep=False))  # It raises if one is damaged.
        task = self.parts_.target.task
        if task != model.task:
            raise ValueError(f"its {type(model).__name__} holds a model of {task}")
        super().restore(model)
