"""Equal rows stay on one side of an automatic search's folds."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import OneHotEncoder

import widemargin as wm
from widemargin.model_selection import search as search_module
from widemargin.model_selection.splitters import duplicate_groups, grouped_folds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2150, 4))
VALUES = X[:, 0] + RANDOM.normal(size=len(X))
REPEATED = RANDOM.permutation(np.arange(450) % 150)
FRESH = slice(150, None)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("search", "y"), [(wm.SVCCV, VALUES > 0), (wm.SVRCV, VALUES)])
def test_the_score_holds_on_fresh_rows(search, y, container):
    fitted = search().fit(container(X[REPEATED]), y[REPEATED])
    assert fitted.best_score_ == pytest.approx(fitted.score(X[FRESH], y[FRESH]), abs=0.12)


def test_subsamples_keep_duplicates_together(monkeypatch):
    monkeypatch.setattr(search_module, "MAX_FIRST_ROWS", 300)
    monkeypatch.setattr(search_module, "SUBSAMPLE_ROWS", 220)
    search = wm.SVCCV().fit(X[REPEATED], X[REPEATED, 1] * 1e6 % 1 > 0.5)
    assert search.subsample_results_[0]["mean_test_score"].max() < 0.65


def test_duplicates_are_found_in_a_table_that_is_preprocessed():
    table = pd.DataFrame(X[REPEATED]).add_prefix("x").assign(kind="one")
    preprocess = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    assert wm.SVRCV(preprocess=preprocess).fit(table, VALUES[REPEATED]).best_score_ < 0.65


def test_a_given_grid_keeps_grid_search_s_folds():
    rows, y = X[REPEATED], VALUES[REPEATED] > 0
    expected = cross_val_score(wm.SVC(C=10, gamma=2), rows, y).mean()
    assert wm.SVCCV([10], [2]).fit(rows, y).best_score_ == pytest.approx(expected, abs=0.003)


def test_a_few_combinations_of_levels_are_not_duplicates():
    bits = RANDOM.integers(2, size=(200, 3)).astype(float)
    assert wm.SVCCV().fit(bits, bits.sum(axis=1) % 2).best_score_ == 1


def test_groups_that_share_a_row_are_joined():
    groups = np.arange(20) // 2
    joined = duplicate_groups(X[np.r_[np.arange(19), 0], :], groups)
    assert len(set(joined)) == 9
    assert len(set(joined[[0, 1, 18, 19]])) == 1


def test_folds_split_no_group_and_keep_the_classes_in_proportion():
    classes = (REPEATED < 30).astype(int)
    folds = grouped_folds(REPEATED, classes, 5, random_state=0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(450))
    for train, test in folds:
        assert not set(REPEATED[train]) & set(REPEATED[test])
        assert classes[test].sum() == 18
