"""Products in int16 against NumPy: exact for whole numbers, and within their bound if rounded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests.engines.contract import assert_contract
from tests.estimators.family import each_storage
from widemargin import kernels
from widemargin.compiled.int16 import INT16
from widemargin.engines import EngineHeuristics, LocalData, padded
from widemargin.engines.cpu import tiler
from widemargin.engines.cpu.int16_rows import MAX_LENGTH

N_ROWS = 150
ROWS = np.arange(N_ROWS)
# The fraction of each column that is not 0. The odd counts leave words partly filled.
DENSITIES = {
    "dense": np.ones(41),
    "frequent": np.repeat([1, 0.3], [13, 111]),
    "rare": np.repeat([1, 0.3, 0.01], [35, 7, 800]),
}


def pixels(columns="dense", seed=0):
    random, density = np.random.default_rng(seed), DENSITIES[columns]
    shape = N_ROWS, len(density)
    return random.integers(256, size=shape) * (random.random(shape) < density) / 255


def rbf(X, gamma=None, **changes):
    kernel = kernels.RBF(gamma or 1 / X.var(axis=0).sum())
    return LocalData(X).engine(kernel, heuristics=EngineHeuristics(**changes))


def uses_int16(engine, float64):
    return engine.tiler.int16_sides(engine.row_data, engine.centre_data, float64) is not None


def assert_within_bound(engine, X, Z, float64=False):
    """Check each kernel value alone, so that no errors average out."""
    out = np.empty((len(X), padded(len(Z))), np.float64 if float64 else np.float32)
    found = engine.submatrix(np.arange(len(X)), np.arange(len(Z)), out)
    expected = np.exp(-engine.kernel.gamma * cdist(X, Z, "sqeuclidean"))
    assert np.abs(found - expected).max() <= engine.error_bound(float64) + 1e-15


@pytest.mark.parametrize("columns", DENSITIES)
@pytest.mark.parametrize(
    "kernel",
    [kernels.RBF(0.1), kernels.Polynomial(3, 0.1, -1.0), kernels.Linear(), kernels.Sigmoid(0.02)],
    ids=lambda kernel: type(kernel).__name__,
)
@each_storage
def test_whole_numbers_meet_the_contract_in_both_precisions(columns, kernel, store):
    X = pixels(columns)
    engine = LocalData(store(X)).engine(kernel)
    if not isinstance(kernel, kernels.Sigmoid):
        assert uses_int16(engine, True)
        assert uses_int16(engine, False)
        assert (engine.tiler.layout.n_rare > 0) == (columns == "rare")
    assert_contract(engine, kernel(X, X), 131)


@pytest.mark.parametrize("columns", DENSITIES)
def test_fingerprints_keep_their_tanimoto_similarity(columns):
    X = np.ceil(3 * pixels(columns))
    X[:2] = 0
    kernel = kernels.Tanimoto()
    assert_contract(LocalData(X).engine(kernel), kernel(X, X), 131)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_are_symmetric_and_the_same_with_and_without_vnni(dtype, monkeypatch):
    engine = rbf(pixels("frequent"), mirrored_from=np.inf)
    best, plain = np.empty((2, N_ROWS, padded(N_ROWS)), dtype)
    best = engine.submatrix(ROWS, ROWS, best)
    monkeypatch.setattr(tiler, "BEST_INT16", INT16)
    assert_array_equal(engine.submatrix(ROWS, ROWS, plain), best)
    assert_array_equal(best, best.T)


@pytest.mark.parametrize(("largest", "fits"), [(7000, True), (7500, False)])
def test_the_longest_rows_do_not_overflow(largest, fits):
    X = np.random.default_rng(0).integers(-9, 10, (N_ROWS, 41)).astype(float)
    X[1], X[2] = largest, -largest
    assert (largest * 41**0.5 < MAX_LENGTH) == fits
    engine = LocalData(X).engine(kernels.Polynomial(1, 1.0, 0.0))
    assert uses_int16(engine, True) == fits
    assert_array_equal(engine.submatrix(ROWS, ROWS), X @ X.T)


@pytest.mark.parametrize("value", [0.5, 1e-4, 33_000], ids=["half", "tiny", "beyond int16"])
def test_one_value_that_the_sample_misses_rules_int16_out(value):
    X = np.round(255 * pixels()) - 128
    X[1, 3] = value + np.sort(X[::2, 3])[37]
    engine = rbf(X, 1e-6)
    for float64 in True, False:
        assert not (uses_int16(engine, float64) and (float64 or value > 0.1))
        assert_within_bound(engine, X, X, float64)


def test_pixels_that_were_scaled_in_float32_are_whole_only_to_that_precision():
    X = pixels().astype(np.float32)
    engine = rbf(X)
    assert (uses_int16(engine, False), uses_int16(engine, True)) == (True, False)
    for float64 in True, False:
        assert_within_bound(engine, X, X, float64)


@pytest.mark.parametrize("scale", [1, 2, np.pi])
def test_new_rows_have_a_step_of_their_own_or_none(scale):
    Z, X = pixels(), scale * pixels(seed=1)
    engine = rbf(Z).with_rows(X)
    assert uses_int16(engine, True) == (scale != np.pi)
    assert_within_bound(engine, X, Z, True)
    few = engine.submatrix(ROWS[:3], engine.all_rows)  # These meet centres that stay packed.
    assert_allclose(rbf(Z).with_rows(X[:3]).submatrix(ROWS[:3], ROWS), few, atol=1e-14)


ROUNDED = {
    "normal": lambda random: random.normal(size=(N_ROWS, 300)),
    "one large column": lambda random: random.normal(size=(N_ROWS, 40)) * np.r_[1e3, np.ones(39)],
    # Every column of a row is rounded in the same direction, so that nothing cancels.
    "equal columns": lambda random: random.normal(size=(N_ROWS, 1)) * np.ones(300),
    "sparse": lambda random: pixels("rare") * random.uniform(size=(N_ROWS, 1)),
}


@pytest.mark.parametrize("data", ROUNDED)
@pytest.mark.parametrize("sharpness", [0.01, 1, 3])
def test_rounded_rows_stay_within_their_bounds(data, sharpness):
    X = ROUNDED[data](np.random.default_rng(0))
    plain = rbf(X, sharpness / X.var(axis=0).sum())
    engine = plain.rounded()
    assert uses_int16(engine, False)
    assert not uses_int16(engine, True)
    assert not uses_int16(plain, False)
    assert_within_bound(engine, X, X)
    sums, errors = engine.bounded_matvec(ROWS, ROWS[:2], np.array([1.0, -2.0]))
    assert (np.abs(sums - engine.kernel(X, X[:2]) @ [1, -2]) <= errors).all()


def test_whole_or_narrow_rows_are_not_rounded():
    assert rbf(pixels()).rounded() is None
    assert rbf(np.random.default_rng(0).normal(size=(N_ROWS, 20))).rounded() is None
