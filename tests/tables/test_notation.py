"""A value is the same however it is written, and later cells are read as training settled."""

import datetime as dt
import multiprocessing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widemargin.tables import Notation, Schema, TableTransformer, Target, as_cells, as_data
from widemargin.tables.dates import DateFormat
from widemargin.tables.names import find_columns
from widemargin.tables.numbers import NumberFormat

AMOUNTS = list(range(15, 1500, 45))


def read(training, later, **notation):
    schema = Schema.infer(as_data({"x": training}))
    rows = schema.read(as_data({"x": later}).written_in(Notation(**notation)), strict=True)
    return rows.words["x"].to_list() if rows.words else rows.numbers[:, 0]


def days(*fields):
    return (dt.datetime(*fields) - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)


def test_units_of_one_measure_may_share_a_column():
    cells = [f"{grams} g" if grams < 1000 else f"{grams / 1000:.4f} kg" for grams in AMOUNTS]
    assert_allclose(read(cells, cells), AMOUNTS)
    with pytest.raises(ValueError, match="row 34 has '3 lb'"):
        read([*cells, "3 lb"], [*cells, "3 lb"])


@pytest.mark.parametrize(
    ("spell", "factor"),
    [
        (lambda n: f"{n // 60}h {n % 60}m" if n >= 60 else f"{n}m", 60),
        (lambda n: str(pd.Timedelta(hours=n)), 3600),
        (lambda n: f"{n // 12}'{n % 12}\"", 1),
        (lambda n: f"{n // 16} lbs {n % 16} oz", 1),
        (lambda n: f"{n} KG" if n % 2 else f"{n} kg", 1),
        (lambda n: f"{n} sq ft", 1),
        (lambda n: f"R$ {n},00", 1),
        (lambda n: f"{n / 100}K" if n >= 100 else str(10 * n), 10),
    ],
)
def test_quantities_as_people_write_them(spell, factor):
    cells = list(map(spell, AMOUNTS))
    assert_allclose(read(cells, cells), factor * np.array(AMOUNTS))


def test_durations_are_counted_in_their_last_field():
    cells = [f"{minutes}:30" for minutes in range(10, 59)] + ["1:02:03"]
    assert read(cells, ["51:12", "1:02:03"]).tolist() == [3072, 3723]


def test_several_words_among_numbers_or_dates_are_missing():
    words = ["n.d.", "withheld", "not asked", "tbc", "void"]
    assert np.isnan(read([*map(str, AMOUNTS), *words], words)).all()
    dates = [f"2023-03-{day:02}" for day in range(1, 29)]
    assert np.isnan(read([*dates, *words * 2], words)).all()


def test_a_column_that_is_mostly_numbers_is_never_dropped_in_silence():
    cells = [f"about {n}" if at % 4 == 0 else str(n) for at, n in enumerate(AMOUNTS)]
    with pytest.raises(ValueError, match="row 1 has 'about 15'"):
        read(cells, cells)


def test_a_typed_number_is_never_guessed_at():
    assert read([1, 2, 1.125], [1, 1.125]).tolist() == [1, 1.125]
    in_commas = ["1.250,5", "980,25", "2,5"]
    assert read(in_commas, [1.125, "1.125", "1,125"]).tolist() == [1.125, 1125, 1.125]


def test_two_readings_follow_training_unless_the_user_says_otherwise():
    assert read(["1.5", "2400.25"], ["1,125"]).tolist() == [1125]
    assert read(["1.5", "2400.25"], ["1,125"], decimal=",").tolist() == [1.125]
    assert read([12_000, 31_000, 75_000], ["40.000"]).tolist() == [40_000]
    assert read([12, 31, 75], ["40.000"]).tolist() == [40]


@pytest.mark.parametrize("later", [["3%", "80%"], ["3", "80"], [3, 80], [0.03, 0.8]])
def test_percentages_with_and_without_their_sign(later):
    assert_allclose(read([f"{n}%" for n in range(2, 95)], later), [0.03, 0.8])
    assert_allclose(read(np.linspace(0.02, 0.95), ["3%", "80%"]), [0.03, 0.8])
    assert_allclose(read(np.linspace(2, 95), ["3%", "80%"]), [3, 80])


TRUTHS = [[True, False], [1, 0], ["Yes", "no"], ["TRUE", "FALSE"], ["Y", "N"], [1.0, 0.0]]


@pytest.mark.parametrize("training", TRUTHS)
def test_truth_values_agree_in_any_spelling(training):
    target = Target.infer(as_cells(training, "y"))
    for later in TRUTHS:
        assert_array_equal(read(training, later), read(training, training))
        positions, labels = target.read(as_cells(later, "y"))
        assert [labels[int(position)] for position in positions] == training


def test_the_century_is_the_one_that_training_settled():
    births = [f"6/20/{year}" for year in range(1935, 2005)]
    assert read(births, ["6/20/40", "6/20/03"]).tolist() == [days(1940, 6, 20), days(2003, 6, 20)]
    loans = [f"6/20/{year}" for year in range(2020, 2050)]
    assert read(loans, ["6/20/40"]).tolist() == [days(2040, 6, 20)]
    short = [f"20.06.{year % 100:02}" for year in range(1935, 2005)]
    assert read(short, ["20.06.40", "1940-06-20"]).tolist() == [days(1940, 6, 20)] * 2


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-01 10:00 GMT+1",
        "2024-03-01 04:00:00 UTC-05:00",
        "Fri, 1 Mar 2024 14:30:00 +0530",
        "March 1st, 2024 9 am",
        "01-Mar-24 9:00",
        "1. März 2024 9:00",
        "1 de marzo de 2024 9:00",
        "1. 3. 2024 9:00",
        "2024年3月1日 9:00",
        "01/Mar/2024:11:00:00 +0200",
        "Fri Mar 01 09:00:00 UTC 2024",
        "2024/3/1 9:00 AM",
        pd.Timestamp("2024-03-01 18:00", tz="Asia/Tokyo"),
    ],
)
def test_one_moment_in_many_notations(cell):
    assert_allclose(read(["2024-01-01", "2024-05-01"], [cell]), [days(2024, 3, 1, 9)], rtol=1e-12)


@pytest.mark.parametrize("cell", ["2024Q2", "Q2 2024", "04/2024", "2024/04", "avr.-2024"])
def test_a_month_or_a_quarter_is_its_first_day(cell):
    assert read(["2024-01-01", "2024-05-01"], [cell]).tolist() == [days(2024, 4, 1)]


@pytest.mark.parametrize(
    ("labels", "n_classes"),
    [
        (["NA", "EMEA", "APAC"], 3),
        (["NA", "EMEA", "APAC", "Other"], 4),
        (["Na", "Mg", "K"], 3),
        (["2.1", "2.10", "beta"], 3),
        (["007", "7", "X7"], 3),
        (["NA", "YES", "NO"], 2),
        (["NA", "cat", "dog"], 2),
        (["2", "2.0", "many"], 2),
    ],
)
def test_a_label_among_others_of_its_shape_is_a_class(labels, n_classes):
    assert len(Target.infer(as_cells(labels * 5, "y")).classes) == n_classes


def test_the_spellings_of_missing_can_be_set():
    table = as_data({"x": [1.5, -999, 2.5, 4], "c": ["null", "gone", "ok", ""]})
    schema = Schema.infer(table.written_in(Notation(missing=[-999, "gone"])))
    rows = schema.read(table)
    assert_array_equal(rows.numbers[:, 0], [1.5, np.nan, 2.5, 4])
    assert rows.words["c"].to_list() == ["null", "", "ok", ""]


COLUMNS = {
    "n": [1, None, 3, 9],
    "c": ["a", "b", None, "a"],
    "b": [True, None, False, True],
    "d": [dt.date(2024, 1, 1), dt.date(2024, 2, 1), None, dt.date(2024, 9, 1)],
}


def test_every_library_gives_the_same_features():
    transformer = TableTransformer().fit(COLUMNS)
    frames = [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS).astype({"c": "category"}),
        pl.DataFrame(COLUMNS).cast({"c": pl.Categorical}),
        pl.DataFrame(as_data(COLUMNS)),
        pa.table(COLUMNS),
        as_data(COLUMNS).to_pandas(),
    ]
    for frame in frames:
        assert_allclose(transformer.transform(frame), transformer.transform(COLUMNS))
        singly = [transformer.transform(frame[at : at + 1])[0] for at in range(4)]
        assert_allclose(singly, transformer.transform(COLUMNS))
        assert_allclose(TableTransformer().fit_transform(frame), transformer.transform(COLUMNS))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_files_and_frames(tmp_path):
    from widemargin.io import read_data

    frame = pl.concat([pl.DataFrame(COLUMNS)] * 50, rechunk=False)
    frame.write_csv(tmp_path / "t.csv")
    frame.write_parquet(tmp_path / "t.parquet")

    def work():
        for X in (frame, read_data(tmp_path / "t.csv")[0], read_data(tmp_path / "t.parquet")[0]):
            assert len(TableTransformer().fit_transform(X)) == 200

    work()  # Now any pool of threads has been started, and the child will lack its threads.
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_date_in_the_other_order_is_unreadable_unless_the_user_gives_that_order():
    day_first, iso = ["25/03/2023", "01/04/2023"], ["2023-03-25", "2023-04-01"]
    assert read(day_first, ["03/10/2023"]).tolist() == [days(2023, 10, 3)]
    assert read(day_first, ["10/25/2023"], day_first=False).tolist() == [days(2023, 10, 25)]
    assert read(iso, ["10/25/2023", "25/10/2023"]).tolist() == [days(2023, 10, 25)] * 2
    later = as_cells(["03/10/2023", "10/25/2023", "25/10/2023"], "x")
    form = DateFormat.infer(as_cells(day_first, "x"))
    assert np.isinf(form.read(later)).tolist() == [False, True, False]
    form = DateFormat.infer(as_cells(iso, "x"))
    with pytest.warns(UserWarning, match="Pass day_first=True or day_first=False"):
        assert np.isinf(form.read(later)).tolist() == [True, False, False]


def test_years_of_two_digits_alone_are_in_a_fixed_century():
    assert read(["25/03/98", "25/03/24"], ["25/03/98"]).tolist() == [days(1998, 3, 25)]
    assert read(["25/03/31", "25/03/36"], ["25/03/31"]).tolist() == [days(2031, 3, 25)]
    assert read(["25/03/41", "25/03/66"], ["25/03/41"]).tolist() == [days(1941, 3, 25)]


def test_a_whole_reading_is_preferred_where_training_had_whole_numbers():
    assert read([1, 7, 55, 30_000], ["1,250", "12.500"]).tolist() == [1250, 12_500]


def test_a_bare_number_that_could_be_a_percentage_or_a_fraction_is_unreadable():
    form = NumberFormat.infer(as_cells(["0.1%", "1%", "3%", "8%", "90%"], "x"), None)
    assert_allclose(form.read(as_cells([0.02, 12, 0.3], "x")), [0.02, 0.12, np.inf])


def test_a_stray_percent_sign_changes_no_other_cell():
    cells = ["0.5", "45%", *map(str, range(5, 90, 5))]
    assert read(cells, cells).tolist() == [0.5, 45, *range(5, 90, 5)]


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
def test_codes_with_underscores_are_not_numbers(container):
    codes = ["12_1", "1_21", "3_4"] * 5
    assert read(container(codes), container(codes)) == codes


def test_versions_that_are_equal_as_numbers_are_different_classes():
    target = Target.infer(as_cells(["3.1", "3.10", "3.2", "3.5", "3", "3.0"] * 5, "y"))
    assert target.classes == ["3", "3.1", "3.10", "3.2", "3.5"]
    later = as_cells(["3.0", "3.1", "3.10", 3.2, "3.50"], "y")
    assert target.read(later)[0].tolist() == [0, 1, 2, 3, 4]


def test_a_name_that_is_a_number_is_matched_by_its_value():
    assert find_columns(["900.0", "1.2", "12"], ["12.00", "1,2", "900"]) == ["900", "1,2", "12.00"]
    with pytest.raises(ValueError, match=r"no column '90\.0'"):
        find_columns(["90.0"], ["900"])
