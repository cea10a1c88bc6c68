import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.explain import importance, shapley


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(300, 5))
    X[:, 4] = 0
    return X, 3 * X[:, 2] + X[:, 0]


def test_is_the_mean_absolute_shapley_value(data):
    X, y = data
    model = wm.SVR().fit(X, y)
    result = importance(model, X[:20])
    assert result.method == "shapley"
    expected = np.abs(shapley(model, X[:20], X[:20]).values).mean(axis=0)
    np.testing.assert_allclose(result.values, expected)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_matrix])
def test_other_kernels_shuffle_each_group(data, store):
    X, y = data
    model = wm.SVR(kernel=lambda a, b: a @ b.T, C=10).fit(store(X), y)
    result = importance(model, store(X), groups={"signal": [0, 2]})
    assert (result.method, result.feature_names) == ("permutation", ["signal", "x1", "x3", "x4"])
    mean_difference = np.abs(y[:, None] - y).mean()
    np.testing.assert_allclose(result.values, [mean_difference, 0, 0, 0], rtol=0.1, atol=0.05)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_ranks_the_users_columns_repeatably(data, kernel):
    X, y = data
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = make_pipeline(StandardScaler(), wm.SVC(kernel=kernel, coef0=1))
    model.fit(frame, np.digitize(y, [-1, 1]))
    ranking = importance(model, frame).to_frame()
    assert ranking.index[[0, 1, 4]].tolist() == ["c", "a", "e"]
    pd.testing.assert_frame_equal(ranking, importance(model, frame).to_frame())


def test_refuses_what_has_no_answer(data):
    X, y = data
    with pytest.raises(ValueError, match="sees no features"):
        importance(wm.SVR(kernel="precomputed").fit(X @ X.T, y), X @ X.T)
    with pytest.raises(ValueError, match="two or more"):
        importance(wm.SVR().fit(X, y), X[:1])
