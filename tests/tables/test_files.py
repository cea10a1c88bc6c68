"""However a table was saved, the reader gives the clean file's cells or names the cause."""

import bz2
import datetime
import gzip

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from widemargin.tables import Table
from widemargin.tables.files import reading, text
from widemargin.tables.files.reading import read_batches, read_data

HEADER = ["name", "dose", "age", "cured"]
ROWS = [
    [f"Doe, {i}; jr", f"{i}.5", str(20 + i) if i % 5 else "", "yes" if i % 3 else "no"]
    for i in range(1, 13)
]
CELLS = [tuple(cell or None for cell in row) for row in ROWS]


def csv_text(rows=None, separator=",", end="\n"):
    rows = [HEADER, *ROWS] if rows is None else rows
    quoted = ([f'"{cell}"' if "," in cell else cell for cell in row] for row in rows)
    return "".join(separator.join(row) + end for row in quoted)


def read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table.concatenate([batch.rows for batch in read_batches(path, **options)])


SAVED_OTHER_WAYS = {
    "clean": csv_text(),
    "semicolons": csv_text(separator=";"),
    "tabs": csv_text(separator="\t"),
    "bars": csv_text(separator="|"),
    "spaces after separators": csv_text(separator=", "),
    "byte-order mark": "\ufeff" + csv_text(),
    "CRLF": csv_text(end="\r\n"),
    "CR": csv_text(end="\r"),
    "trailing spaces": csv_text(end=" \n"),
    "trailing separators": csv_text(end=",\n"),
    "no final newline": csv_text()[:-1],
    "title": "Trial 7, second arm\n\n" + csv_text(separator=";"),
    "padded title": "Trial 7,,,\n,,,\n" + csv_text(),
    "export details": "Exported,2024-01-02\nRows,12\n\n" + csv_text(),
    "separator line": "sep=;\n" + csv_text(separator=";"),
    "group names": "Who,Treatment,,\n" + csv_text(),
    "empty rows": csv_text([HEADER, [""] * 4, *ROWS[:5], [], ["  "], *ROWS[5:], [""] * 4]),
    "two files joined": csv_text([HEADER, *ROWS[:5], HEADER, *ROWS[5:]]),
    "comments as wide as a row": "# a, b, c, d\n# e, f, g, h\n" + csv_text(),
    "header as a comment": "# Trial 7\n# " + csv_text(),
    "units": csv_text([HEADER, ["", "mg", "years", ""], *ROWS]),
    "a rule": csv_text([HEADER, ["----"] * 4, *ROWS]),
    "Orange's types and roles": csv_text([HEADER, [*"sccd"], ["meta", "", "", "class"], *ROWS]),
    "Orange's roles cut short": csv_text([HEADER, [*"sccd"], ["meta"], *ROWS]),
    "repeated group names": "Who,Treatment,Treatment,Result\n" + csv_text(),
    "no units": csv_text([HEADER, ["", "-", "-", "-"], *ROWS]),
}


@pytest.mark.parametrize("way", SAVED_OTHER_WAYS)
def test_a_table_saved_another_way_gives_the_same_cells(tmp_path, way):
    table = read(tmp_path, SAVED_OTHER_WAYS[way])
    assert table.columns == HEADER
    assert table.rows() == CELLS


@pytest.mark.parametrize(
    ("name", "encode"),
    [("T.CSV.GZ", gzip.compress), ("t.tsv.bz2", bz2.compress), ("t.txt", bytes), ("[t]", bytes)],
)
def test_compression_and_file_names(tmp_path, name, encode):
    assert read(tmp_path, encode(csv_text().encode()), name).rows() == CELLS


def test_decimal_commas_are_not_taken_for_separators(tmp_path):
    table = read(tmp_path, "Doses, 2024\n\nx, mg;y\n" + "1,5;2,25\n3,5;4,75\n" * 5)
    assert table.columns == ["x, mg", "y"]
    assert table.rows()[0] == ("1,5", "2,25")


def test_aligned_numbers_are_split_although_every_line_has_a_tab(tmp_path):
    table = read(tmp_path, '18.0   8   ?   3504.\t"first car"\n' * 3, "cars.data", header=False)
    assert table.rows()[0] == ("18.0", "8", "?", "3504.", "first car")
    assert read(tmp_path, "1 200\t5\n3 450\t6\n", "t.txt").rows()[0] == ("1 200", "5")


def test_two_stray_quotes_never_swallow_the_rows_between_them(tmp_path):
    lines = ["a,b,c", '1,"x,2', *["1,x,2"] * 10, '1,x",2', ""]
    assert len(read(tmp_path, "\n".join(lines).replace(",", "|"))) == 12
    with pytest.raises(ValueError, match="Line 2 has a quotation mark"):
        read(tmp_path, "\n".join(lines))


@pytest.mark.parametrize("word", ["Total", "Mean:"])
def test_a_closing_row_of_totals_is_left_out_and_said_to_be(tmp_path, word):
    (tmp_path / "t.csv").write_text(csv_text() + f"{word},84,270,\n")
    with pytest.warns(UserWarning, match="Line 14 holds totals"):
        X, y = read_data(tmp_path / "t.csv")
    assert X.with_columns([y]).rows() == CELLS


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", ["column1", "column2", "column3"], 2),
        (",x,y\n0,1.5,a\n1,2.5,b\n", ["unnamed 1", "x", "y"], 2),
        (",y\n0,a\n1,b\n", ["unnamed 1", "y"], 2),
        ("2019,2020,2021,y\n5,3,8,a\n1,2,2,b\n", ["2019", "2020", "2021", "y"], 2),
        ("a,b,c\nx,,\ny,u,v\nz,u,w\n", ["a", "b", "c"], 3),
        ("a,b,c\nNA,NA,u\n1,2,v\n3,4,w\n", ["a", "b", "c"], 3),
        ("red,a\nblue,a\nred,b\n", ["column1", "column2"], 3),
        ("colour,y\nred,a\ncolour,y\nred,b\n", ["colour", "y"], 2),
        ("x\n1.5\n", ["x"], 1),
        ("1,2,3,a\n5,3,8,b\n1,2,2,a\n", ["column1", "column2", "column3", "column4"], 3),
        ("#,x,y\n1,2.5,a\n2,0.5,b\n", ["#", "x", "y"], 2),
        ("n.d.,3,4,a\n5,3,8,b\n1,2,2,a\n", ["column1", "column2", "column3", "column4"], 3),
        ("ham,Call me\nspam,Win now\nham,See you\n", ["column1", "column2"], 3),
        ("2024-01-01,rain\n2024-01-02,sun\n2024-01-03,fog\n", ["column1", "column2"], 3),
        ("male,age\nmale,30\nfemale,41\nmale,52\n", ["male", "age"], 3),
        ("a,b,y\nrefused,withheld,u\n1,2,u\n3,4,v\n", ["a", "b", "y"], 3),
        ("a,y\nfirst note,rare\n" + "".join(f"note {i},u\n" for i in range(99)), ["a", "y"], 100),
        (",x,y\n,yes,yes\nu,no,yes\nu,no,no\n", ["unnamed 1", "x", "y"], 3),
        (",,x,y\nu,p,yes,yes\nu,q,no,yes\nv,p,no,no\n", ["unnamed 1", "unnamed 2", "x", "y"], 3),
        ("a,b,y,\nAl,Al,u,\nBo,Cy,u,\nDi,Ed,v,\n", ["a", "b", "y"], 3),
        ("a,,y\nu,yes,yes\nu,no,yes\nv,no,no\n", ["a", "unnamed 2", "y"], 3),
        (";;; About\n;;; it\n\nx,y\n\nA,1,2\nA,3,4\nB,5,7\n", ["unnamed 1", "x", "y"], 3),
        ("9,125;11,0545;12,984;y\n0,5;0,2;0,3;a\n", ["9,125", "11,0545", "12,984", "y"], 1),
        ("90,70,65,40,31,y\n" + "1,3,2,5,4,a\n" * 30, ["90", "70", "65", "40", "31", "y"], 30),
        (
            ",Before,,After,\nid,x,y,x,y\n1,2,3,4,5\n2,5,4,3,1\n",
            ["id", "Before x", "Before y", "After x", "After y"],
            2,
        ),
        ("# x y\n1.5 2.5\n0.5 3.5\n2.5 1.5\n", ["x", "y"], 3),
    ],
)
def test_finding_the_header(tmp_path, content, names, n_rows):
    table = read(tmp_path, content)
    assert (table.columns, len(table)) == (names, n_rows)


def test_the_header_can_be_denied(tmp_path):
    assert read(tmp_path, "red,a\nblue,b\n", header=False).rows() == [("red", "a"), ("blue", "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "More than one column is called 'a'"),
        (csv_text() + "x,1,2,yes,9\n", "Line 14 has 5 cells"),
        (csv_text() + "x,1\n", "Line 14 has 2 cells"),
        (csv_text() + '"x,1,2,yes\ny,1,2,no\n', "Line 14 has a quotation mark"),
        ('"a,b,y"\n"1,2,""u"""\n"3,4,""v"""\n', "one quoted cell with ','.*Text to Columns"),
        ("a,b\ncafé,1\n".encode("cp1252"), "encoding="),
        ("a,b\nx,1\n".encode("utf-16"), "encoding="),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "message"), [("t.csv.gz", "damaged"), ("t.xlsx", "workbook"), ("t.parquet", "Parquet")]
)
def test_a_truncated_binary_file_is_refused(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, gzip.compress(csv_text().encode())[:-20], name)


def test_a_named_encoding(tmp_path):
    assert read(tmp_path, "a,b\ncafé,1\n".encode("utf-16"), encoding="utf-16")["a"][0] == "café"


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    path = tmp_path / "table.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Notes").write_column(0, 0, ["note", "none"])
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "Trial 7")
        sheet.write_row(2, 1, ["id", "dose", "seen", "cured"])
        for row in range(3):
            sheet.write_row(3 + row, 1, [row, row + 0.25, datetime.date(2024, 1, 2), row > 0])
    with pytest.warns(UserWarning, match="sheet 'Data', the largest, and not 'Notes'"):
        X, y = read_data(path)
    assert X.columns == ["id", "dose", "seen"]
    assert X.rows()[1] == (1, 1.25, datetime.date(2024, 1, 2))
    assert y.to_list() == [False, True, True]
    assert read_data(path, sheet="Notes")[1].to_list() == ["none"]
    with pytest.raises(ValueError, match="The sheets are 'Notes', 'Data'"):
        read_data(path, sheet="Results")


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_batches_are_bounded_and_in_order(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(text, "BLOCK_LINES", 1)
    monkeypatch.setattr(reading, "BATCH_CELLS", 1)
    table, path = pl.DataFrame({"x": range(250), "y": ["a", "b"] * 125}), tmp_path / name
    table.write_csv(path) if name.endswith("csv") else table.write_parquet(path)
    assert max(len(batch.rows) for batch in read_batches(path)) <= 100
    assert list(map(int, read_data(path)[0]["x"])) == list(range(250))


def test_the_target_is_found_by_name_or_a_near_name_is_offered(tmp_path):
    read(tmp_path, csv_text())
    X, y = read_data(tmp_path / "table.csv", "Dose")
    assert (X.columns, y.name) == (["name", "age", "cured"], "dose")
    with pytest.raises(ValueError, match=r"no column 'cure'\. Is it 'cured'\?"):
        read_data(tmp_path / "table.csv", "cure")


def test_arff_with_tabs(tmp_path):
    content = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n%\n1.5\ta\n2\tb\n"
    assert read(tmp_path, content, "t.arff").rows() == [("1.5", "a"), ("2", "b")]


def test_a_survey_with_a_second_row_of_options(tmp_path):
    answers = [f"{at},{'Yes' if at % 2 else 'No'},{'Cat' * (at % 3 > 0)},Dog\n" for at in range(40)]
    header = "Respondent,Do you cycle?,Pets,\n,Response,Cat,Dog\n"
    table = read(tmp_path, header + "".join(answers))
    assert table.columns == ["Respondent", "Do you cycle?", "Pets Cat", "Pets Dog"]
    assert len(table) == 40
    assert read(tmp_path, header + answers[1], like=table).rows() == [("1", "Yes", "Cat", "Dog")]


def test_a_second_header_row_above_categories_is_left_out_of_later_files_too(tmp_path):
    header = "id,cycles,swims\n,Response,Response\n"
    answers = [f"{at},{'Yes' if at % 2 else 'No'},No\n" for at in range(40)]
    with pytest.warns(UserWarning, match="Line 2 is taken as part of the header"):
        table = read(tmp_path, header + "".join(answers))
    assert len(table) == 40
    assert read(tmp_path, header + answers[1], like=table).rows() == [("1", "Yes", "No")]


def test_a_merged_cell_has_its_value_in_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D2", "A title")
        sheet.write_row("B3", ["site", "left", "right"])
        sheet.merge_range("B4:B5", "north")
        sheet.write_row("C4", [1, 2])
        sheet.merge_range("C5:D5", 3)
        sheet.write_row("B6", ["south", 4, 5])
    X, y = read_data(tmp_path / "t.xlsx")
    assert X.rows() == [("north", 1), ("north", 3), ("south", 4)]
    assert y.to_list() == [2, 3, 5]


@pytest.mark.parametrize("results", [[0, 0], ["", ""], [0, 4]])
def test_formulas_must_have_been_computed(tmp_path, results):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["x", "twice"])
        sheet.write_column("A2", [0, 2])
        for row, result in enumerate(results, 2):
            sheet.write_formula(f"B{row}", f"=2*A{row}", None, result)
    if any(results):
        assert read_data(tmp_path / "t.xlsx")[1].to_list() == results
    else:
        with pytest.raises(ValueError, match="Cell B2 has a formula that was never computed"):
            read_data(tmp_path / "t.xlsx")


def test_the_timestamps_of_spark(tmp_path):
    last_day = datetime.datetime(9999, 12, 31)
    table = pa.table({"until": pa.array([last_day], pa.timestamp("us"))})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_data(path)[1].to_list() == [last_day]
