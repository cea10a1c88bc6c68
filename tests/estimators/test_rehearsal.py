"""A large fit that runs out of time keeps the model of a subsample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.estimators.family import FAMILY, make, problem, values
from widemargin.estimators import rehearsal
from widemargin.runtime import Watch


@pytest.fixture(autouse=True)
def _small_subsamples(monkeypatch):
    monkeypatch.setattr(rehearsal, "FEWEST_ROWS", 200)


@pytest.mark.parametrize("kind", FAMILY[:4])
def test_with_time_to_finish_nothing_changes(kind):
    X, y = problem(kind, 900)
    limited, plain = (
        make(kind, max_time=limit, probability=True, random_state=np.random.RandomState(1))
        for limit in (1e6, None)
    )
    assert_array_equal(values(limited.fit(X, y), X), values(plain.fit(X, y), X))
    assert_array_equal(getattr(limited, "probA_", 0), getattr(plain, "probA_", 0))


@pytest.mark.parametrize("kind", [wm.SVC, wm.SVR, wm.NuSVR])
def test_a_fit_that_is_cut_off_gives_way_to_a_finished_one(kind, monkeypatch, tmp_path):
    X, y = problem(kind, 900, n_classes=3)
    X, y = np.r_[X, X[:100]], np.r_[y, y[:100]]
    rehearse = rehearsal.Rehearsal.__init__

    def and_run_out(*arguments):
        rehearse(*arguments)
        monkeypatch.setattr(Watch, "expired", lambda _: True)

    whole = make(kind).fit(X, y)
    monkeypatch.setattr(rehearsal.Rehearsal, "__init__", and_run_out)
    with pytest.warns(ConvergenceWarning, match="max_time.*fitted on 200 of the rows"):
        model = make(kind, max_time=1e6).fit(X, y)
    assert model.score(X, y) > whole.score(X, y) - 0.1
    assert (model.fit_status_, model.kkt_violation_) == (1, np.inf)
    assert_array_equal(model.support_vectors_, X[model.support_])
    wm.save(model, tmp_path / "model")
    assert_array_equal(wm.load(tmp_path / "model").predict(X), model.predict(X))
