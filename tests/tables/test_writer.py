import csv

from widemargin.tables import as_data
from widemargin.tables.files.writer import csv_chunks


def test_formulas_and_control_codes_stay_text_and_the_rest_is_untouched():
    safe = ["-1", "+1.5", "-", 'a,"b"', "007"]
    risky = ["=1+1", "@SUM(A1)", "-2+3", " +x", "\x1b[2J"]
    frames = [as_data({"=id": cells, "n": [-1.5] * 5}) for cells in (safe, risky)]
    rows = list(csv.reader(b"".join(csv_chunks(frames)).decode().splitlines()))
    assert rows[0] == ["'=id", "n"]
    assert [row[0] for row in rows[1:6]] == safe
    assert [row[0] for row in rows[6:]] == ["'=1+1", "'@SUM(A1)", "'-2+3", "' +x", "\ufffd[2J"]
    assert {row[1] for row in rows[1:]} == {"-1.5"}
