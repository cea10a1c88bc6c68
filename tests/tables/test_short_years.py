"""A year of two digits is never taken for a day, nor a day for such a year."""

import pandas as pd
import pytest

from widemargin.tables import Schema, as_data


def test_a_month_with_a_short_year_is_its_first_day():
    months = pd.date_range("2021-01-01", periods=30, freq="MS")
    table = as_data({"x": list(months.strftime("%b-%y"))})
    days = Schema.infer(table).read(table).numbers[:, 0]
    assert days.tolist() == (months - pd.Timestamp("1970-01-01")).days.tolist()


def test_a_short_year_that_comes_first_is_refused():
    cells = list(pd.date_range("2022-01-01", periods=500).strftime("%y-%m-%d"))
    with pytest.raises(ValueError, match="'22-01-01' that seem to start with a year"):
        Schema.infer(as_data({"x": cells}))
