import numpy as np
import pytest

from widemargin.estimators import formulations
from widemargin.solver.sampling import (
    MIN_PER_CLASS,
    ProblemSubsampler,
    Subsampler,
    class_strata,
    subsample_sizes,
)


@pytest.mark.parametrize(
    ("n_rows", "expected"),
    [(10, [10]), (200, [200]), (201, [100, 201]), (3000, [100, 400, 3000])],
)
def test_subsamples_grow_until_they_would_be_half_of_the_rows(n_rows, expected):
    assert subsample_sizes(100, n_rows) == expected


def test_subsamples_are_nested_and_skip_rows_of_no_weight():
    weights = np.arange(100) % 4
    sampler = Subsampler(weights)
    small, large = sampler.take(10), sampler.take(40)
    assert (len(small), len(large)) == (10, 40)
    assert set(small) < set(large)
    np.testing.assert_array_equal(sampler.take(500), np.flatnonzero(weights))


def test_rows_stand_for_those_left_out_without_bias():
    weights, estimates = np.array([1.0, 1, 1, 1, 3, 3, 6, 30]), np.zeros(8)
    random = np.random.default_rng(0)
    for _ in range(3000):
        sampler = Subsampler(weights, random)
        taken = sampler.take(4)
        estimates[taken] += 1 / sampler.probabilities(taken)
    np.testing.assert_allclose(estimates / 3000, 1, atol=0.15)


def test_rare_classes_are_kept():
    labels = np.repeat(["common", "rare", "single"], [5000, 60, 1])
    taken = Subsampler(np.ones(len(labels))).take(200, class_strata(labels))
    counts = np.unique(labels[taken], return_counts=True)[1]
    assert 190 < counts[0] <= 200
    assert counts[1:].tolist() == [MIN_PER_CLASS, 1]


@pytest.mark.parametrize("balanced", [False, True])
def test_a_rows_two_variables_stay_together(balanced):
    problem = formulations.nu_svr(np.arange(800), np.arange(800.0), 0.5).scaled(2.0)
    part = ProblemSubsampler(problem, balanced=balanced).take(100)
    np.testing.assert_array_equal(part.rows, np.repeat(np.unique(part.rows), 2))
    np.testing.assert_array_equal(part.linear, -part.rows)
    np.testing.assert_array_equal(part.lower < 0, np.arange(200) % 2)
    assert part.upper.sum() == pytest.approx(problem.upper.sum(), rel=0.3)


def test_a_balanced_subsample_holds_all_of_a_rare_class():
    signs = np.where(np.arange(5000) < 12, 1.0, -1.0)
    part = ProblemSubsampler(formulations.c_svc(np.arange(5000), signs).scaled(3.0)).take(200)
    np.testing.assert_array_equal(part.upper[part.upper > 0], np.full(12, 3.0))
