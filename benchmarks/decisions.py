"""Decisions on real tables: the cost of errors, the coverage of intervals, and alarms.

    python -m benchmarks.decisions cost intervals anomalies --data DIR

DIR/suite holds the tables of `benchmarks.accuracy`, which are split in the same way.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, mean, median

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin as wm
from benchmarks.accuracy import split

MISS_COST = 5
LEVEL = 0.9
FALSE_ALARMS = 0.01


def tables(data, kind, seed):
    for row in pd.read_csv(data / "suite/reference.csv").itertuples():
        if row.task == kind:
            yield row.name, split(pd.read_parquet(data / f"suite/{row.name}.parquet"), kind, seed)


def prepared(X, model):
    """A scikit-learn model after the usual imputing, standardising and one-hot encoding."""
    numeric = list(X.select_dtypes("number"))
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), [name for name in X if name not in numeric]),
        sparse_threshold=0,
    )
    return make_pipeline(prepare, model)


def cost(data, seed):
    """Missing the rarer class costs five false alarms."""
    ratios = []
    for name, (_, X, y, X_test, y_test) in tables(data, "classification", seed):
        classes, counts = np.unique(y, return_counts=True)
        if len(classes) > 2:
            continue
        rare = classes.tolist()[counts.argmin()]
        weights = dict.fromkeys(classes.tolist(), 1) | {rare: MISS_COST}
        rival = prepared(X, LogisticRegression(class_weight=weights, max_iter=2000))
        prices = np.where(y_test == rare, MISS_COST, 1)
        ours, theirs = (
            prices[model.fit(X, y).predict(X_test) != y_test].sum()
            for model in (wm.AutoSVC(class_weight=weights), rival)
        )
        ratios.append(ours / theirs)
        print(f"{name}: cost {ours:,}, logistic regression {theirs:,}", flush=True)
    print(
        f"cost over logistic regression's: geometric mean {geometric_mean(ratios):.3f}, "
        f"median {median(ratios):.3f}, worst {max(ratios):.3f}"
    )


def intervals(data, seed):
    """Coverage, and the width beside that of the best constant width in hindsight."""
    coverages, widths = [], []
    for name, (_, X, y, X_test, y_test) in tables(data, "regression", seed):
        low, high = wm.AutoSVR().fit(X, y).predict_interval(X_test, LEVEL).T
        coverages.append(np.mean((low <= y_test) & (y_test <= high)))
        constant = 2 * np.quantile(np.abs(y_test - (low + high) / 2), coverages[-1])
        widths.append(np.mean(high - low) / constant)
        print(f"{name}: covers {coverages[-1]:.1%}, at {widths[-1]:.2f} of the width", flush=True)
    print(
        f"coverage: mean {mean(coverages):.1%}, median {median(coverages):.1%}, from "
        f"{min(coverages):.1%} to {max(coverages):.1%}; width: median {median(widths):.2f}"
    )


def anomalies(data, seed):
    """The rarest class is left out of training, and is then to be detected."""
    rows = []
    for name, (_, X, y, X_test, y_test) in tables(data, "classification", seed):
        classes, counts = np.unique(y, return_counts=True)
        odd = classes[counts.argmin()]
        normal, is_odd = X[y != odd], y_test == odd
        model = wm.AutoOneClassSVM(false_alarms=FALSE_ALARMS).fit(normal)
        rival = prepared(X, IsolationForest(contamination=FALSE_ALARMS, random_state=0))
        row = []
        for each in (model, rival.fit(normal)):
            scores = each.decision_function(X_test)
            alarms = scores < 0
            row += [alarms[~is_odd].mean(), alarms[is_odd].mean(), roc_auc_score(is_odd, -scores)]
        rows.append(row)
        print(_anomaly_line(name, row), flush=True)
    for summary in (np.mean, np.median, np.min, np.max):
        print(_anomaly_line(summary.__name__, summary(rows, axis=0)))


def _anomaly_line(name, row):
    figures = "false alarms {:.1%}, detected {:.1%}, AUC {:.3f}"
    return f"{name}: {figures.format(*row[:3])}; IsolationForest: {figures.format(*row[3:])}"


def main():
    parts = {part.__name__: part for part in (cost, intervals, anomalies)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, metavar="DIR", required=True)
    parser.add_argument("--seed", type=int, default=0, help="0 keeps the order of the rows")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data, arguments.seed)


if __name__ == "__main__":
    main()
