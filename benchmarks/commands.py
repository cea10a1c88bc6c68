"""The command line, timed from outside, and its models beside hand-built ones.

    python -m benchmarks.commands table stream help     # on generated data
    python -m benchmarks.commands a9a guide quality credit row --data DIR

DIR holds `text/` (LIBSVM's a9a, heart_scale and svmguide1 to 4), `tables/` (see `TABLES`), and
`suite/credit_data.parquet` (from R's modeldata, with the target last).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_svmlight_files
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

import widemargin as wm

COMMAND = [sys.executable, "-m", "widemargin"]
# Each table's target (None for the last column), and the columns that an expert would drop.
TABLES = {
    "penguins.csv": ("species", []),
    "penguins_raw.csv": ("Species", ["Sample Number", "Individual ID", "Date Egg", "Comments"]),
    "titanic.csv": ("Survived", ["PassengerId", "Name", "Ticket", "Cabin"]),
    "bank.csv": ("y", []),
    "winequality-red.csv": ("quality", []),
    "Real estate valuation data set.xlsx": (None, ["No"]),
    "Concrete_Data.xls": (None, []),
}
TEXTS = ["heart_scale", "svmguide1", "svmguide2", "svmguide3", "svmguide4"]


def run(*command):
    """The seconds, peak megabytes and output of a process."""
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output


def write_patients(path, n_rows, repeats=1):
    """A noisy table with an id, eight numbers (one with gaps) and two categories."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 8)).round(3), columns=list("abcdefgh"))
    table.insert(0, "id", np.arange(n_rows))
    table["ward"] = rng.choice(list("PQRSTU"), n_rows)
    table["sex"] = rng.choice(["female", "male"], n_rows)
    signal = table.a * table.b + np.sin(2 * table.c) + (table.ward == "P")
    table["cured"] = np.where(signal + rng.normal(0, 0.5, n_rows) > 0, "yes", "no")
    table.loc[rng.random(n_rows) < 0.05, "d"] = np.nan
    header, body = table.to_csv(index=False).split("\n", 1)
    with open(path, "w") as stream:
        stream.writelines([header, "\n", *[body] * repeats])
    return path


def show_help(folder, data):
    print(f"--help: {min(run(*COMMAND, '--help')[0] for _ in range(5)):.2f} s")


def table(folder, data):
    files = {"generated, 5,000 rows": write_patients(folder / "patients.csv", 5000)}
    if data:
        files["bank.csv, 4,521 rows"] = data / "tables/bank.csv"
    for name, path in files.items():
        seconds, _, _ = run(*COMMAND, "train", path, "--model", folder / "model")
        print(f"train, {name}: {seconds:.1f} s")


def stream(folder, data):
    model = folder / "model"
    patients = write_patients(folder / "patients.csv", 5000)
    run(*COMMAND, "train", patients, "-C", 8, "--gamma", 0.05, "--model", model)
    for repeats in (50, 200):
        path = write_patients(folder / "many.csv", 5000, repeats)
        seconds, memory, _ = run(*COMMAND, "predict", model, path, "--output", folder / "out.csv")
        print(f"predict, {5000 * repeats:,} rows: {seconds:.1f} s, {memory:.0f} MB")


def read_credit(data):
    return pd.read_parquet(data / "suite/credit_data.parquet")


def credit(folder, data):
    """Predict 500,000 rows, drawn from a real table, with the model that its defaults give."""
    rows, model, many = read_credit(data), folder / "model", folder / "many.csv"
    rows.to_csv(folder / "credit.csv", index=False)
    run(*COMMAND, "train", folder / "credit.csv", "--model", model)
    for part in range(10):  # A child's peak memory starts from ours, so we hold little at a time.
        drawn = rows.sample(50_000, replace=True, random_state=part)
        drawn.to_csv(many, index=False, header=part == 0, mode="a" if part else "w")
    runs = [run(*COMMAND, "predict", model, many, "--output", folder / "out.csv") for _ in range(3)]
    seconds, memory = np.median([one[:2] for one in runs], axis=0)
    print(f"predict, 500,000 rows of credit_data: {seconds:.1f} s, {memory:.0f} MB")
    rows.sample(20_000, replace=True, random_state=0).to_csv(many, index=False)
    seconds, _, _ = run(*COMMAND, "predict", model, many, "--reasons", 3)
    print(f"predict --reasons 3, 20,000 rows: {20_000 / seconds:,.0f} rows a second")


def row(folder, data):
    """Predict one row at a time, as a service does."""
    X = read_credit(data)
    model = wm.train(X, X.columns[-1])
    X = X.iloc[:500, :-1]
    forms = {"record": X.to_dict("records"), "data frame": [X[at : at + 1] for at in range(len(X))]}
    for name, rows in forms.items():
        seconds = [timeit.timeit(lambda one=one: model.predict(one), number=1) for one in rows]
        print(f"one row of credit_data, as a {name}: {1000 * np.median(seconds):.2f} ms")


def a9a(folder, data):
    path, fixed = data / "text/a9a", ["-c", 1, "-g", 0.05]
    ours, _, _ = run(*COMMAND, "train", path, *fixed, "--model", folder / "model")
    print(f"train a9a: {ours:.1f} s", flush=True)
    theirs, _, _ = run("svm-train", "-q", *fixed, path, folder / "libsvm")
    print(f"svm-train a9a: {theirs:.1f} s, {theirs / ours:.1f} times as long")


def guide(folder, data):
    files = ["train", data / "text/svmguide1", "--test", data / "text/svmguide1.t", "--json"]
    for flags in (
        "--scale none -C 1 --gamma 0.25",
        "--scale range -C 1 --gamma 0.25",
        "--scale range -C 2 --gamma 2",
        "",
    ):
        accuracy = json.loads(run(*COMMAND, *files, *flags.split())[2])["score"]
        print(f"svmguide1 {flags}: {accuracy:.3%}")


def hand_built(X, y, metric):
    """Impute, standardise, one-hot encode and search a grid, aiming at `metric`."""
    numeric = list(X.select_dtypes("number"))
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), [name for name in X if name not in numeric]),
        sparse_threshold=0,
    )
    grid = {"C": 4.0 ** np.arange(-1, 5), "gamma": 4.0 ** np.arange(-5, 1)}
    if metric == "r2":
        search = GridSearchCV(SVR(), grid, cv=KFold(shuffle=True, random_state=0), n_jobs=-1)
        search = TransformedTargetRegressor(search, transformer=StandardScaler())
    else:
        svc = SVC(class_weight="balanced" if metric == "balanced_accuracy" else None)
        folds = StratifiedKFold(shuffle=True, random_state=0)
        search = GridSearchCV(svc, grid, scoring=metric, cv=folds, n_jobs=-1)
    return make_pipeline(prepare, search).fit(X, y)


def splits(data, name, count):
    """The file's published split, or `count` seeded 80/20 splits."""
    if name in TABLES:
        path, (target, _) = data / "tables" / name, TABLES[name]
        if path.suffix == ".csv":
            X = pd.read_csv(path, sep=None, engine="python")
        else:
            X = pd.read_excel(path, engine="calamine")
        y = X.pop(target or X.columns[-1])
    else:
        X, y, *test = load_svmlight_files(sorted((data / "text").glob(f"{name}*")))
        X = pd.DataFrame(X.toarray())
        if test:
            return [(X, pd.DataFrame(test[0].toarray()), y, test[1])]
    return [train_test_split(X, y, test_size=0.2, random_state=seed) for seed in range(count)]


def quality(folder, data, names=None, count=3):
    for name in names or [*TABLES, *TEXTS]:
        scores, dropped = [], TABLES.get(name, (None, []))[1]
        for X, X_test, y, y_test in splits(data, name, count):
            model = wm.train(X, y, test=(X_test, y_test))
            metric = model.summary.metric
            rival = hand_built(X.drop(columns=dropped), y, metric)
            theirs = get_scorer(metric)(rival, X_test.drop(columns=dropped), y_test)
            scores.append((model.summary.scores.metrics[metric], theirs))
        ours, theirs = np.mean(scores, axis=0)
        print(f"{name}: {metric} {ours:.3f}, hand-built {theirs:.3f}", flush=True)


def main():
    parts = {"help": show_help} | {part.__name__: part for part in (table, stream)}
    public = {part.__name__: part for part in (a9a, guide, quality, credit, row)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=[*parts, *public])
    parser.add_argument("--data", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    if not arguments.data and set(arguments.parts) & set(public):
        parser.error(f"{', '.join(public)} need --data")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            (parts | public)[name](Path(folder), arguments.data)


if __name__ == "__main__":
    main()
