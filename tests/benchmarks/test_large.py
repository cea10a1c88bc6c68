from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import widemargin as wm
from benchmarks import landmarks, scaling
from benchmarks.workloads import GENERATED, checkerboard


def test_noise_flips_its_share_of_the_labels():
    (X, clean), (same, noisy) = checkerboard(20_000), checkerboard(20_000, 0.1)
    np.testing.assert_array_equal(X, same)
    assert np.mean(clean != noisy) == pytest.approx(0.1, abs=0.01)


def test_a_scaling_row_comes_from_a_converged_fit_on_mapped_rows(tmp_path):
    for name, values in zip("Xy", checkerboard(2000), strict=True):
        np.save(tmp_path / name, values)
    cells, converged = scaling.measure(tmp_path, 0, wm.SVC(C=10, gamma=4))
    assert converged
    assert len(cells) == len(scaling.HEADINGS)
    assert float(cells[-1]) > 0.95


def test_a_ratio_is_given_only_for_a_score_that_was_reached(monkeypatch):
    workload = replace(GENERATED["checkerboard"], source=partial(checkerboard, 1500, 0.1))
    race, data = landmarks.Race(workload, 40, 10), workload.load()
    real = list(landmarks.peers(race, data))
    monkeypatch.setattr(landmarks, "peers", lambda *_: [*real, ("perfect", 1.0, 1.0)])
    *reached, missed, _ = (cells.split(" | ") for cells in landmarks.run(race, data))
    assert [float(cells[5]) >= float(cells[2]) > 0.6 for cells in reached] == [True, True]
    assert missed[-1] == "score not reached"
