"""Table models of format version 1 must read new files, and answer, as they first did.

Release 0.1.0 wrote the models and their answers by running this module as a script. Each model was
trained on 120 generated rows, and answers for 12 more, which are kept beside it.
"""

import datetime
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import widemargin as wm

FOLDER = Path(__file__).parent / "version1_tables"
N_TRAINING_ROWS = 120
N_NEW_ROWS = 12


def dates(a, b, number):
    moment = datetime.datetime(2019, 1, 1) + datetime.timedelta(hours=int(9000 * (a + 3)))
    other = datetime.date(2015, 1, 1) + datetime.timedelta(days=int(500 * (b + 3)))
    return {
        "stamp": f"{moment:%Y-%m-%d %H:%M:%S}",
        "day first": "" if number % 11 == 0 else f"{other:%d/%m/%Y}",
        "short": f"{other:%m/%d/%y}",
        "spelled": f"{moment:%d %b %Y}",
        "price": f"{1000 * (a + b):.2f}",
    }


def text(a, b, number):
    mood = ["Great value, works well", "broke after a week; POOR"][int(a < 0)]
    return {
        "id": f"R-{number:04}",
        "review": f"{mood} item{number % 9} bought in shop{number % 7} no. {number}",
        "stars": f"{b:.1f}",
        "verdict": "good" if a > 0 else "bad",
    }


def categories(a, b, number):
    is_new = number >= N_TRAINING_ROWS and number % 4 == 0
    return {
        "colour": "mauve" if is_new else ["Red", "blue ", "RED", "", "N/A"][int(abs(3 * a)) % 5],
        "smoker": str(b > 0),
        "member": "yes" if a > 0.3 else "no",
        "income": "refused" if number % 17 == 0 else f"{np.exp(9 + a):.0f}",
        "weight": "" if number % 5 == 0 else f"{70 + 9 * b:.1f} kg",
        "share": f"{50 + 10 * a:.0f}%",
        "constant": "1",
        "grade": "ABC"[int(a > -0.4) + int(a + b > 0.6)],
    }


def decimal_commas(a, b, number):
    def german(value):
        return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))

    return {"Länge": german(a), "Preis": f"{german(4000 + 900 * b)} €", "Wert": german(3 * a - b)}


def libsvm(a, b, number):
    unseen = " 9:0.5" if number >= N_TRAINING_ROWS and number % 2 else ""
    return f"{'+1' if a > b else '-1'} 1:{a:.3f} {2 + number % 3}:{b:.3f} 7:1{unseen}"


def libsvm_from_zero(a, b, number):
    return f"{a - b:.3f} 0:{a:.3f} 1:{b:.3f} {2 + 7 * number}:0.1"


FIXED = {"C": 4, "gamma": 0.1}
KINDS = {
    "dates": (dates, FIXED | {"scale": "standard"}),
    "text": (text, {"probability": True}),
    "categories": (categories, FIXED | {"scale": "log", "probability": True}),
    "decimal-commas": (decimal_commas, FIXED | {"scale": "range", "n_landmarks": 10}),
    "libsvm": (libsvm, FIXED | {"scale": "shared"}),
    "libsvm-from-zero": (libsvm_from_zero, {"C": 4, "kernel": "linear", "scale": "none"}),
}


def answers(model, kind):
    X, y = wm.io.read_data(FOLDER / f"{kind}.txt")
    found = {"predict": model.predict(X).tolist(), "score": model.score(X, y)}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(X).tolist()
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_are_unchanged(kind, tmp_path):
    expected = json.loads((FOLDER / "answers.json").read_text())[kind]
    model = wm.load(FOLDER / f"{kind}.wm")
    wm.save(model, tmp_path / "again.wm")
    for copy in (model, wm.load(tmp_path / "again.wm")):
        found = answers(copy, kind)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            if np.asarray(values).dtype.kind == "f":
                np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-9)
            else:
                np.testing.assert_array_equal(found[name], values, strict=True)


def write_rows(path, rows):
    if isinstance(rows[0], dict):
        rows = ["\t".join(rows[0]), *("\t".join(row.values()) for row in rows)]
    path.write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    FOLDER.mkdir()
    known = {}
    for kind, (make_row, options) in KINDS.items():
        numbers = np.random.default_rng(0).normal(size=(N_TRAINING_ROWS + N_NEW_ROWS, 2))
        rows = [make_row(a, b, number) for number, (a, b) in enumerate(numbers.tolist())]
        write_rows(FOLDER / f"{kind}.txt", rows[N_TRAINING_ROWS:])
        with tempfile.TemporaryDirectory() as folder:
            write_rows(Path(folder, "rows.txt"), rows[:N_TRAINING_ROWS])
            model = wm.train(*wm.io.read_data(Path(folder, "rows.txt")), **options)
        wm.save(model, FOLDER / f"{kind}.wm")
        known[kind] = answers(model, kind)
    (FOLDER / "answers.json").write_text(json.dumps(known) + "\n")
