import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix

import widemargin as wm


def test_digits_are_shown_as_pictures(ax):
    X, y = load_digits(return_X_y=True)
    model, X, y = wm.SVC().fit(X[:200], y[:200]), X[200:600], y[200:600]
    drawn = wm.plot.mistakes(model, X, y, top=5, ax=ax).artists
    predicted = model.predict(X)
    np.testing.assert_array_equal(drawn["matrix"].get_array().data, confusion_matrix(y, predicted))
    assert (predicted != y)[drawn["rows"]].tolist() == [True] * 5
    for image, row in zip(drawn["images"], drawn["rows"], strict=True):
        np.testing.assert_array_equal(image.get_array() * 16, X[row].reshape(8, 8))
    assert "bars" in wm.plot.mistakes(model, X, y, image_shape=None).artists
    with pytest.raises(ValueError, match=r"images of shape \(9, 9\)"):
        wm.plot.mistakes(model, X, y, image_shape=(9, 9))


def test_a_table_of_square_width_lists_its_most_confident_mistakes(ax):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 64)), index=range(1000, 1200))
    y = np.where(X[0] > 0, "up", "down")
    model = wm.SVC().fit(X[:100], y[:100])
    y[-1] = "new"
    drawing = wm.plot.mistakes(model, X, y, ax=ax)
    sizes = np.abs(model.decision_function(X)) * (model.predict(X) != y)
    np.testing.assert_allclose(drawing.artists["bars"].datavalues, np.sort(sizes)[::-1][:12])
    assert (
        drawing.axes[1].get_yticklabels()[0].get_text().startswith(f"row {1000 + sizes.argmax()}")
    )
    assert drawing.artists["matrix"].get_array().data[2].sum() == 1


def test_unlabelled_rows_and_other_spellings_are_no_mistakes(ax):
    X = np.arange(40.0)[:, None]
    y = np.where(X[:, 0] < 20, "low", "high").astype(object)
    plain, prepared = wm.SVC().fit(X, y), wm.train(X, y, C=10, gamma=1)
    y[:2], y[5] = [None, np.nan], "high"
    assert wm.plot.mistakes(plain, X, y, ax=ax).artists["rows"].tolist() == [5]
    y[6] = "LOW"
    assert wm.plot.mistakes(prepared, X, y).artists["rows"].tolist() == [5]


def test_regression_novelty_and_no_mistakes(ax):
    X = np.random.default_rng(0).normal(size=(50, 2))
    regressor = wm.SVR().fit(X, X[:, 0])
    worst = np.argsort(-np.abs(regressor.predict(X) - X[:, 0]))[:3]
    assert wm.plot.mistakes(regressor, X, X[:, 0], top=3).artists["rows"].tolist() == worst.tolist()
    detector = wm.OneClassSVM(nu=0.2).fit(X)
    rows = wm.plot.mistakes(detector, X, np.ones(50, int)).artists["rows"]
    assert rows[0] == detector.decision_function(X).argmin()
    assert wm.plot.mistakes(detector, X, detector.predict(X), ax=ax).artists["rows"].size == 0
    with pytest.raises(ValueError, match="None of the labels"):
        wm.plot.mistakes(detector, X, ["in"] * 50)


def test_the_rows_of_a_libsvm_file_may_use_index_zero(ax, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    lines = (f"{int(a > 0)} 0:{a:.3f} 1:{b:.3f}\n" for a, b in X)
    (tmp_path / "rows.libsvm").write_text("".join(lines))
    rows, y = wm.io.read_data(tmp_path / "rows.libsvm")
    model = wm.train(rows, y, kernel="rbf", C=1, gamma=0.5)
    counts = wm.plot.mistakes(model, rows, y, ax=ax).artists["matrix"].get_array().data
    np.testing.assert_array_equal(counts, confusion_matrix(X[:, 0] > 0, model.predict(rows) == 1))
