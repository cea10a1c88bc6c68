import numpy as np
import pytest

from widemargin.io import read_data
from widemargin.tables import libsvm


def read(tmp_path, text, name="rows"):
    (tmp_path / name).write_bytes(text.encode())
    return read_data(tmp_path / name)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(libsvm, "BATCH_LINES", 3)


def test_comments_query_ids_line_ends_and_bare_labels(tmp_path):
    X, y = read(tmp_path, "\ufeff# é\r\n+1 qid:3 1:0.5 # one\r\n\r\n-1\r\n2.5\t0:1  3:-2e1 ")
    assert X.to_matrix(zero_based=True).toarray().tolist() == [
        [0, 0.5, 0, 0],
        [0, 0, 0, 0],
        [1, 0, 0, -20],
    ]
    assert y.to_list() == [1, -1, 2.5]


@pytest.mark.parametrize(
    "line",
    ["1 1:x", "1 1", "1 2:1 1:1", "1 1:nan", "inf 1:1", "1 -1:1", f"1 {10**20}:1"],
)
@pytest.mark.parametrize("number", [1, 5, 6])
def test_a_malformed_line_is_named_by_its_number(tmp_path, line, number):
    lines = ["1 1:1", "", "# comment", "0 2:1", "1 1:2", "0 1:3"]
    lines[number - 1] = line
    with pytest.raises(ValueError, match=f"Line {number} is not"):
        read(tmp_path, "\n".join(lines))


def test_a_matrix_starts_at_index_one_whatever_the_file_holds(tmp_path):
    rows, _ = read(tmp_path, "1 2:5 3:6\n0 3:7\n")
    assert rows.matrix.toarray().tolist() == [[0, 5, 6], [0, 0, 7]]
    assert rows.to_matrix(n_features=5).shape == (2, 5)
    with pytest.raises(ValueError, match="3 features, more than 2"):
        rows.to_matrix(n_features=2)
    with pytest.raises(ValueError, match="uses index 0"):
        _ = read(tmp_path, "1 0:5 3:6\n")[0].matrix


def test_lines_without_labels(tmp_path):
    rows, labels = read(tmp_path, "# new\n\n\n1:0.5 2:1\n 2:3\n\n3:4 # last\n")
    assert rows.matrix.toarray().tolist() == [[0.5, 1, 0], [0, 3, 0], [0, 0, 4]]
    assert np.isnan(labels).tolist() == [True] * 3


@pytest.mark.parametrize("name", ["rows.txt", "rows.csv", "rows.svm"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 1:0,5 2:-1,25\n0 1:3 2:0,75\n", "decimal comma"),
        ("spam 1:0.5 2:1\nham 2:3\n", "label is not a number"),
        ("1,3 1:0.5 2:1\n2 2:3\n", "several labels"),
        ("1 1:0.5 2:1\n1:2 3:4\n", "Line 2 .* no label"),
        ("1:2 3:4\n1 1:0.5 2:1\n", "Line 2 .* has a label"),
    ],
)
def test_a_common_mistake_is_named(text, cause, name, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text, name)


@pytest.mark.parametrize(
    "text",
    [
        "day start end\nMon 9:30 17:00\nTue 10:15 18:45\n",
        "when,count\n2024-03-01 10:30,5\n2024-03-01 11:30,7\n",
        "team score\nLeeds 3:1\nHull 0:2\n",
        "note,y\nsee 1:5 2:3,a\nplain words,b\nmore words,a\n",
    ],
)
def test_a_table_with_colons_is_not_taken_for_libsvm(text):
    assert not libsvm.looks_like_libsvm(text.splitlines())
