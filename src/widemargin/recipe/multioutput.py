"""A model of several targets or labels: one table model for each, on the same columns."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import tee
from typing import Any, Self

import numpy as np
from msgspec import field
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from widemargin.recipe.dataset import index_levels, read_dataset
from widemargin.recipe.estimators import ESTIMATORS
from widemargin.recipe.holdout import is_pair
from widemargin.recipe.model import PreparedModel
from widemargin.recipe.options import Options
from widemargin.recipe.scores import Scores
from widemargin.recipe.summary import Summary
from widemargin.records import Fit
from widemargin.runtime import Deadline
from widemargin.tables import Cells, Table, Target, as_cells, as_data, as_table, listed
from widemargin.tables.inputs import from_matrix


def _all_have(method: str) -> Callable[[Any], bool]:
    return lambda self: all(hasattr(each, method) for each in getattr(self, "models_", {}).values())


class AutoMultiOutput(BaseEstimator):
    """Support vector machines for several targets or labels, with one model for each.

    `widemargin.train` returns one if `y` names or holds several columns. Each target is prepared,
    tuned and scored on its own, so some may be classes and others quantities, and a row that lacks
    one target still counts for the others. No target is a feature of another's model.

    Parameters
    ----------
    options : dict, optional
        The options of `widemargin.train`. One that only suits some of the targets, such as
        `probability`, applies to those. `max_time` is shared among all.

    Attributes
    ----------
    models_ : dict of AutoSVC or AutoSVR
        The model of each target, by its name. ``model["fat"]`` gives one too.
    """

    models_: dict[str, Any]

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self.options = options

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        test: Any = None,
        groups: Any = None,
        order: Any = None,
    ) -> Self:
        """Train a model for each target. `y` is a list of column names, a table or a 2-D array."""
        settings = Options.of(self.options or {})
        data, targets = split_off_targets(X, y, settings)
        tests: list[Any] = [test] * len(targets)
        if is_pair(test):
            names = [cells.name for cells in targets]
            rows, labels = split_off_targets(test[0], test[1], settings, names)
            tests = [(rows, cells) for cells in labels]
        # Every target is read before any is trained on, so that a fault in one costs no time.
        tasks = [Target.infer(cells, settings.task).task for cells in targets]
        datasets = [
            read_dataset(data, cells, sample_weight, groups, order, settings.shared_by(tasks, task))
            for cells, task in zip(targets, tasks, strict=True)
        ]
        models: dict[str, Any] = {}
        for dataset, own_test in zip(datasets, tests, strict=True):
            options, task = dataset.options, dataset.target.task
            if options.verbose:
                number = f"{len(models) + 1} of {len(datasets)}"
                print(f"Target {number}: {dataset.target.name}", file=sys.stderr)
            models[dataset.target.name] = ESTIMATORS[task](**options.for_task(task))._fit(
                replace(dataset, index=index_levels(X)), own_test, Deadline(options.max_time)
            )
        self.models_ = models
        return self

    def __getitem__(self, name: str) -> Any:
        if name not in self.models_:
            raise KeyError(
                f"There is no target {name!r}. The targets are {listed([*self.models_])}."
            )
        return self.models_[name]

    @property
    def summary(self) -> dict[str, Summary]:
        """What training decided for each target, and its scores."""
        return {name: model.summary for name, model in self.models_.items()}

    @property
    def schema(self) -> Any:
        """The columns of the input, which are the same for every target."""
        return next(iter(self.models_.values())).schema

    def predict(self, X: Any) -> np.ndarray:
        """Return shape (n_rows, n_targets). The dtype is object if the targets' types differ."""
        columns = [model.predict(X) for model in self.models_.values()]
        is_mixed = len({column.dtype.kind for column in columns}) > 1
        return np.array(columns, dtype=object if is_mixed else None).T

    @available_if(_all_have("predict_proba"))
    def predict_proba(self, X: Any) -> list[np.ndarray]:
        """Return each target's probabilities, of shape (n_rows, n_classes)."""
        return [model.predict_proba(X) for model in self.models_.values()]

    @available_if(_all_have("predict_interval"))
    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Return the intervals of quantities, of shape (n_rows, n_targets, 2)."""
        return np.stack([model.predict_interval(X, level) for model in self.models_.values()], 1)

    def is_unfamiliar(self, X: Any) -> np.ndarray:
        """Return whether each row is unlike the training rows for most of the targets' models."""
        return np.mean([model.is_unfamiliar(X) for model in self.models_.values()], axis=0) > 0.5

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> dict[str, Scores]:
        """Return each target's scores. Without `y`, the targets are columns of `X`."""
        parts = self.labelled(X, y)
        return {one.target.name: one.evaluate(rows, own, sample_weight) for one, rows, own in parts}

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean over the targets of the accuracy or R²."""
        parts = self.labelled(X, y)
        return float(np.mean([one.score(rows, own, sample_weight) for one, rows, own in parts]))

    def labelled(self, X: Any, y: Any) -> list[tuple[Any, Any, Cells]]:
        """Return each target's model, with the rows and that target's values."""
        names = list(self.models_)
        settings = Options.of(self.options or {})
        data, targets = split_off_targets(X, names if y is None else y, settings, names)
        return [(self[name], data, cells) for name, cells in zip(names, targets, strict=True)]

    def predict_batches(
        self, batches: Iterable[Any], interval: float | None = None, reasons: int = 0
    ) -> Iterator[Table]:
        """Yield what ``widemargin predict`` writes: each target's columns, after its name."""
        models = list(self.models_.values())
        has_quantity = any(not model.target.classes for model in models)
        outputs = [
            model.predict_batches(
                own, None if model.target.classes and has_quantity else interval, reasons
            )
            for model, own in zip(models, tee(batches, len(models)), strict=True)
        ]
        for tables in zip(*outputs, strict=True):
            columns = tables[0].cells[: tables[0].columns.index("prediction")]
            notes = np.full(len(tables[0]), None, object)
            for name, table in zip(self.models_, tables, strict=True):
                *own, note = table.cells[table.columns.index("prediction") :]
                columns += [as_cells(cells, f"{name}_{cells.name}") for cells in own]
                notes = np.where(notes.astype(bool), notes, note.data)
            yield Table([*columns, as_cells(notes, "note")])


class MultiTargetFit(Fit, tag="multi_target"):
    """What a model file holds of an `AutoMultiOutput`."""

    models_: dict[str, Any] = field(name="models")

    def __post_init__(self) -> None:
        models = self.models_.values()
        if not models or not all(isinstance(one, PreparedModel) and one.summary for one in models):
            raise ValueError("Each target must have a fitted table model.")


def members_of(model: Any) -> list[Any]:
    """Return the model of each target. A model of one target is its own only member."""
    return list(model.models_.values()) if isinstance(model, AutoMultiOutput) else [model]


def has_several_targets(X: Any, y: Any) -> bool:
    """Return whether `y` holds several columns, or is a list of names and not of labels."""
    if _are_names(y):
        data = as_data(X)
        return isinstance(data, Table) and len(y) != len(data) and len(set(y)) == len(y)
    if isinstance(y, Mapping):
        return len(y) > 1
    shape: Any = np.shape(y[:1]) if isinstance(y, list) else getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def split_off_targets(
    X: Any, y: Any, options: Options, names: list[str] | None = None
) -> tuple[Any, list[Cells]]:
    """Return the rows without any target, and the targets, which must be `names` if given."""
    data = options.as_written(X)
    if _are_names(y):
        targets = []
        for name in y:
            data, cells = as_table(data).split_off(name)
            targets.append(cells)
    else:
        table: Any = as_data(y.toarray() if sparse.issparse(y) else y)
        if isinstance(y, np.ndarray | list) or not isinstance(table, Table):
            table = table if isinstance(table, Table) else from_matrix(table)
            table = table.renamed([f"target{at + 1}" for at in range(len(table.cells))])
        targets = table.written_in(options.notation).cells
        for name in set(table.columns) & set(getattr(data, "columns", ())):
            data = data.split_off(name)[0]
    if names is None:
        return data, targets
    if len(targets) != len(names):
        raise ValueError(f"y must have the {len(names)} targets {listed(names)}.")
    by_name = {cells.name: cells for cells in targets}
    return data, [by_name[name] for name in names] if by_name.keys() == {*names} else targets


def _are_names(y: Any) -> bool:
    return isinstance(y, list | tuple) and len(y) > 0 and all(isinstance(each, str) for each in y)
