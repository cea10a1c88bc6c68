import pytest

from widemargin.io import libsvm_data, read_data


def read(tmp_path, text):
    (tmp_path / "rows").write_bytes(text.encode())
    return read_data(tmp_path / "rows")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(libsvm_data, "BATCH_LINES", 3)


def test_comments_query_ids_line_ends_and_bare_labels(tmp_path):
    X, y = read(tmp_path, "\ufeff# é\r\n+1 qid:3 1:0.5 # one\r\n\r\n-1\r\n2.5\t0:1  3:-2e1 ")
    assert X.matrix.toarray().tolist() == [[0, 0.5, 0, 0], [0, 0, 0, 0], [1, 0, 0, -20]]
    assert y.to_list() == [1, -1, 2.5]


@pytest.mark.parametrize(
    "line",
    ["1 1:x", "1 1", "1:2 3:4", "1 2:1 1:1", "1 1:nan", "inf 1:1", "1 -1:1", f"1 {10**20}:1"],
)
@pytest.mark.parametrize("number", [1, 5, 6])
def test_a_malformed_line_is_named_by_its_number(tmp_path, line, number):
    lines = ["1 1:1", "", "# comment", "0 2:1", "1 1:2", "0 1:3"]
    lines[number - 1] = line
    with pytest.raises(ValueError, match=f"Line {number} is not"):
        read(tmp_path, "\n".join(lines))
