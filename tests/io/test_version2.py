"""Files of format version 2 must load for ever, and give the answers that they first gave.

The data is that of the tests of version 1, and all of it is generated.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.io import test_version1, test_version1_tables
from tests.io.test_version1 import LABELS, NEW, TARGETS, X

FOLDER = Path(__file__).parent / "version2"
METHODS = ("predict", "predict_proba", "decision_function", "predict_interval")
N_TRAINING_ROWS = 80
N_NEW_ROWS = 4


def sequences(a, b, number):
    letters = np.random.default_rng(number).choice(list("ACGT"), 9)
    return {
        "dna": "".join(letters),
        "size": f"{b:.2f}",
        "site": "yes" if letters[4] < "D" else "no",
    }


def table(make_row):
    """Return the training rows and the new ones, as records whose last field is the target."""
    numbers = np.random.default_rng(0).normal(size=(N_TRAINING_ROWS + N_NEW_ROWS, 2))
    rows = [make_row(a, b, number) for number, (a, b) in enumerate(numbers.tolist())]
    return rows[:N_TRAINING_ROWS], rows[N_TRAINING_ROWS:]


def train(make_row, **options):
    rows = table(make_row)[0]
    return wm.train(rows, list(rows[0])[-1], **options)


def transformer():
    rows = table(test_version1_tables.categories)[0]
    return make_pipeline(wm.TableTransformer(), wm.SVR()).fit(rows, np.arange(len(rows)) % 3)


def on_table(make_row, **options):
    return partial(train, make_row, **options), table(make_row)[1]


def logarithms():
    model = TransformedTargetRegressor(wm.SVR(), func=np.log, inverse_func=np.exp)
    return model.fit(X, np.exp(TARGETS))


def years(a, b, number):
    """The new rows have later years than any training row, and so count as the last one."""
    return {"year": 2000 + number // 4, "size": b, "sold": "yes" if a + b > 0 else "no"}


# For each kind, the function that fits it and the rows that it answers for. Searches do not learn
# warps, so that file cannot be made again.
KINDS = {name: (fit, NEW) for name, fit in test_version1.KINDS.items()} | {
    "learned-scales": (
        lambda: wm.SVCCV(cv=2, kernel="auto", learn_scales=True).fit(X, LABELS),
        NEW,
    ),
    "warped": (None, NEW[:, :2]),
    "years": on_table(years, split="random"),
    "large-column": (lambda: wm.SVR(kernel="linear").fit(X * [1, 1, 1, 1, 1e9], TARGETS), NEW),
    "transformed-target": (logarithms, NEW),
    "anomalies": (lambda: wm.AutoOneClassSVM(false_alarms=0.1).fit(X), NEW),
    "table-transformer": (transformer, table(test_version1_tables.categories)[1]),
    "dates": on_table(test_version1_tables.dates),
    "text": on_table(test_version1_tables.text, threshold=0.3),
    "categories": on_table(test_version1_tables.categories, probability=True),
    "decimal-commas": on_table(test_version1_tables.decimal_commas),
    "sequences": on_table(sequences, columns={"dna": "sequence"}),
}


def answers(model, rows):
    return {name: getattr(model, name)(rows).tolist() for name in METHODS if hasattr(model, name)}


def check_answers(folder, kind, rows):
    expected = json.loads((folder / "answers.json").read_text())[kind]
    found = answers(wm.load(folder / f"{kind}.wm"), rows)
    for method, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=1e-9, atol=1e-9)
        else:
            assert found[method] == values


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_are_unchanged(kind):
    check_answers(FOLDER, kind, KINDS[kind][1])
