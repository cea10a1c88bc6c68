"""Several targets in one model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import widemargin as wm

FIXED = {"C": 4.0, "gamma": 0.2, "scale": "standard"}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 3)), columns=list("abc"))
Y = pd.DataFrame({"water": X.a + X.b, "fat": X.b - X.c + RNG.normal(0, 0.1, 120)})
GRADE = np.where(X.a > 0, "prime", "plain")


@pytest.fixture(scope="module")
def mixed():
    return wm.train(X.join(Y).assign(grade=GRADE), ["fat", "grade"], probability=True, **FIXED)


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X.join(Y), ["water", "fat"]),
        (X.join(Y), Y),
        (X, Y.to_dict("list")),
        (X, Y.to_numpy()),
        (X, Y.to_numpy().tolist()),
    ],
)
def test_each_target_gets_the_model_that_it_would_get_alone(rows, y):
    model = wm.train(rows, y, **FIXED)
    alone = [wm.train(X, Y[name], **FIXED) for name in Y]
    assert_array_equal(model.predict(X).T, [one.predict(X) for one in alone])
    assert model.score(X, Y) == pytest.approx(
        np.mean([m.score(X, Y[m.target.name]) for m in alone])
    )
    assert model.predict_interval(X).shape == (120, 2, 2)
    assert not model.is_unfamiliar(X).any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_several_labels_a_row(form):
    labels = (Y.to_numpy() > 0).astype(int)
    model = wm.train(X.to_numpy(), form(labels), probability=True, **FIXED)
    assert np.mean(model.predict(X.to_numpy()) == labels) > 0.9
    assert [each.shape for each in model.predict_proba(X.to_numpy())] == [(120, 2)] * 2


def test_a_quantity_beside_classes_is_saved_and_reported(mixed, tmp_path):
    wm.save(mixed, tmp_path / "model.wm")
    again = wm.load(tmp_path / "model.wm")
    table = X.join(Y).assign(grade=GRADE)
    assert_array_equal(again.predict(table), mixed.predict(table))
    assert again.summary == mixed.summary
    assert again.evaluate(table)["grade"].metrics["accuracy"] > 0.9
    assert clone(again).get_params() == mixed.get_params()
    wm.write_report(again, tmp_path / "report.html", table)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<html") == 1
    assert page.count("<h1>") == 2


def test_a_row_that_lacks_one_target_still_counts_for_the_others():
    model = wm.train(
        X, Y.assign(fat=Y.fat.mask(X.index < 20)), test=(X, Y[["fat", "water"]]), **FIXED
    )
    assert [summary.n_rows for summary in model.summary.values()] == [120, 100]
    assert all(summary.scores.metrics["r2"] > 0.9 for summary in model.summary.values())


def test_a_list_of_labels_is_not_taken_for_names():
    assert type(wm.train(X[:3], ["a", "b", "a"], **FIXED)) is wm.AutoSVC
    with pytest.raises(ValueError, match="120 rows, but target has 119"):
        wm.train(X, GRADE[1:].tolist())


def test_mistakes_are_named(mixed):
    with pytest.raises(ValueError, match="no column 'salt'"):
        wm.train(X.join(Y), ["fat", "salt"])
    with pytest.raises(ValueError, match="no use for probability"):
        wm.train(X, Y, probability=True)
    with pytest.raises(KeyError, match="'fat', 'grade'"):
        mixed["water"]
    with pytest.raises(ValueError, match=r"several targets.*model\['fat'\]"):
        wm.io.to_onnx(mixed)
