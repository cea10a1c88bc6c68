"""A loop's annotations declare its signatures. `tests/conftest.py` holds every test to them."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from widemargin.compiled.jit import Array1D, Array2D, Real, Strided1D, loop, signatures


class Rows(NamedTuple):
    values: Array2D[Real]
    picks: Array1D[np.intp]


def weighted_sum(rows: Rows, pair: tuple[Strided1D[np.float64], int], scale: float) -> float:
    total = 0.0
    for i in range(len(rows.picks)):
        total += rows.values[rows.picks[i], pair[1]] * pair[0][i]
    return scale * total


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv(signatures.UNLISTED_LOG, str(tmp_path / "unlisted.txt"))
    return loop()(weighted_sum)


def arguments(dtype=np.float64):
    rows = Rows(np.arange(6, dtype=dtype).reshape(3, 2), np.array([2, 0], np.intp))
    return rows, (np.array([1.0, 0.0, 10.0, 0.0])[::2], 1), 2.0


def test_the_declared_types_are_those_that_numba_sees(fresh):
    seen = [tuple(map(numba.typeof, arguments(dtype))) for dtype in (np.float32, np.float64)]
    assert fresh.declared_signatures() == seen
    assert loop(precisions=[np.float64])(weighted_sum).declared_signatures() == seen[1:]


def test_read_only_arrays_and_narrower_numbers_share_the_declared_code(fresh, tmp_path):
    rows, _, _ = arguments()
    rows.values.flags.writeable = False
    contiguous = np.array([1.0, 10.0]), np.int32(1)
    for scale in 2, np.float32(2), 2.0, 2:
        assert fresh(rows, contiguous, scale) == 30
    assert fresh(*arguments()) == 30
    assert fresh.signatures == fresh.declared_signatures()[1:]
    assert not (tmp_path / "unlisted.txt").exists()


def test_other_types_work_and_are_named_in_the_log(fresh, tmp_path):
    rows, pair, scale = arguments()
    assert fresh(rows._replace(picks=np.array([0, 1, 2], np.intp)[::-2]), pair, scale) == 30
    log = (tmp_path / "unlisted.txt").read_text()
    assert log.endswith(
        "weighted_sum: rows.picks is declared as Array1D[np.int64], but was Strided1D[np.int64]\n"
    )


def test_a_bare_array_declares_nothing():
    def vague(values: np.ndarray) -> None: ...

    assert loop()(vague).declared_signatures() == []
