"""Totals are left out of a training file, and rows that only resemble them are not."""

import itertools

import numpy as np
import pytest

from widemargin.io import read_data

NUMBERS = np.random.default_rng(0).integers([40, 1], [200, 80], (30, 2))
HOUSES = [[f"H{at}", *row] for at, row in enumerate(NUMBERS)]
SUMS = NUMBERS.sum(axis=0)
MEANS = NUMBERS.mean(axis=0).round(2)


def kept(tmp_path, rows):
    """Return the positions of the rows that training gets."""
    lines = [[f"name{at}" for at in range(len(rows[0]))], *rows]
    (tmp_path / "t.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return (read_data(tmp_path / "t.csv")[1].lines - 2).tolist()


@pytest.mark.parametrize(
    "tail",
    [
        [["", *SUMS]],
        [["Итого", *SUMS]],
        [["Moyenne", *MEANS]],
        [["", SUMS[0], ""]],
        [["", "", ""], ["Sum", *SUMS], ["Mean", *MEANS], ["Printed today", "", ""]],
        [["Min", *NUMBERS.min(axis=0)], ["Summe", *SUMS]],
        [["Mean", *MEANS], ["SD", *NUMBERS.std(axis=0, ddof=1).round(1)]],
        [["Schnitt", MEANS[0], ""]],
        [["Suma", *SUMS], *[["A footnote", "", ""]] * 9],
        [["Total", *SUMS // 2]],
    ],
)
def test_a_closing_summary_is_left_out(tmp_path, tail):
    with pytest.warns(UserWarning, match="holds totals|starts a note") as caught:
        assert kept(tmp_path, HOUSES + tail) == list(range(30))
    assert "holds totals" in str(caught[0].message)


def test_a_row_added_under_the_total_stays(tmp_path):
    with pytest.warns(UserWarning, match="Line 32 holds totals"):
        assert kept(tmp_path, [*HOUSES, ["Total", *SUMS], ["H30", 77, 66]]) == [*range(30), 31]


def test_a_note_under_the_table_is_left_out(tmp_path):
    with pytest.warns(UserWarning, match="Line 32 starts a note"):
        assert kept(tmp_path, [*HOUSES, ["Source: the 2024 survey", "", ""]]) == list(range(30))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_levels", [1, 2])
def test_subtotals_are_left_out(tmp_path, seed, n_levels):
    rng = np.random.default_rng(seed)
    rows, data, countries = [], [], []
    for _ in range(3):
        regions = []
        for size in [*rng.integers(4, 25, 3), seed % 3 + 1, 8]:
            group = np.column_stack([rng.lognormal(4, 1, (size, 2)), rng.normal(5, 20, size)])
            data += range(len(rows), len(rows) + size)
            rows += [["shop", 2024, *row] for row in group.round(2)]
            regions.append(group.sum(axis=0))
            rows.append(["Zwischensumme", "", *regions[-1].round(2)])
        countries.append(np.sum(regions, axis=0))
        rows += [["Land", "", *countries[-1].round(2)]] * (n_levels - 1)
    rows.append(["Gesamt", "", *np.sum(countries, axis=0).round(2)])
    with pytest.warns(UserWarning, match=f"and so do {len(rows) - len(data) - 1} more lines"):
        assert kept(tmp_path, rows) == data


CORNERS = list(itertools.product([120, 180], [150, 450], [20, 80]))
INNOCENT = {
    "a typical last row": [*HOUSES, ["average", *MEANS.round()]],
    "a large last row": [*HOUSES, ["H30", 9000, 3]],
    "a firm called Total": [*HOUSES, ["Total", 210, 85]],
    "the sum of two rows": [*HOUSES[:2], ["H", *NUMBERS[:2].sum(axis=0)], *HOUSES[2:]],
    "the sum of the last two": [*HOUSES, ["H", *NUMBERS[-2:].sum(axis=0)]],
    "the mean of the last two": [*HOUSES, ["H", *NUMBERS[-2:].mean(axis=0)]],
    "centre points": [[*row, sum(row)] for row in [*CORNERS, *[(150, 300, 50)] * 3]],
    "means for gaps": [*(["ab"[at % 2], *row] for at, row in enumerate(NUMBERS)), ["a", *MEANS]],
    "a doubling series": [[2**at, 3 * 2**at] for at in range(25)],
    "repeated doses": [[dose, at] for at, dose in enumerate([10, 20, 30, 40, 100] * 20)],
    "running sums": NUMBERS.cumsum(axis=0).tolist(),
    "zeros among rare counts": [[at % 29 // 28 * 12] * 4 for at in range(60)],
}


@pytest.mark.parametrize("case", INNOCENT)
def test_a_row_that_resembles_a_total_stays(tmp_path, case):
    assert kept(tmp_path, INNOCENT[case]) == list(range(len(INNOCENT[case])))


@pytest.mark.parametrize("seed", range(20))
def test_skewed_counts_have_no_totals(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = rng.lognormal(seed % 4, 1.5, (rng.integers(30, 600), 1 + seed % 3)).astype(int)
    assert len(kept(tmp_path, counts.tolist())) == len(counts)
