import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.arrays import has_unit_rows
from widemargin.tables import as_data

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "id": range(90),
        "dose": [None, *RNG.uniform(0, 9, 89)],
        "seen": pd.date_range("2024-01-01", periods=90),
        "ward": ["north", "south", None] * 30,
    }
)
NAMES = [
    *["dose", "seen", "seen week cos", "seen week sin", "dose missing"],
    *["ward missing", "ward=north", "ward=south"],
]


def test_the_features_have_names_and_can_be_a_data_frame():
    transformer = wm.TableTransformer().set_output(transform="pandas")
    features = transformer.fit_transform(X)
    assert list(features) == NAMES
    assert features["ward=north"].tolist() == [1, 0, 0] * 30
    assert_allclose(features["dose"].std(ddof=0), 1)
    assert list(transformer.feature_names_in_) == list(X)
    assert_allclose(pickle.loads(pickle.dumps(transformer)).transform(X), features)


def test_it_is_cloned_and_tuned_in_a_pipeline():
    pipeline = make_pipeline(wm.TableTransformer({"seen": "ignore"}), LogisticRegression())
    search = GridSearchCV(clone(pipeline), {"tabletransformer__scale": ["log", "range"]}, cv=3)
    assert search.fit(X, X["ward"] == "north").best_score_ == 1
    assert "seen" not in search.best_estimator_[:-1].get_feature_names_out()


def test_a_wrong_scaling_is_named():
    with pytest.raises(ValueError, match="scale must be one of"):
        wm.TableTransformer(scale="auto").fit(X)


def test_rows_of_unit_length_are_recognised():
    counts = RNG.poisson(0.3, (40, 30))
    weighted = TfidfTransformer().fit_transform(counts)
    assert has_unit_rows(as_data(weighted))
    assert has_unit_rows(weighted.toarray().round(3))
    assert not has_unit_rows(counts.astype(float))
