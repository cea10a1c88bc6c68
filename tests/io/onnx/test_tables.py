"""Exported table models, in onnxruntime, fed as a program without Python would feed them."""

import json
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.io.problems import problem
from tests.io.test_version1_tables import FOLDER, KINDS
from tests.tables.test_spectra import among_others, spectra
from widemargin.io.onnx import words

FIXED = {"C": 4, "gamma": 0.2, "scale": "standard", "check_input": False}
N_ROWS = 120


def run(model, table):
    exported = wm.io.to_onnx(model)
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    feeds = {}
    for name, kind in ((each.name, each.type) for each in session.get_inputs()):
        values = np.array(table[name], object if "string" in kind else float)
        feeds[name] = values if values.ndim == 2 else values[:, None]
    names = [output.name for output in session.get_outputs()]
    assert not any(map(len, session.run(None, {name: X[:0] for name, X in feeds.items()})))
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_same_answers(model, X, feeds=None):
    found, expected = run(model, feeds or X), model.predict(X)
    assert len(set(expected)) > 1
    if hasattr(model, "classes_"):
        assert found["prediction"].tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(found["prediction"], expected, atol=1e-9 * np.ptp(expected))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-9)


def customers(seed):
    random = np.random.default_rng(seed)
    age, income = random.normal(50, 10, N_ROWS), random.lognormal(10, 1, N_ROWS)
    plan = random.choice(["Basic", "Gold plus", "", "Student"], N_ROWS)
    signal = (age - 50) / 10 + np.log(income) - 10 + 2 * (plan == "Gold plus")
    income[random.random(N_ROWS) < 0.1] = np.nan
    if seed:
        age[:3], plan[3:6] = np.nan, "Family"
    return {"age": age, "income": income, "plan": plan.tolist()}, signal


@pytest.mark.parametrize("scale", ["standard", "log", "range"])
def test_a_quantity_in_its_own_units(scale):
    table, signal = customers(0)
    model = wm.train(table, 2e5 + 4e4 * signal, **FIXED | {"scale": scale})
    assert_same_answers(model, customers(1)[0])


@pytest.mark.parametrize("labels", [["Stays", "Leaves"], [-1, 1], [False, True], list("dcba")])
def test_labels_and_probabilities_under_uneven_costs(labels):
    table, signal = customers(0)
    y = np.array(labels)[signal.argsort().argsort() * len(labels) // N_ROWS]
    options = FIXED | {"probability": True, "class_weight": {labels[0]: 4}}
    model = wm.train(table, y, **options)
    assert_same_answers(model, customers(1)[0])
    (metadata,) = wm.io.to_onnx(model).metadata_props
    assert json.loads(metadata.value) == model.classes_.tolist()


def test_anomalies_also_far_out():
    model, later = wm.AutoOneClassSVM().fit(customers(0)[0]), customers(1)[0]
    later["age"][-1] = 1e5
    assert_same_answers(model, later)
    np.testing.assert_allclose(run(model, later)["score"], model.decision_function(later), 1e-9)


def test_the_defaults():
    table, signal = customers(0)
    assert_same_answers(wm.train(table, signal), customers(1)[0])


@pytest.mark.parametrize(
    ("levels", "later", "options"),
    [
        (
            ["Café au lait", "m²", "it's"],
            [" CAFE\u0301\xa0au  LAIT.", "M²", "m2", "It’s", "cafe"],
            {},
        ),
        (
            ["İstanbul", "İzmir", "Ankara", "ΟΔΟΣ", "Straße"],
            ["I\u0307zmir", "Istanbul", "ＡＮＫＡＲＡ", "οδος", "οδοσ", "STRAẞE", "STRASSE"],
            {},
        ),
        (
            ["Acme™", "½ cup", "oﬃce", "Việt", "한국", "ガス", "น้ำ"],
            ["acmetm", "oﬀice", "ofﬁce", "Viê\u0323t", unicodedata.normalize("NFD", "한국"), "ｶﾞｽ"],
            {},
        ),
        (["1", "2.5", "x"], ["１", "２．５０", "Ｘ．"], {}),
        (["yes", "no", ""], ["True", "0", "N", "#N/A", "unknown", "maybe"], {}),
        (["NA", "EU", "APAC", ""], ["NA", "eu", "n/a", "NaN", "Ｎ／Ａ"], {}),
        (["AA", "Aa", "aa"], ["Aa", "aA", "aa."], {}),
        (["0", "2.5", "-3", "0.25"], ["0.0", "2,50", "-03", ".25", "+2.500", "25"], {}),
        (["1.1", "1.10", "v2"], ["1.10", "1.1", "1.100", "V2"], {}),
        (["3", "3.1", "3.10"], ["3.10", "3.1", "3.100", "3.0"], {}),
        (["none", "a+b", "(c)", ""], ["None", "-", "A+B", "aab", "(C)"], {}),
        (["red", "blue", "skipped"], ["skipped", "", "Red"], {"missing": ["skipped"]}),
    ],
)
def test_spellings_of_a_category(levels, later, options):
    codes = np.arange(60) % len(levels)
    table = {"c": [levels[code] for code in codes]}
    model = wm.train(
        table, codes**2, task="regression", columns={"c": "category"}, **FIXED, **options
    )
    assert_same_answers(model, {"c": levels + later})


def test_dates_are_days_since_1970():
    seconds = np.random.default_rng(0).integers(-(10**8), 10**8, (2, N_ROWS))
    days = seconds / 86_400
    model = wm.train({"when": seconds[0].astype("M8[s]")}, np.sin(days[0] / 58.1), **FIXED)
    assert_same_answers(model, {"when": seconds[1].astype("M8[s]")}, {"when": days[1]})


def test_text():
    random = np.random.default_rng(0)
    words = ["école", "good", "bad", "x", "中", "привет", "it's", *(f"w{n}" for n in range(250))]
    probabilities = np.r_[np.full(7, 20), np.ones(250)] / 390
    texts = [" ".join(random.choice(words, 9, p=probabilities)) for _ in range(300)]
    y = [text.count("good") - text.count("école") + 0.5 for text in texts]
    model = wm.train({"note": texts}, y, columns={"note": "text"}, **FIXED)
    assert_same_answers(model, {"note": ["ÉCOLE, Good-GOOD!", "Привет中文 w7", "", "n/a", "new"]})
    assert run(model, {"note": [""]})["prediction"] == pytest.approx(model.predict({"note": [""]}))


def test_text_beyond_ascii():
    random = np.random.default_rng(0)
    terms = [
        "İzmir",
        "café",
        "final",
        "οδος",
        "σας",
        "привет",
        "한국",
        "ガス",
        "việt",
        "co2",
        "ǰan",
    ]
    texts = [" ".join(random.choice(terms, 3)) for _ in range(80)]
    model = wm.train({"note": texts}, random.normal(size=80), columns={"note": "text"}, **FIXED)
    later = [*terms, "ﬁnal", "ＣＡＦÉ!", "ΟΔΟΣ ΣΑΣ", "οδοσ", "пРИВЕТ", "ｶﾞｽ", "CO₂\nİZMIR", "cafè"]
    later += [unicodedata.normalize("NFD", f"a long start, {term.upper()}") for term in terms]
    assert_same_answers(model, {"note": later})


@pytest.mark.parametrize("kind", ["category", "text"])
def test_the_check_tries_every_level_and_term(kind, monkeypatch):
    cells = [f"w{number}" for number in range(300)] + ["İzmir"]
    y = np.random.default_rng(0).normal(size=len(cells)).repeat(2)
    model = wm.train({"c": np.repeat(cells, 2)}, y, columns={"c": kind}, split="random", **FIXED)
    wm.io.to_onnx(model)
    monkeypatch.delitem(words._characters_by_folding(str.lower), "İ".lower())
    monkeypatch.setattr(words, "_spellings", words._spellings.__wrapped__)
    with pytest.raises(ValueError, match="not safe to use"):
        wm.io.to_onnx(model)


@pytest.mark.parametrize("lengths", [(15, 16), (9, 30)], ids=["aligned", "of any length"])
def test_sequences(lengths):
    random = np.random.default_rng(0)
    genes = ["".join(random.choice(list("ACGT"), n)) for n in random.integers(*lengths, 100)]
    y = [gene.count("GT") + (gene[4] == "A") + 0.5 for gene in genes]
    model = wm.train({"dna": genes[20:]}, y[20:], columns={"dna": "sequence"}, **FIXED)
    assert_same_answers(model, {"dna": [*genes[:20], f" {genes[0].lower()}", "", "N/A", "AC"]})
    assert_same_answers(model, {"dna": [f"{gene[:5]}  {gene[5:]} " for gene in genes[:20]]})
    assert run(model, {"dna": [""]})["prediction"] == pytest.approx(model.predict({"dna": [""]}))


@pytest.mark.parametrize(
    "pieces", [["C", "Cl", "c1ccccc1", "C1CCCCC1", "(=O)"], "今天米饭很好吃。"]
)
def test_strings_with_their_case(pieces):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list(pieces), n)) for n in random.integers(10, 16, 100)]
    model = wm.train(
        {"s": texts[20:]}, [text.count(pieces[2]) + 0.5 for text in texts[20:]], **FIXED
    )
    assert_same_answers(model, {"s": [*texts[:20], " ".join(texts[0]), texts[1].upper(), "", "C"]})


def test_vectors():
    X, y, new = problem()
    model = wm.train({"v": X[:, 1:], "x": X[:, 0]}, y, **FIXED)
    new[0, 1:] = np.nan
    inputs = {"v": new[:, 1:], "x": new[:, :1]}
    assert_same_answers(model, inputs, inputs)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_a_matrix(storage):
    X, y, new = problem()
    assert_same_answers(wm.train(storage(X), y, **FIXED), new, {"X": new})


@pytest.mark.parametrize("scale", ["snv", "derivative1", "snv-derivative2"])
@pytest.mark.parametrize("form", [np.asarray, among_others])
def test_spectra(scale, form):
    (X, y), new = spectra(), form(spectra(1)[0])
    new[0, 9] = np.nan
    model = wm.train(form(X), y, **FIXED | {"scale": scale, "gamma": 0.01})
    assert_same_answers(model, new, {"X": new})


def test_counts():
    X, y, new = problem()
    X, new = (np.column_stack([each[:, 0], abs(each[:, 1:]).round()]) for each in (X, new))
    new[0, 1] = -1
    model = wm.train(X, y, kernel="minmax", C=4, scale="counts", check_input=False)
    assert_same_answers(model, new, {"X": new})


def test_a_column_with_an_outputs_name():
    table, signal = customers(0)
    model = wm.train({"score": table["age"]}, signal > 0, **FIXED)
    assert list(run(model, {"score": [50.0]})) == ["prediction", "score_"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "libsvm" not in kind])
def test_a_model_of_format_1_on_the_rows_of_its_file(kind):
    wm.io.to_onnx(wm.load(FOLDER / f"{kind}.wm"), X=wm.io.read_data(FOLDER / f"{kind}.txt")[0])


def test_a_model_of_a_libsvm_file():
    model = wm.load(FOLDER / "libsvm.wm")
    X = np.random.default_rng(0).normal(size=(30, 7)) / 2
    assert_same_answers(model.set_params(check_input=False), X, {"X": X})


def test_a_later_year_counts_as_the_last_one_of_training():
    table, signal = customers(0)
    years = 2010 + np.arange(N_ROWS) % 8
    model = wm.train(table | {"year": years}, signal, **FIXED)
    assert_same_answers(model, table | {"year": years + 5})
