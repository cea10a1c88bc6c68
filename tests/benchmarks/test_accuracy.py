import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from benchmarks import accuracy

FRAME = pd.DataFrame({"x": np.arange(200.0), "target": np.arange(200) % 2})


def test_noise_adds_columns_and_changes_no_row():
    plain, noisy = (accuracy.split(FRAME, "regression", 1, n_noise) for n_noise in (0, 20))
    assert noisy.X.shape == (130, 21)
    pd.testing.assert_series_equal(noisy.X_test["x"], plain.X_test["x"])
    assert not set(plain.X["x"]) & set(plain.X_test["x"])


@pytest.mark.parametrize(
    ("kind", "guesser", "expected"),
    [
        ("regression", DummyRegressor(), {"error": 1}),
        ("classification", DummyClassifier(), {"error": 0.5, "log loss": np.log(2)}),
    ],
)
def test_a_blind_guess_gets_the_known_scores(kind, guesser, expected):
    result = accuracy.measure(lambda X, y, _: guesser.fit(X, y), accuracy.split(FRAME, kind))
    assert result.pop("seconds") >= 0
    assert result == pytest.approx(expected)
