"""A file for a model keeps each of its rows, and nothing that is not a row."""

import gzip

import numpy as np
import pytest
import xlsxwriter

from widemargin.io import read_batches, read_data
from widemargin.tables import Table, as_data
from widemargin.tables.files import text

TRAINING = as_data({"state": ["poor"], "area": [1], "age": [1]})
NUMBERS = np.random.default_rng(0).integers([40, 1], [200, 80], (30, 2))
BODY = "".join(f"H{at},{area},{age}\n" for at, (area, age) in enumerate(NUMBERS))


def read(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_text(content)
    return Table.concatenate([batch.rows for batch in read_batches(tmp_path / name, **options)])


@pytest.fixture(params=[False, True], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", 150)
        monkeypatch.setattr(text, "BLOCK_LINES", 1)


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("state,area,age\n#N/A,#N/A,#N/A\ngood,5,1\ngood,7,2\n", [2, 3, 4]),
        ("state,area,age\n[deleted],,\ngood,5,1\n", [2, 3]),
        ("state,area,age\n,refused,\ngood,5,1\ngood,7,2\n", [2, 3, 4]),
        ("state,area,age\ngood,5,1\n,,\n-,-,-\n\ngood,7,2\n,,\n", [2, 3, 4, 6]),
        ("state,area,age\ngood,1,1\npoor,2,2\naverage,3,3\n", [2, 3, 4]),
        ("Houses\nAGE,State,Area\n(years),,(m2)\n1,good,5\n", [4]),
        ("state,area,age\n---,---,---\ngood,5,1\n--,--,--\ngood,7,2\n", [3, 4, 5]),
        ("good,,1\ngood,5,1\npoor,7,2\n", [1, 2, 3]),
        ('state,area,age\n"two\nlines",5,1\ngood,7,2\n', [2, 4]),
    ],
)
def test_each_row_of_data_is_kept_with_its_line(tmp_path, content, lines):
    assert read(tmp_path, content, like=TRAINING).lines.tolist() == lines


def test_a_header_of_numbers_is_known_by_the_names(tmp_path):
    spectra = as_data({"700.1": [1], "712.9": [1], "790": [1]})
    table = read(tmp_path, "700.1,712.9,790\n0.2,0.3,0.1\n", like=spectra)
    assert (table.columns, len(table)) == (spectra.columns, 1)


def test_a_single_column_keeps_its_commas_and_empty_lines(tmp_path):
    table = read(tmp_path, "note\nfine, thanks\n\nlate, again\n", like=as_data({"note": ["a"]}))
    assert table["note"].to_list() == ["fine, thanks", None, "late, again"]


def test_stray_quotes_in_a_tsv_swallow_nothing(tmp_path, blocks):
    cells = [f"plain {at}" for at in range(40)]
    cells[3], cells[25], cells[31] = '"opens here', 'a 12"', '"Hi" she said'
    content = "label\ttext\n" + "".join(f"up\t{cell}\n" for cell in cells)
    found = read(tmp_path, content, "t.tsv")["text"].to_list()
    assert [cell.replace('"', "") for cell in found] == [cell.replace('"', "") for cell in cells]


def test_quotes_escaped_as_spark_does(tmp_path, blocks):
    content = "a,b\n" + '1,"say \\"hi\\", then go"\n2,"ends in \\""\n' * 10
    assert read(tmp_path, content)["b"].to_list() == ['say "hi", then go', 'ends in "'] * 10


def test_a_cell_of_several_lines_may_cross_blocks(tmp_path, blocks):
    table = read(tmp_path, "a,b\n" + "".join(f'{at % 3},"x\ny, z\n\nw"\n' for at in range(60)))
    assert table["b"].to_list() == ["x\ny, z\n\nw"] * 60
    assert table.lines.tolist() == list(range(2, 242, 4))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", '"x" "the label"\n"1" 0.5 "a b"\n"2" 1.5 "c"\n"3" 2 "c"\n'),
        ("r.tsv", "x\tthe label\n1\t0.5\ta b\n2\t1.5\tc\n3\t2\tc\n"),
        ("t.data", '  x    "the label"\n  0.5\t"a b"\n  1.5  \tc\n 2\tc\n'),
        (
            "t.arff",
            "% About\n@RELATION r\n@attribute x numeric\n@attribute 'the label' {'a b',c}\n\n"
            "@data\n0.5,'a b'\n% Aside\n1.5, c\n2,c\n",
        ),
    ],
)
def test_the_tables_of_other_programs(tmp_path, name, content):
    table = read(tmp_path, content, name)
    assert table[["x", "the label"]].rows() == [("0.5", "a b"), ("1.5", "c"), ("2", "c")]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
            if name == "hidden":
                sheet.hide()
    return path


def test_the_choice_of_a_sheet(tmp_path):
    many = [TRAINING.columns] + [["good", *row] for row in NUMBERS.tolist()]
    path = workbook(tmp_path / "a.xlsx", new=many[:4], hidden=many)
    assert len(read_data(path)[0]) == len(read_data(path, like=TRAINING)[0]) == 3
    path = workbook(tmp_path / "b.xlsx", notes=[["note", "by"]] * 50, new=many[:4])
    with pytest.warns(UserWarning, match="'new', which has the model's columns"):
        assert len(read_data(path, like=TRAINING)[0]) == 3
    path = workbook(tmp_path / "c.xlsx", old=many, new=many[:4])
    with pytest.raises(ValueError, match="'old', 'new' could each hold the rows"):
        read_data(path, like=TRAINING)


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="70,001 columns, and the limit is 65,536"):
        read(tmp_path, "1," * 70_000 + "1\n")
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match="over the limit of 1,000 characters"):
        read(tmp_path, "a,b\n1," + "x" * 2000)
    monkeypatch.setattr(text, "MAX_LINES", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2000))
    with pytest.raises(ValueError, match=r"over the limit of .* 1,000 lines"):
        read_data(tmp_path / "t.csv.gz")
    assert sum(len(batch.rows) for batch in read_batches(tmp_path / "t.csv.gz")) == 2000
