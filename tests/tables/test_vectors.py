"""Columns whose cells are vectors: lists, arrays, their text, and strings of bits."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import widemargin as wm
from widemargin.io import read_data
from widemargin.tables import Schema, UnfamiliarInputWarning, as_data

N = 60
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(N, 9)).round(3)
BITS = RNG.integers(0, 2, (N, 400))


def bit_strings(bits):
    return ["".join(map(str, row)) for row in bits]


def features(table):
    return wm.TableTransformer(scale="none").fit_transform(table)


@pytest.mark.parametrize(
    "table",
    [
        {"v": VECTORS},
        {"v": VECTORS.tolist()},
        [{"v": row} for row in VECTORS],
        pd.DataFrame({"v": list(VECTORS)}),
        pl.DataFrame({"v": VECTORS}),
        pa.table({"v": VECTORS.tolist()}),
        {"v": list(map(str, VECTORS))},
        {"v": list(map(str, VECTORS.tolist()))},
        {"v": [str(tuple(row)) for row in VECTORS.tolist()]},
        {"v": [";".join(map(str, row)) for row in VECTORS]},
    ],
)
def test_a_vector_gives_its_numbers(table):
    assert (features(table) == VECTORS).all()


@pytest.mark.parametrize("length", [8, 166, 400])
def test_bits_keep_their_leading_zeros_in_a_file(length, tmp_path):
    bits = BITS[:, :length]
    pd.DataFrame({"bits": bit_strings(bits), "y": VECTORS[:, 0]}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert (features(read_data(tmp_path / "t.csv")[0]) == bits).all()


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([str(value) for value in BITS[:, 0]], "number"),
        ([str(10 ** (7 + at % 3)) for at in range(N)], "number"),
        (["10000000", "11000000", "10100000"] * 20, "number"),
        ([f"({1_000_000 + 37 * at:,})" for at in range(N)], "number"),
        ([f"[{10 * (at % 5)}, {10 * (at % 5) + 9}]" for at in range(N)], "category"),
        ([f"({at % 15}, {at % 15 + 1}]" for at in range(N)], "category"),
        ([f"2024 {1 + at % 3} {at % 2}" for at in range(N)], "category"),
        ([list(range(2 + at % 5)) for at in range(N)], "ignore"),
        ([["red", "green"]] * N, "ignore"),
    ],
)
def test_other_cells_are_no_vectors(cells, kind):
    assert Schema.infer(as_data({"x": cells})).columns[0].kind == kind


def test_a_missing_vector_has_one_flag_and_a_stray_one_is_named():
    cells = [None, [], *VECTORS[2:]]
    transformer = wm.TableTransformer(scale="none").fit({"v": cells})
    assert transformer.get_feature_names_out()[-2:].tolist() == ["v[8]", "v missing"]
    with pytest.warns(UnfamiliarInputWarning, match="'v' cannot be read"):
        found = transformer.transform({"v": [VECTORS[0], [1.0, 2.0], None]})
    stand_in = [*np.median(VECTORS[2:], axis=0), 1]
    assert np.allclose(found, [[*VECTORS[0], 0], stand_in, stand_in])
    with pytest.raises(ValueError, match="holds vectors of 9 numbers, but row 61 has"):
        features({"v": [*VECTORS, [1.0, 2.0]]})


def test_a_model_learns_from_a_vector_and_explains_it_as_one_column(tmp_path):
    y = VECTORS[:, 3] + VECTORS[:, 4] > 0
    table = pd.DataFrame({"v": list(VECTORS), "weight": np.cos(np.arange(N))})
    model = wm.train(table, y, C=4, gamma=0.05, scale="standard", missing=["-1"])
    assert model.summary.scores.metrics["accuracy"] > 0.8
    assert list(model.summary.relevance) == ["v", "weight"]
    assert model.explain(table).columns[0].column == "v"
    wm.write_report(model, tmp_path / "report.html")
    assert "used as 9 numbers" in (tmp_path / "report.html").read_text()
    wm.save(model, tmp_path / "model.wm")
    found = wm.load(tmp_path / "model.wm").decision_function(table[:1])
    assert np.allclose(found, model.decision_function(table)[0])
