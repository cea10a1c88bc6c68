import re

import numpy as np
import pytest

import widemargin as wm

RNG = np.random.default_rng(0)
TABLE = {
    "noise": RNG.normal(size=90),
    "dose": RNG.uniform(0, 9, 90).round(1),
    "ward": RNG.choice(["north", "south", "east"], 90),
}
FIXED = {"C": 4, "gamma": 0.2, "scale": "standard"}
ROW = int(TABLE["dose"].argmin())


@pytest.mark.parametrize("classes", [["high", "low"], ["low", "high"], ["b", "c", "a"]])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_class_is_explained_by_the_column_that_decides_it(classes, kernel):
    y = np.array(classes)[(TABLE["dose"] * len(classes) / 9.1).astype(int)]
    model = wm.train(TABLE, y, kernel=kernel, coef0=1, **FIXED)
    reasons = model.explain(TABLE, ROW)
    assert (reasons.prediction, reasons.against) == (classes[0], classes[1])
    assert reasons.decision > 0
    assert (reasons.columns[0].column, reasons.columns[0].value) == (
        "dose",
        str(min(TABLE["dose"])),
    )
    assert reasons.columns[0].contribution > 0
    assert [one.label for one in reasons.neighbours] == [
        y[one.row - 1] for one in reasons.neighbours
    ]


def test_a_quantity_is_explained_in_its_own_units():
    y = 1000 + 50 * TABLE["dose"]
    y[:7] = np.nan
    model = wm.train(TABLE, y, **FIXED)
    reasons = model.explain(TABLE, ROW)
    assert reasons.decision == pytest.approx(model.predict(TABLE)[ROW])
    shares = sum(one.contribution for one in reasons.columns)
    assert reasons.typical + shares == pytest.approx(reasons.decision)
    for one in reasons.neighbours:
        assert one.label == pytest.approx(y[one.row - 1])


def test_the_training_rows_come_from_both_sides_and_add_up():
    y = np.where(TABLE["dose"] + RNG.normal(0, 3, 90) > 6, "ill", "well")
    reasons = wm.train(TABLE, y, class_weight={"ill": 3}, **FIXED).explain(TABLE, ROW, top=6)
    assert [one.label for one in reasons.neighbours] == ["well"] * 3 + ["ill"] * 3
    total = reasons.total_for + reasons.total_against + reasons.intercept
    assert total == pytest.approx(reasons.decision)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_the_reasons_of_many_rows_are_those_of_each(kernel):
    y = np.array(["low", "middle", "high"])[(TABLE["dose"] / 3.1).astype(int)]
    model = wm.train(TABLE, y, kernel=kernel, coef0=1, **FIXED)
    table = model.reasons(TABLE, top=2)
    assert table["prediction"].to_list() == model.predict(TABLE).tolist()
    for row in (0, 44, 89):
        alone = model.explain(TABLE, row)
        for at, share in enumerate(alone.columns[:2], 1):
            toward = alone.prediction if share.contribution > 0 else alone.against
            assert table[f"reason_{at}"][row] == f"{share.column} = {share.value} (toward {toward})"


def test_the_reason_of_a_text_names_its_telling_word():
    fillers = RNG.choice([f"word{number}" for number in range(30)], (120, 4))
    moods = np.array(["awful", "superb"] * 60)
    reviews = [" ".join([mood, *words]) for mood, words in zip(moods, fillers, strict=True)]
    model = wm.train(
        {"review": reviews}, np.where(moods == "awful", 1.0, 5.0), task="regression", **FIXED
    )
    first, second = model.reasons({"review": reviews[:2]})["reason_1"]
    assert re.fullmatch(r"review has 'awful'.* \(lowers the prediction\)", first)
    assert re.fullmatch(r"review has 'superb'.* \(raises the prediction\)", second)
