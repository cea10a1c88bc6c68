"""By default, training learns a scale for each column and chooses the kernel."""

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from widemargin.report import wording

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(900, 10))).add_prefix("noise")
TABLE["dose"] = RANDOM.normal(size=900)
TABLE["ward"] = RANDOM.choice(["north", "south", "east"], 900)
VALUES = np.sin(2 * TABLE["dose"]) + (TABLE["ward"] == "east") + 0.1 * RANDOM.normal(size=900)
TRAIN, FRESH = slice(300), slice(300, None)


@pytest.fixture(scope="module")
def model():
    return wm.train(TABLE[TRAIN], VALUES[TRAIN])


def test_noise_columns_are_seen_through_and_the_score_holds(model):
    fresh = model.score(TABLE[FRESH], VALUES[FRESH])
    assert fresh > 0.95
    assert model.summary.validation_score == pytest.approx(fresh, abs=0.05)


def test_the_summary_names_the_columns_that_matter(model):
    assert model.summary.learned_scales
    assert set(list(model.summary.relevance)[:2]) == {"dose", "ward"}
    assert sum(model.summary.relevance.values()) == pytest.approx(1)
    assert "dose" in wording.facts(model)["Relevance"]


def test_the_scales_are_saved(model, tmp_path):
    wm.save(model, tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(TABLE[FRESH]), model.predict(TABLE[FRESH]))
    assert loaded.summary.relevance == model.summary.relevance


@pytest.mark.parametrize("given", [{"kernel": "rbf"}, {"gamma": 0.1}])
def test_a_given_kernel_or_gamma_is_taken_as_it_is(given):
    model = wm.train(TABLE[TRAIN], VALUES[TRAIN] > 0.3, **given)
    assert model.estimator.kernel == model.summary.kernel == "rbf"
    assert not model.summary.learned_scales
    assert next(iter(model.summary.relevance)) == "dose"


def test_a_column_of_large_numbers_is_not_left_to_dwarf_the_others():
    table = TABLE[["dose", "noise0", "noise1"]] * [1000, 1, 1]
    assert set(wm.train(table[:100], VALUES[:100]).summary.scaling_scores) == {"standard", "log"}
    assert "shared" in wm.train(table[:100].clip(-1, 1), VALUES[:100]).summary.scaling_scores


def test_landmarks_use_the_scales_too():
    model = wm.train(TABLE[TRAIN], VALUES[TRAIN] > 0.3, n_landmarks=40)
    assert model.score(TABLE[FRESH], VALUES[FRESH] > 0.3) > 0.88
