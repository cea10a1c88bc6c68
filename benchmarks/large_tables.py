"""`wm.train` beside boosted trees on large tables, all with their defaults and on one thread.

DATA/large holds diamonds.parquet and flights.parquet, whose column "part" says "train" or "test".
The other tables are .npz files with X_train, y_train, X_test and y_test. Where one class dominates,
`wm.train` aims at balanced accuracy, so two classes are compared by the area under the ROC curve.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from statistics import geometric_mean, median
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import widemargin as wm
from benchmarks.accuracy import Result, Task, Trainer, catboost, for_catboost

# Each table's file, and the column that holds its target.
TABLES = {
    "diamonds": ("large/diamonds.parquet", "price"),
    "flights": ("large/flights.parquet", "late"),
    "covtype": ("covtype.npz", None),
    "ijcnn1": ("ijcnn1.npz", None),
    "banking77": ("science/banking77.npz", None),
}
# Boosting fits 77 outputs to 384 features here, which takes far longer than all the rest.
WITHOUT_PEERS = ("banking77",)
# HistGradientBoosting takes no category with more levels than this.
MAX_LEVELS = 255


def load(folder: Path, name: str) -> Task:
    file, target = TABLES[name]
    if target is None:
        with np.load(folder / file) as arrays:
            X, X_test = (
                pd.DataFrame(arrays[key].astype(float)).add_prefix("x")
                for key in ("X_train", "X_test")
            )
            return Task("classification", X, arrays["y_train"], X_test, arrays["y_test"])
    frame = pd.read_parquet(folder / file)
    X, y = frame.drop(columns=[target, "part"]), np.array(frame[target].tolist())
    kind = "regression" if np.issubdtype(y.dtype, np.number) else "classification"
    is_train = (frame["part"] == "train").to_numpy()
    return Task(kind, X[is_train], y[is_train], X[~is_train], y[~is_train])


def ours(X: pd.DataFrame, y: np.ndarray, kind: str) -> Any:
    return wm.train(X, y, task=kind, n_jobs=1)


def histogram_boosting(X: pd.DataFrame, y: np.ndarray, kind: str) -> Any:
    is_regression = kind == "regression"
    model = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    return model(random_state=0).fit(X, y)


def for_histogram_boosting(task: Task) -> Task:
    """Text becomes a category or, if it has too many levels, its rank, which suits a date."""

    def encoded(X: pd.DataFrame) -> pd.DataFrame:
        X = X.copy()
        for name in X.select_dtypes(exclude="number"):
            levels = pd.Index(sorted(task.X[name].dropna().unique()))
            codes = pd.Series(levels.get_indexer(X[name]), X.index)
            X[name] = codes if len(levels) > MAX_LEVELS else codes.astype("category")
        return X

    return task._replace(X=encoded(task.X), X_test=encoded(task.X_test))


def measure(train: Trainer, task: Task) -> Result:
    """Return the CPU seconds of training, and the error: RMSE, 1 − AUC, or the wrong fraction."""
    started = process_time()
    model = train(task.X, task.y, task.kind)
    seconds = process_time() - started
    if task.kind == "regression":
        error = np.sqrt(np.mean((model.predict(task.X_test) - task.y_test) ** 2))
    elif len(model.classes_) > 2:
        error = np.mean(np.ravel(model.predict(task.X_test)) != task.y_test)
    elif hasattr(model, "decision_function"):
        error = 1 - roc_auc_score(task.y_test, model.decision_function(task.X_test))
    else:
        error = 1 - roc_auc_score(task.y_test, model.predict_proba(task.X_test)[:, 1])
    return {"seconds": seconds, "error": float(error)}


CONTENDERS = {
    "widemargin": (ours, lambda task: task),
    "CatBoost": (catboost, for_catboost),
    "HistGradientBoosting": (histogram_boosting, for_histogram_boosting),
}


def show(results: dict[str, dict[str, Result]]) -> None:
    """Print each result, and the ratios of ours to each peer's over the tables that have both."""
    keys = "seconds", "error"
    table = Table("table", *(f"{who} {key}" for who in CONTENDERS for key in keys))
    for name, row in results.items():
        cells = (f"{row[who][key]:.4g}" if who in row else "" for who in CONTENDERS for key in keys)
        table.add_row(name, *cells)
    for summary in geometric_mean, median:
        ratios = (
            [row["widemargin"][key] / row[who][key] for row in results.values() if who in row]
            if all("widemargin" in row for row in results.values())
            else []
            for who in CONTENDERS
            for key in keys
        )
        cells = (f"{summary(each):.3f}" if each else "" for each in ratios)
        table.add_row(f"ours / theirs, {summary.__name__}", *cells)
    Console(width=150).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="tables; by default all")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--keep", type=Path, help="a JSON file of results that need no new run")
    options = parser.parse_args()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}

    # Code is loaded or compiled on first use, which must not count toward the first table.
    warm = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3))).add_prefix("x")
    ours(warm, warm["x0"].to_numpy() * warm["x1"].to_numpy() > 0, "classification")
    names = options.names or list(TABLES)
    for name in names:
        task, results = load(options.data, name), kept.setdefault(name, {})
        for who in options.only:
            train, prepared = CONTENDERS[who]
            if who in results or (train is not ours and name in WITHOUT_PEERS):
                continue
            with threadpool_limits(1):
                results[who] = measure(train, prepared(task))
            if options.keep:
                options.keep.write_text(json.dumps(kept, indent=1))
    show({name: kept[name] for name in names})


if __name__ == "__main__":
    main()
