"""`wm.train` beside CatBoost on real tables, both with their defaults and on one thread.

The folder DATA/suite holds a Parquet file for each table, with shuffled rows and a column "target",
and reference.csv, which lists each table's name and task. The first 65% of the rows, and at most
3,000, are for training. Error is the share of wrong labels, or the RMSE of the standardised target.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table

import widemargin as wm

TRAINING_FRACTION = 0.65
MAX_TRAINING_ROWS = 3000
NOISE_COLUMNS = 20
# Without a floor, one row that a model is sure of and gets wrong makes the log loss infinite.
MIN_PROBABILITY = 1e-6

Result = dict[str, float]
Trainer = Callable[[pd.DataFrame, np.ndarray, str], Any]


class Task(NamedTuple):
    """One table's split. `kind` is "classification" or "regression"."""

    kind: str
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def split(frame: pd.DataFrame, kind: str, seed: int = 0, n_noise: int = 0) -> Task:
    """Split a table. Seed 0 keeps the rows' order; `n_noise` adds columns of Gaussian noise."""
    if seed:
        frame = frame.sample(frac=1, random_state=seed, ignore_index=True)
    noise = np.random.default_rng(seed).normal(size=(len(frame), n_noise))
    X = frame.drop(columns="target").join(pd.DataFrame(noise).add_prefix("noise"))
    y = np.array(frame["target"].tolist())
    n = min(int(TRAINING_FRACTION * len(y)), MAX_TRAINING_ROWS)
    return Task(kind, X[:n], y[:n], X[n:], y[n:])


def ours(X: pd.DataFrame, y: np.ndarray, kind: str) -> Any:
    """Every mistake costs the same here, so the classes are not balanced."""
    options = {"class_weight": None, "probability": True} if kind == "classification" else {}
    return wm.train(X, y, task=kind, n_jobs=1, **options)


def catboost(X: pd.DataFrame, y: np.ndarray, kind: str) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostClassifier if kind == "classification" else CatBoostRegressor
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    return model(cat_features=_categories(X), **options).fit(X, y)


def for_catboost(task: Task) -> Task:
    """CatBoost takes categories as text, with no gaps."""

    def as_text(X: pd.DataFrame) -> pd.DataFrame:
        return X.assign(**{name: X[name].astype(object).map(str) for name in _categories(X)})

    return task._replace(X=as_text(task.X), X_test=as_text(task.X_test))


def _categories(X: pd.DataFrame) -> list[str]:
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def measure(train: Trainer, task: Task) -> Result:
    """Return the CPU seconds of training, the error and, for classes, the log loss."""
    started = process_time()
    model = train(task.X, task.y, task.kind)
    result = {"seconds": process_time() - started}
    predictions = np.ravel(model.predict(task.X_test))
    if task.kind == "regression":
        rmse = np.sqrt(np.mean((predictions - task.y_test) ** 2))
        return result | {"error": float(rmse / task.y_test.std())}
    truth = task.y_test.astype(str)
    is_true = truth[:, None] == np.asarray(model.classes_).astype(str)
    probabilities = (model.predict_proba(task.X_test) * is_true).sum(axis=1)
    return result | {
        "error": float(np.mean(predictions.astype(str) != truth)),
        "log loss": float(-np.log(probabilities.clip(min=MIN_PROBABILITY)).mean()),
    }


def show(results: dict[str, tuple[Result, Result]], peer: str) -> None:
    """Print each table's pair of results, and the ratios' geometric means, medians and maxima."""
    measures = "error", "log loss", "seconds"
    table = Table("table", *(title for name in measures for title in (name, peer, "ratio")))
    ratios: dict[str, list[float]] = {name: [] for name in measures}
    for name, (own, other) in results.items():
        cells = []
        for key in measures:
            if key in own:
                ratios[key].append(own[key] / other[key])
                cells += [f"{own[key]:.4g}", f"{other[key]:.4g}", f"{ratios[key][-1]:.3f}"]
            else:
                cells += [""] * 3
        table.add_row(name, *cells)
    for summary in geometric_mean, median, max:
        cells = [f"{summary(values):.3f}" if values else "" for values in ratios.values()]
        table.add_row(summary.__name__, *(text for cell in cells for text in ("", "", cell)))
    Console(width=130).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="tables; by default all")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--seed", type=int, default=0, help="shuffles the rows, unless it is 0")
    parser.add_argument("--noise", action="store_true", help="add noise; compare with no noise")
    parser.add_argument("--keep", type=Path, help="a JSON file of results that need no new run")
    options = parser.parse_args()
    folder = options.data / "suite"
    kinds = pd.read_csv(folder / "reference.csv", index_col="name")["task"]
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}

    def result(train: Trainer, name: str, n_noise: int = 0) -> Result:
        key = f"{train.__name__} {name} seed={options.seed} noise={n_noise}"
        if key not in kept:
            frame = pd.read_parquet(folder / f"{name}.parquet")
            task = split(frame, kinds[name], options.seed, n_noise)
            kept[key] = measure(train, task if train is ours else for_catboost(task))
            if options.keep:
                options.keep.write_text(json.dumps(kept, indent=1))
        return kept[key]

    # Code is loaded or compiled on first use, which must not count toward the first table.
    warm = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3))).add_prefix("x")
    ours(warm, warm["x0"].to_numpy() * warm["x1"].to_numpy() > 0, "classification")
    names = options.names or list(kinds.index)
    if options.noise:
        show({n: (result(ours, n, NOISE_COLUMNS), result(ours, n)) for n in names}, "no noise")
    else:
        show({n: (result(ours, n), result(catboost, n)) for n in names}, "CatBoost")


if __name__ == "__main__":
    main()
