"""What every engine must do, against the kernel's own dense matrix."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin import kernels as k
from widemargin.engines import Coefficients, padded

KERNELS = [
    k.RBF(gamma=0.3),
    k.Linear(),
    k.Polynomial(degree=3, gamma=0.2, coef0=-1.0),
    k.Sigmoid(gamma=0.05),
    k.Laplacian(gamma=0.2),
    k.Chi2(gamma=0.5),
    k.Exponential(),
    k.Matern(),
    k.Periodic(),
    k.Tanimoto(),
    k.MinMax(),
    k.RBF().with_length_scale([1, 2, 3, 4, 5]) * k.Linear().on([0, 2]) + 2 * k.RationalQuadratic(),
]


def rows_for_any_kernel(n_rows):
    X = np.random.default_rng(0).uniform(0, 3, (n_rows, 5))
    return X * (X > 0.5)


def as_coefficients(matrix):
    return Coefficients(matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data)


def assert_contract(engine, K, n_rows):
    """Check `n_rows` rows in no order, some of them twice, against centres of the same kind."""
    random = np.random.default_rng(1)
    rows, centres = random.integers(len(K), size=n_rows), random.integers(len(K), size=45)
    wanted, size = K[np.ix_(rows, centres)], np.abs(K).max()
    assert_allclose(engine.submatrix(rows, centres), wanted, atol=1e-12 * size)
    assert_allclose(engine.submatrix(centres, rows), wanted.T, atol=1e-12 * size)
    assert_allclose(engine.diagonal(rows), K[rows, rows], atol=1e-12 * size)
    assert engine.magnitude >= 0.5 * size
    if (scales := engine.row_scales) is not None:
        assert (abs(K) <= engine.magnitude * np.outer(scales, scales) * 1.001).all()
        assert scales.min() < 0.9
    coefficients = random.normal(size=len(centres))
    matrix = sp.random_array((len(centres), 3), density=0.5, format="csc", random_state=random)
    for float64 in True, False:
        bound = engine.error_bound(float64) + 1e-15 * size  # The reference rounds too.
        assert bound < (1e-12 if float64 else 1e-4) * size
        for product in (
            engine.matvec(rows, centres, coefficients, float64),
            engine.restrict(rows)(centres, coefficients, float64),
        ):
            assert np.abs(product - wanted @ coefficients).max() <= bound * abs(coefficients).sum()
        weights = random.normal(size=n_rows)
        swapped = engine.matvec(centres, rows, weights, float64)
        assert np.abs(swapped - weights @ wanted).max() <= bound * abs(weights).sum()
        sums = engine.matmat(rows, centres, as_coefficients(matrix), float64)
        assert np.abs(sums - wanted @ matrix).max() <= bound * matrix.sum(axis=0).max()
        out = np.empty((len(centres), padded(len(centres))), "f8" if float64 else "f4")
        gram, storing = engine.submatrix(centres, centres, out), 0 if float64 else 1e-7 * size
        assert_allclose(gram, K[np.ix_(centres, centres)], atol=bound + storing)
    sums, errors = engine.bounded_matvec(rows, centres, coefficients)
    assert (np.abs(sums - wanted @ coefficients) <= errors + 1e-13 * size).all()
    assert engine.matvec(rows[:0], centres, coefficients).shape == (0,)
    assert not engine.matvec(rows, centres[:0], coefficients[:0]).any()


def problem(n_rows, n_classes=2, n_features=4):
    """Return features, noisy labels and noisy targets."""
    random = np.random.default_rng(2)
    X = random.normal(size=(n_rows, n_features))
    targets = X[:, 0] + np.sin(2 * X[:, 1]) + 0.2 * random.normal(size=n_rows)
    return X, np.argsort(np.argsort(targets)) * n_classes // n_rows, targets


def assert_landmarks_match(send, receive):
    """Fit on rows that `send` has moved elsewhere, where rounding may lead to other landmarks."""
    X, labels, targets = problem(2500, n_features=2)
    for kind, y in (wm.LandmarkSVC, labels), (wm.LandmarkSVR, targets):
        local, model = (kind(24, random_state=0).fit(rows, y) for rows in (X, send(X)))
        assert len(model.support_) == 24
        assert model.kkt_violation_ <= model.tol
        assert abs(model.score(send(X), send(y)) - local.score(X, y)) < 0.005
        assert_allclose(receive(model.predict(send(X))), model.predict(X), atol=1e-7)


def assert_search_matches(send):
    X, y, _ = problem(150, n_classes=3)
    groups, options = np.arange(150) // 5, {"cv": 3, "scoring": "f1_macro"}
    local, search = (
        wm.SVCCV(Cs=[1, 10], gammas=[0.1, 1], **options).fit(move(X), move(y), groups=move(groups))
        for move in (np.asarray, send)
    )
    assert_allclose(search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert search.score(send(X), send(y)) == local.score(X, y)
