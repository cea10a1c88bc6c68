"""How a cell is read depends only on that cell and on training, and each row in is one row out."""

import csv
import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from widemargin.io import read_batches, read_data
from widemargin.tables import Table, as_cells, as_data
from widemargin.tables.dates import DateFormat
from widemargin.tables.files import text
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.spelling import Spelling


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(".,", ",."))


def date(pattern):
    return lambda size: (dt.datetime(2020, 1, 1) + dt.timedelta(hours=37 * size)).strftime(pattern)


# Each of these writes a positive number in one notation.
NUMBERS = {
    "whole": lambda size: str(round(size)),
    "thousands": lambda size: f"{round(30 * size):,}",
    "points": "{:.3f}".format,
    "commas": lambda size: f"{size:.3f}".replace(".", ","),
    "grouped points": "{:,.2f}".format,
    "grouped commas": german,
    "percent": lambda size: f"{size / 20:.1f}%",
    "fraction": lambda size: f"{size / 2000:.4f}",
    "units": lambda size: f"{size:.1f} g" if size < 100 else f"{size / 1000:.4f} kg",
}
DATES = {
    "ISO": date("%Y-%m-%d"),
    "ISO with a time": date("%Y-%m-%d %H:%M:%S"),
    "day first": date("%d/%m/%Y"),
    "month first": date("%m/%d/%y"),
    "spelled out": date("%d %b %Y"),
}
# Python, Arrow and our own parsers each accept a different part of these.
ODD_CELLS = ["", "NA", "-nan", "?", "inf", "1e3", "+5", ".5", "12_1", "١٢", "1,25", "0x1F", "n.d."]
ODD_CELLS += ["True", "2024-02-30", "2024-03-01T10", "2024-03-01 10:00Z", "13/13/2024", "45352"]


def written(rng, write, count):
    return [write(size) for size in rng.lognormal(4, 1.5, count).tolist()]


def infer(name, cells):
    if name in DATES:
        return DateFormat.infer(as_cells(cells, "x"))
    return NumberFormat.infer(as_cells(cells, "x"), "," if "commas" in name else None)


def read(form, values):
    found = form.read(as_cells(values, "x"))
    return np.where(np.isinf(found), np.inf, found)


@pytest.mark.filterwarnings("ignore:.*whether the day comes first")
@pytest.mark.parametrize("name", [*NUMBERS, *DATES])
def test_a_cell_is_read_as_it_is_alone(name):
    rng = np.random.default_rng(0)
    family = DATES if name in DATES else NUMBERS
    training = written(rng, family[name], 200) + ["1,000,000"] * (name == "thousands")
    form = infer(name, training)
    assert np.isfinite(read(form, training)).all()
    groups = [written(rng, write, 12) for write in family.values()]
    alone = {cell: read(form, [cell])[0] for group in [*groups, ODD_CELLS] for cell in group}
    batches = [*groups, list(alone), *([cell] for cell in alone)]
    batches += [[*group, str(rng.choice(list(alone)))] for group in groups for _ in range(4)]
    for batch in batches:
        for container in (list, pa.array, pd.Series):
            assert_array_equal(read(form, container(batch)), [alone[cell] for cell in batch], batch)


def test_a_level_is_read_as_it_is_alone():
    spelling = Spelling.infer(as_cells(["1", "true", "maybe", "0"], "x"))
    cells = [True, 1, 1.0, "1", False, 0, "Maybe", None]
    for order in (cells, cells[::-1]):
        keys, codes = spelling.read(as_cells(order, "x"))
        alone = [spelling.read(as_cells([cell], "x"))[0][0] for cell in order]
        assert [keys[code] for code in codes] == alone


def read_file(path, like):
    return Table.concatenate([batch.rows for batch in read_batches(path, like=like)])


def test_every_source_gives_the_same_values(tmp_path):
    rng = np.random.default_rng(1)
    writers = NUMBERS | DATES
    forms = {name: infer(name, written(rng, writers[name], 200)) for name in ["points", *DATES]}
    typos = {name: rng.choice(ODD_CELLS, 3).tolist() for name in forms}
    columns = {name: typos[name] + written(rng, writers[name], 30) for name in forms}
    frame, like = pd.DataFrame(columns), as_data(columns)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "t.tsv", index=False, sep="\t")
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, (name, cells) in enumerate(columns.items()):
            sheet.write_column(0, at, [name, *cells])
    tables = [read_file(path, like) for path in tmp_path.iterdir()]
    tables += map(as_data, [frame, pl.DataFrame(columns), frame.to_dict("records")])
    for table in tables:
        for name, form in forms.items():
            assert_array_equal(read(form, table[name]), read(form, columns[name]))


def line_of(cells, separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, lineterminator="\n").writerow(cells)
    return stream.getvalue()


def random_line(rng, separator):
    """Return a row with one awkward cell, which is quoted properly, as Spark does, or by hand."""
    cells = [str(number) for number in rng.integers(0, 9, 3)]
    position, way = rng.integers(3), rng.integers(4)
    if way == 0:
        cells[position] = rng.choice([f"a{separator}b", 'say "hi"', "two\n\nlines", "C:\\", "-"])
        return line_of(cells, separator)
    if way == 1:
        strays = ['"opens here', '"'] if separator in "\t|" else []
        cells[position] = rng.choice(['"Big" Joe', '5" nail', '"say \\"hi\\""', ' "a"', *strays])
    return separator.join(cells) + "\n"


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("seed", range(3))
def test_a_line_is_split_as_it_is_alone_wherever_the_stream_is_cut(
    tmp_path, monkeypatch, separator, seed
):
    rng = np.random.default_rng(seed)
    path, like = tmp_path / "t.csv", as_data({"a": [1], "b": [1], "c": [1]})

    def rows(lines):
        path.write_text(line_of(like.columns, separator) + "".join(lines))
        return read_file(path, like).rows()

    lines = [random_line(rng, separator) for _ in range(60)]
    alone = [row for line in lines for row in rows([line])]
    assert len(alone) == len(lines)
    monkeypatch.setattr(text, "BLOCK_LINES", 1)
    for size in (1, 20, 150, 10_000):
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", size)
        assert rows(lines) == alone


@pytest.mark.parametrize("seed", range(4))
def test_no_row_is_left_out_for_its_values(tmp_path, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(10, 900, (20, 2))
    rows = [[f"F{at}", *row] for at, row in enumerate(numbers.tolist())]
    closing = [
        ["Total", *numbers.sum(axis=0)],
        ["Mean", *numbers.mean(axis=0)],
        ["Printed on Monday", "", ""],
        ["Bob", "refused", "withheld"],
        ["-", "-", "-"],
    ]
    like = as_data({"firm": ["F0"], "staff": [1], "sales": [1]})
    for extra in closing:
        for position in (0, rng.integers(1, 20), 20):
            lines = [like.columns, *rows[:position], extra, *rows[position:]]
            (tmp_path / "t.csv").write_text("".join(line_of(line, ",") for line in lines))
            assert read_file(tmp_path / "t.csv", like).lines.tolist() == list(range(2, 23))


def test_the_limit_of_the_csv_module_is_left_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "t.csv").write_text(f'a,b\n"{"x" * 2 * limit}\ny",1\n')
    assert len(read_data(tmp_path / "t.csv")[0]["a"][0]) == 2 * limit + 2
    assert csv.field_size_limit() == limit
