"""Telling what a column is, and reading its cells."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widemargin.tables import Notation, Schema, as_data

N = 60
VALUES = np.random.default_rng(0).uniform(-3000, 3000, N).round(2)
DATES = [date(2021, 1, 1) + timedelta(days=17 * i) for i in range(N)]


def infer(table, kinds=None, decimal=None, day_first=None):
    return Schema.infer(as_data(table).written_in(Notation(decimal, day_first)), kinds)


def numbers(cells, **options):
    return infer({"x": cells}, **options).read({"x": cells}, strict=True).numbers


def swap_marks(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("dose", VALUES, "number"),
        ("paid", np.arange(N) * 7, "number"),
        ("number of rooms", np.arange(N) * 7 % 50, "number"),
        ("patient_id", np.arange(N) * 7, "id"),
        ("PassengerId", np.arange(N) * 7, "id"),
        ("Sample Number", np.arange(N) % 25, "id"),
        ("line", np.arange(N) + 1, "id"),
        ("store_id", np.arange(N) % 4, "category"),
        ("ticket", [f"A/{i}" for i in range(N)], "id"),
        ("colour", ["red", "green", None] * 20, "category"),
        ("doors", ["2", "4", "5more"] * 20, "category"),
        ("month", ["May", "June"] * 30, "category"),
        ("version", ["1.2.10", "1.3.11"] * 30, "category"),
        ("member", [True, False] * 30, "category"),
        ("code", pd.Categorical(np.arange(N) % 30), "category"),
        ("remark", [f"seen on visit {i}" for i in range(N)], "text"),
        ("seen", DATES, "date"),
        ("seen", pd.to_datetime(DATES).tz_localize("Asia/Tokyo").to_series(), "date"),
        ("seen", [f"2020-01-{1 + i % 28:02} 9:30 EST" for i in range(N)], "date"),
        ("stay", pl.Series([timedelta(hours=value) for value in VALUES]), "number"),
        ("^a.*$", ["red", "green"] * 30, "category"),
        ("site", ["Anvers"] * N, "ignore"),
        ("nothing", [None] * N, "ignore"),
        ("gaps", np.full(N, np.nan), "ignore"),
    ],
)
def test_the_kind_of_a_column(name, cells, kind):
    assert infer({name: cells, "other": VALUES}).columns[0].kind == kind


@pytest.mark.parametrize(
    "write",
    [
        str,
        "{:e}".format,
        " {} ".format,
        "{:,}".format,
        "${:,.2f}".format,
        "{} kg".format,
        lambda value: swap_marks(str(value)),
        lambda value: swap_marks(f"{value:,} €"),
        lambda value: swap_marks(f"{value:,}").replace(".", "\xa0"),
        lambda value: str(value).replace("-", "−"),
        lambda value: f"({-value})" if value < 0 else str(value),
        lambda value: f"{-value}-" if value < 0 else str(value),
        lambda value: f"{100 * value:.0f}%",
    ],
)
def test_numbers_however_they_are_written(write):
    assert_allclose(numbers([write(value) for value in VALUES])[:, 0], VALUES)


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "NaN", "?", "-", "#DIV/0!", "k.A.", None])
def test_spellings_of_missing(gap):
    assert_array_equal(numbers([gap, *map(str, VALUES[1:])])[:, 0], [np.nan, *VALUES[1:]])


def test_only_the_placeholders_of_training_mean_missing_later():
    schema = infer({"x": ["refused", *map(str, VALUES)]})
    assert np.isnan(schema.read({"x": ["refused", "N/A"]}).numbers).all()
    assert schema.read({"x": ["refused", "twelve"]}).unreadable["x"].tolist() == [False, True]


@pytest.mark.parametrize("cell", ["about 5", "<0.5", "5 kg", "inf", "1.2.3"])
def test_a_stray_cell_is_named_unless_the_column_is_declared(cell):
    cells = [*map(str, VALUES), cell]
    with pytest.raises(ValueError, match=f"'x' holds numbers, but row 61 has '{cell}'"):
        numbers(cells)
    assert_array_equal(numbers(cells, kinds={"x": "number"})[:, 0], [*VALUES, np.nan])


@pytest.mark.parametrize(("mark", "other"), [(",", "."), (".", ",")])
def test_a_mark_with_two_readings_is_settled_by_the_table_or_the_user(mark, other):
    cells = ["135", f"1{mark}787", "20"]
    with pytest.raises(ValueError, match="decimals or thousands"):
        numbers(cells)
    assert numbers(cells, decimal=mark)[1, 0] == 1.787
    table = {"x": cells, "y": [f"{i}{other}5" for i in range(3)]}
    assert infer(table).read(table).numbers[1].tolist() == [1787, 1.5]


def test_a_later_file_may_use_the_other_decimal_mark():
    schema = infer({"x": ["1,5", "2,25"]})
    assert schema.read({"x": ["3.5"]}).numbers[0, 0] == 3.5
    assert schema.read({"x": ["3,500"]}).numbers[0, 0] == 3.5
    assert infer({"x": ["1.5", "2.25"]}).read({"x": ["3,5"]}).numbers[0, 0] == 3.5


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y-%m-%dT05:30:00+05:30",
    ],
)
def test_dates_however_they_are_written(form):
    days = np.array([(day - date(1970, 1, 1)).days for day in DATES])
    read = numbers([day.strftime(form) for day in DATES])
    assert_allclose(read[:, 0], days)
    assert_allclose(read[:, 1], np.cos(2 * np.pi * days / 365.2425), atol=1e-9)


def test_the_cycles_of_a_date_are_those_that_the_data_goes_round():
    hours = [datetime(2024, 1, 1) + timedelta(hours=i) for i in range(N)]
    assert infer({"x": hours}).columns[0].parts == ["time", "day"]
    assert infer({"x": DATES}).columns[0].parts == ["time", "year"]


def test_dates_with_two_readings_need_the_user_or_the_training_file():
    with pytest.raises(ValueError, match=r"'01/02/2024'.*day_first=True"):
        numbers(["01/02/2024", "03/02/2024"])
    assert np.ptp(numbers(["01/02/2024", "03/02/2024"], day_first=True)[:, 0]) == 2
    schema = infer({"x": ["01/02/2024", "23/02/2024"]})
    assert np.ptp(schema.read({"x": ["01/02/2024", "2024-02-01"]}).numbers[:, 0]) == 0


def test_spellings_of_one_category_agree_but_short_codes_keep_their_case():
    table = {
        "place": ["Café", "cafe\u0301", " CAFÉ. ", "Oslo"],
        "gene": ["AA", "Aa", "aa", "AA"],
    }
    words = infer(table).read(table).words
    assert (len(words["place"].levels), len(words["gene"].levels)) == (2, 3)


def test_columns_are_matched_by_name_and_a_missing_one_is_named():
    schema = infer({"body_mass": [1.5, 2.5], "age": [3, 4], "id": [7, 8]})
    assert schema.read({"x": [0], "AGE": [9], "Body Mass": [8]}).numbers.tolist() == [[8, 9]]
    with pytest.raises(ValueError, match="no column 'age'"):
        schema.read({"body_mass": [1]})


def test_pandas_nullable_and_mixed_columns():
    table = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [1.5, "2", None]})
    assert_array_equal(infer(table).read(table).numbers, [[1, 1.5], [np.nan, 2], [3, np.nan]])


SERIALS = [(day - date(1899, 12, 30)).days for day in DATES]
COMPACT = [int(day.strftime("%Y%m%d")) for day in DATES]


@pytest.mark.parametrize(
    "cells", [SERIALS, COMPACT, np.array(COMPACT, float), list(map(str, SERIALS))]
)
def test_bare_numbers_are_dates_where_the_column_is_known_to_hold_dates(cells):
    expected = numbers(DATES)
    assert_allclose(infer({"x": DATES}).read({"x": cells}).numbers, expected)
    assert_allclose(numbers(cells, kinds={"x": "date"}), expected)
    assert_allclose(infer({"Order date": cells}).read({"Order date": cells}).numbers, expected)
    assert infer({"salary": cells}).columns[0].kind == "number"
    assert infer({"days to date": VALUES}).columns[0].kind == "number"


def test_some_dates_of_a_column_may_have_lost_their_format():
    assert_allclose(numbers([*DATES[:40], *SERIALS[40:]]), numbers(DATES))


@pytest.mark.parametrize("kind", ["number", "date"])
def test_a_declared_column_with_no_readable_cell_is_refused(kind):
    with pytest.raises(ValueError, match=f"should hold {kind}s, but it has none.*'north'"):
        infer({"ward": [None, "north", "south"]}, {"ward": kind})


def test_none_and_unknown_are_levels_of_their_own():
    table = {"alcohol": ["none", "unknown", "daily", "N/A", None]}
    levels = infer(table).read(table).words["alcohol"]
    assert levels.to_list() == ["none", "unknown", "daily", "", ""]


def test_other_containers_of_a_table():
    frame = pl.DataFrame({"a": [1.5, 2.5], "b": [3.5, None]})
    masked = np.ma.masked_equal([[1.5, 3.5], [2.5, -999]], -999)
    columns = dict(zip("ab", masked.T, strict=True))
    for X in (frame.lazy(), frame.to_dicts(), masked, columns):
        assert_array_equal(infer(frame).read(X).numbers, [[1.5, 3.5], [2.5, np.nan]])
    assert infer(frame).read({"b": 4, "a": "2.5"}).numbers.tolist() == [[2.5, 4]]
