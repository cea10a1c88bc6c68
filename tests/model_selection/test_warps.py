"""A search stretches the parts of a feature's range in which the target moves."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import widemargin as wm
from widemargin.kernels import RBF, Laplacian, Warped
from widemargin.model_selection.scales import Fold
from widemargin.model_selection.warps import adapted

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, size=(2000, 3))
STEPS = (X[:, 0] > 0.3) * (1.0 + (X[:, 1] > -0.5)) + 0.05 * RANDOM.normal(size=len(X))
TRAIN, TEST = slice(400), slice(400, None)


def learned(model, rows, y):
    return adapted(model.kernel, Fold(rows, y, None), model, None, 1)


@pytest.mark.parametrize("kernel", [RBF(8), Laplacian(0.5), RBF(2) + 2 * Laplacian(0.5)], ids=repr)
@pytest.mark.parametrize("kind", [wm.SVR, wm.SVC])
def test_the_steepest_bin_is_at_the_threshold_and_the_variance_stays(kernel, kind):
    y = STEPS if kind is wm.SVR else np.round(STEPS)
    warped = learned(kind(kernel=kernel, C=10), X[TRAIN], y[TRAIN])
    at = warped.columns.index(0)
    steepest = warped.slopes[at].argmax()
    assert warped.knots[at, steepest - 1 : steepest + 1].mean() == pytest.approx(0.3, abs=0.15)
    variances = warped.features(X[TRAIN]).var(axis=0)
    assert variances.argmin() == 2
    assert variances.sum() == pytest.approx(X[TRAIN].var(axis=0).sum())


def test_sparse_rows_give_the_warp_of_dense_ones():
    rows = np.column_stack([X[TRAIN].clip(min=0), X[TRAIN, 1] > -0.5, np.zeros(400)])
    model = wm.SVR(kernel=Laplacian(0.5), tol=1e-6)
    dense, sparse = (learned(model, kind(rows), STEPS[TRAIN]) for kind in (np.array, sp.csr_array))
    warped = sparse.features(sp.csr_array(rows))
    assert warped.nnz == np.count_nonzero(rows)
    np.testing.assert_allclose(warped.toarray(), dense.features(rows), atol=1e-3)


def test_a_constant_target_warps_nothing():
    assert (learned(wm.SVR(kernel=RBF()), X[TRAIN], np.ones(400)).slopes == 1).all()


def test_a_search_keeps_a_warp_that_pays_and_saves_it(tmp_path):
    search = wm.SVRCV(cv=3, learn_scales=True, kernel="auto").fit(X[TRAIN], STEPS[TRAIN])
    kernel = search.best_estimator_.kernel
    assert search.warp_rounds_ > 0
    unwarped = wm.SVR(**search.best_params_, kernel=kernel.kernel).fit(X[TRAIN], STEPS[TRAIN])
    errors = [1 - each.score(X[TEST], STEPS[TEST]) for each in (search, unwarped)]
    assert errors[0] < 0.9 * errors[1]
    wm.save(search, tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    assert loaded.warp_rounds_ == search.warp_rounds_
    np.testing.assert_array_equal(loaded.predict(X[TEST]), search.predict(X[TEST]))


def test_a_table_model_with_a_warp_has_shapley_values_that_add_up():
    table = pd.DataFrame(X).add_prefix("x")
    model = wm.train(table[TRAIN], STEPS[TRAIN])
    assert isinstance(model.estimator.kernel, Warped)
    assert model.score(table[TEST], STEPS[TEST]) > 0.95
    rows = table[TEST][:5]
    found = wm.explain.shapley(model, rows, table[:10])
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(rows))


def test_tables_that_do_not_match_the_columns_are_refused():
    with pytest.raises(ValueError, match="one more slope than knots"):
        Warped(RBF(), [0], [[0.0]], [[1.0]])(X[:2])
    with pytest.raises(ValueError, match="ascending"):
        Warped(RBF(), [0], [[1.0, 0.0]], [[1.0, 2.0, 3.0]])(X[:2])
    with pytest.raises(ValueError, match="'knots'"):
        Warped(RBF(), [0], [[np.nan]], [[1.0, 1.0]])
