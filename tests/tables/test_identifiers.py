"""A counter that does not help is an id, and a measurement is a feature, whatever its name."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import widemargin as wm
from widemargin.io import read_data
from widemargin.tables import Schema

RNG = np.random.default_rng(0)
N = 150
NOISE = RNG.normal(size=N)
ERRORS = np.random.default_rng(1).normal(0, 0.3, N)
MEASURED = RNG.integers(20, 900, N)
WITH_GAPS = np.sort(RNG.choice(4 * N, N, replace=False))


def kind(name, values, first, target):
    pairs = [(name, values), ("noise", NOISE)]
    model = wm.train(
        dict(pairs if first else pairs[::-1]), target, C=1, gamma=0.5, scale="standard"
    )
    return model.summary.columns[0 if first else 1].kind


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("case", np.arange(5001, 5001 + N)),
        ("case", np.arange(N)[::-1]),
        ("case", WITH_GAPS),
        ("case", 700 + np.cumsum(2 + np.arange(N) ** 2 % 7)),
        ("case", np.arange(1951, 1951 + N)),
        ("case", np.sort(np.append(np.arange(N - 1), 7))),
        ("case", list(map(str, WITH_GAPS))),
        ("row.names", RNG.permutation(10**5)[:N]),
        ("place", RNG.permutation(N)),
        ("No", RNG.permutation(N)),
        ("Order number", 10 * np.arange(N)),
        ("Account No.", RNG.choice(9 * 10**7, N, replace=False) + 10**7),
        ("invoice", [f"{'C' * (i % 30 == 0)}{540000 + 3 * i}" for i in range(N)]),
    ],
)
def test_a_counter_is_an_id(name, values, first):
    assert kind(name, values, first, NOISE + ERRORS) == "id"


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("NO", MEASURED),
        ("body mass index", MEASURED),
        ("Mach number", np.sort(MEASURED)),
        ("Reynolds number", 10_000 + 593 * RNG.permutation(N)),
        ("price index", 100 + np.cumsum(RNG.integers(1, 200, N))),
        ("pixel row", MEASURED),
        ("population", np.sort(RNG.lognormal(12, 2, N).astype(int))),
        ("year", np.arange(1870, 1870 + N)),
        ("fecha", pd.date_range("2024-01-01", periods=N).strftime("%Y%m%d").astype(int)),
        ("dose", 5 * np.arange(N)),
        ("temperature", 20 + np.arange(N)),
        ("age", 18 + RNG.permutation(N)),
    ],
)
def test_a_measurement_is_a_number(name, values, first):
    target = NOISE + ERRORS + 4 * rankdata(values) / N
    assert kind(name, values, first, target) == "number"


def test_the_index_that_pandas_saves_is_an_id_and_not_the_target(tmp_path):
    frame = pd.DataFrame({"x": NOISE, "y": NOISE > 0}).sample(40, random_state=0)
    frame.to_parquet(tmp_path / "t.parquet")
    X, y = read_data(tmp_path / "t.parquet")
    assert y.name == "y"
    assert [column.kind for column in Schema.infer(X).columns] == ["id", "number"]
