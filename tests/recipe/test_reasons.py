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
