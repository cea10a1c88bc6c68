"""The commands, run as a user runs them."""

import io
import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import MinMaxScaler

import widemargin as wm
from widemargin.cli import main
from widemargin.tables import UnfamiliarInputWarning
from widemargin.tables.files import text

EXAMPLES = Path(__file__).parents[2] / "examples"
FIXED = "-C 4 --gamma 0.3 --scale standard"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder; give its output, or if it is to fail, its message."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run


@pytest.fixture
def table(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"{i:04}" for i in range(250)]})
    table["dose"] = rng.uniform(0, 20, 250).round(2)
    table["cured"] = np.where(abs(table.dose - 10) < 5, "yes", "no")
    table["age"] = np.where(rng.random(250) < 0.1, np.nan, rng.uniform(20, 80, 250).round(1))
    table["ward"] = rng.choice(["north", "south"], 250)
    table.to_csv("patients.csv", index=False)
    return table


@pytest.fixture
def trained(run, table):
    run(f"train patients.csv --target cured --model m.wm {FIXED}")
    return wm.load("m.wm")


def test_help_imports_nothing_heavy():
    code = "import atexit, sys, widemargin.cli as c; atexit.register(lambda: print(*sys.modules))"
    environment = os.environ | {"PYTHONPATH": str(Path(wm.__file__).parents[1])}
    command = [sys.executable, "-c", f"{code}; c.main(['--help'])"]
    words = subprocess.check_output(command, env=environment, text=True).split()
    assert "predict" in words
    assert not {"numpy", "polars", "rich"} & set(words)


def test_train_says_what_it_did(run, table):
    out = run("train patients.csv --target cured")
    for words in ("classification of 'cured'", "50 held-out rows", "The baseline always predicts"):
        assert words in out
    for name in ("C", "gamma"):
        assert re.search(rf"^{name} +[\d.,]+, tuned by cross-validation", out, re.MULTILINE)
    for meaning in ("penalty on training errors", "rows that the model keeps", "0.5 is guessing"):
        assert meaning in out
    assert all(name in out for name in table)


def test_the_command_is_the_python_recipe_however_the_table_is_saved(run, table):
    expected = wm.train(table, "cured", C=4, gamma=0.3, scale="standard").summary
    other = table.to_csv(index=False, sep=";", decimal=",", na_rep="n/a", lineterminator="\r\n")
    Path("other.csv").write_bytes(f"\ufeffTrial 7\r\n\r\n{other};;;;\r\n".encode())
    table.to_excel("other.xlsx", index=False, engine="xlsxwriter")
    for name in ("patients.csv", "other.csv", "other.xlsx"):
        record = json.loads(run(f"train {name} --target cured --json {FIXED}"))
        assert record["n_centres"] == expected.n_centres
        assert record["scores"]["metrics"] == pytest.approx(expected.scores.metrics)
        assert record["score"] > record["baseline"]


def test_predict_gives_a_row_for_each_row_with_its_id(run, table, trained, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1000)
    new = table.drop(columns="cured").iloc[::-1, ::-1].assign(extra=1)
    new.loc[::9, "ward"] = "annex"
    new.to_csv("new.csv", index=False)
    run("predict m.wm new.csv --output out.csv")
    found = pd.read_csv("out.csv", dtype=str)
    assert list(found) == ["id", "prediction", "score", "note"]
    assert list(found["id"]) == list(new["id"])
    with pytest.warns(UnfamiliarInputWarning, match="annex"):
        assert list(found["prediction"]) == list(trained.predict(new))
    assert run("predict m.wm new.csv") == Path("out.csv").read_text()


def test_a_late_fault_is_named_by_line_and_leaves_the_old_output(run, table, trained, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1000)
    Path("new.csv").write_text(table.to_csv(index=False) + "1,2\n")
    Path("out.csv").write_text("old")
    assert "Line 252 has 2 cells" in run("predict m.wm new.csv --output out.csv", 1)
    assert Path("out.csv").read_text() == "old"


def test_predict_with_probabilities(run, table):
    run(f"train patients.csv --target cured --model m.wm --probability {FIXED}")
    found = pd.read_csv(io.StringIO(run("predict m.wm patients.csv")))
    assert_allclose(found.probability_no + found.probability_yes, 1)
    assert list(found.prediction == "yes") == list(found.probability_yes > 0.5)


def test_evaluate_counts_an_unknown_label_as_a_mistake(run, table, trained):
    table.loc[:9, "cured"] = "partly"
    table.to_csv("new.csv", index=False)
    record = json.loads(run("evaluate m.wm new.csv --json"))
    assert record["score"] == np.mean(trained.predict(table) == table.cured)
    assert record["scores"]["labels"] == ["no", "yes", "partly"]
    assert "partly" in run("evaluate m.wm new.csv")


def test_names_and_labels_cannot_style_the_terminal(run, table):
    table["cured"] = table.cured.map({"yes": "[/bold]\x1b[2J", "no": "=1+1"})
    table.rename(columns={"ward": "[red]\x1b]0;x\x07"}).to_csv("odd.csv", index=False)
    out = run(f"train odd.csv --target cured --model m.wm {FIXED}")
    assert "[red]\\x1b]0;x\\x07" in out
    assert "[/bold]" in out
    predictions = run("predict m.wm odd.csv")
    assert "\x1b" not in out + predictions
    assert ",'=1+1" in predictions


@pytest.mark.parametrize("scale", ["none", "range"])
def test_libsvm_files_give_libsvms_accuracy(run, scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) * [1, 9, 1]
    y = np.where(X[:, 0] + rng.normal(size=400) > 0, 1, -1)
    dump_svmlight_file(X[:200], y[:200], "a", zero_based=False)
    dump_svmlight_file(X[200:], y[200:], "a.t", zero_based=False)
    if scale == "range":
        X = MinMaxScaler((-1, 1)).fit(X[:200]).transform(X)
    expected = svm.SVC(C=2, gamma=0.5).fit(X[:200], y[:200]).score(X[200:], y[200:])
    record = json.loads(run(f"train a --test a.t -C 2 --gamma 0.5 --scale {scale} --json"))
    assert record["score"] == expected


@pytest.mark.parametrize(
    ("trained_on", "given"),
    [([0, 1, 2], [1, 2]), ([1, 2, 3], [1]), ([1, 2], [1, 2, 3, 4]), ([1, 3], [0, 1, 2, 3])],
)
def test_libsvm_indices_stay_aligned_and_unseen_ones_add_distance(run, trained_on, given):
    rng = np.random.default_rng(0)
    X, X_new = np.zeros((2, 40, 5))
    X[:, trained_on] = rng.normal(size=(40, len(trained_on)))
    X_new[:, given] = rng.normal(size=(40, len(given)))
    y = X.sum(axis=1)
    y = (y - y.mean()) / y.std()
    dump_svmlight_file(X, y, "a")
    dump_svmlight_file(X_new, y, "b")
    run("train a -C 1 --gamma 0.5 --scale none --model m.wm")
    found = pd.read_csv(io.StringIO(run("predict m.wm b"))).prediction
    assert_allclose(found, svm.SVR(gamma=0.5, tol=1e-6).fit(X, y).predict(X_new), atol=1e-2)


def test_a_huge_libsvm_index_costs_no_memory(run):
    Path("a").write_text("1 1:1\n-1 2000000000:1\n")
    assert json.loads(run("train a --test a -C 9 --gamma 1 --json"))["score"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train .", "Error: ."),
        ("train patients.csv --target cure", "Is it 'cured'?"),
        ("train patients.csv -C 0", "C must be a positive number"),
        ("train patients.csv --column age", "NAME=KIND"),
        ("train patients.csv --class-weight north=x", "LABEL=WEIGHT"),
        ("train patients.csv --encoding klingon", "no text encoding"),
        ("train patients.csv --model patients.csv", "would overwrite"),
        ("train patients.csv --model x --report x", "would overwrite"),
        ("train patients.csv --model absent/m.wm", "folder does not exist"),
        ("train bad", "bad: Line 2 is not"),
        ("train one", "only one class"),
        ("predict m.wm short.csv", "no column 'age', 'ward'"),
        ("predict m.wm one", "trained on a table"),
        ("predict m.wm patients.csv --output m.wm", "would overwrite"),
        ("predict patients.csv m.wm", "patients.csv"),
        ("evaluate m.wm short.csv", "no column 'cured'"),
        ("explain m.wm patients.csv --row 251", "the file has 250"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(run, trained, line, message):
    Path("bad").write_text("1 1:1\n0 1:nan\n")
    Path("one").write_text("1 1:1\n1 1:2\n")
    Path("short.csv").write_text("dose\n1\n")
    err = run(line, 1)
    assert message in err
    assert err.count("\n") == 1


def test_explain_finds_the_row_in_a_later_batch(run, table, trained, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1000)
    record = json.loads(run("explain m.wm patients.csv --row 205 --json"))
    assert record["decision"] == pytest.approx(trained.explain(table, 204).decision)
    out = run("explain m.wm patients.csv --row 205")
    assert f"cured is predicted to be {trained.predict(table)[204]}" in out
    assert str(table.dose[204]) in out


def test_the_demo_finds_the_columns_that_cure_and_draws_them(run):
    record = json.loads(run("demo --json"))
    assert record["score"] > 0.85 > 0.6 > record["baseline"]
    assert list(record["relevance"])[:2] == ["dose_mg", "weight_kg"]
    assert 'id="boundary"' in Path(record["report"]).read_text(encoding="utf-8")


def test_the_example_tables_are_those_of_their_generator(tmp_path):
    runpy.run_path(EXAMPLES / "make_patients.py")["main"](tmp_path)
    for name in ("patients.csv", "new_patients.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


def test_the_version_is_that_of_the_package(run):
    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text(encoding="utf-8"))
    assert run("--version") == f"widemargin {project['project']['version']}\n"


def test_a_wide_table_has_a_short_summary_with_its_ten_leading_columns(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 200))).add_prefix("gene_").assign(batch=1)
    table.assign(kind=table.gene_7 > 0).to_csv("wide.csv", index=False)
    out = run("train wide.csv -C 1 --gamma 0.003 --scale standard --model m.wm")
    assert len(out.splitlines()) < 60
    assert "gene_0, gene_1, gene_2 and 197 more" in out
    assert re.search(r"batch +ignore +not used", out)
    assert re.findall(r"(gene_\d+)\s+[\d.]+%", out) == list(wm.load("m.wm").summary.relevance)[:10]


def test_the_scores_of_each_split_are_shown_everywhere(run):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(50, 12))
    scans = np.repeat(samples, 3, axis=0) + 0.03 * rng.normal(size=(150, 12))
    fat = np.repeat(samples[:, 0] + rng.normal(size=50), 3)
    pd.DataFrame(scans).add_prefix("band_").assign(fat=fat).to_csv("scans.csv", index=False)
    line = "train scans.csv -C 4 --gamma 0.05 --scale standard"
    by_split = json.loads(run(f"{line} --json"))["scores_by_split"]
    assert list(by_split) == ["new samples", "random"]
    for shown in (run(f"{line} --report r.html"), Path("r.html").read_text(encoding="utf-8")):
        for label, scores in zip(
            ["new samples .headline.", "random"], by_split.values(), strict=True
        ):
            assert re.search(rf"{label}\D+{abs(scores['metrics']['r2']):.3f}", shown)


def test_reasons_and_a_report_for_a_saved_model(run, table, trained):
    run("predict m.wm patients.csv --reasons 2 --output out.csv")
    found = pd.read_csv("out.csv")
    assert list(found)[-3:] == ["reason_1", "reason_2", "note"]
    assert found["reason_1"][0] == f"dose = {table.dose[0]} (toward {found.prediction[0]})"
    with_report = run("evaluate m.wm patients.csv --json --report r.html")
    assert with_report == run("evaluate m.wm patients.csv --json")
    assert 'id="thresholds"' in Path("r.html").read_text(encoding="utf-8")


def test_several_targets_and_a_p_value(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"S{row}" for row in range(80)], "x": rng.normal(size=80)})
    table.assign(fat=2 * table.x + rng.normal(0, 0.1, 80), big=table.x > 0).to_csv(
        "t.csv", index=False
    )
    table.to_csv("new.csv", index=False)
    line = f"train t.csv --target fat --target BIG --model m --permutations 99 {FIXED}"
    assert "p = 0.01" in run(f"{line} --report r.html")
    trained = json.loads(run(f"{line} --test t.csv --json"))["targets"]
    assert [(name, one["p_value"]) for name, one in trained.items()] == [
        ("fat", 0.01),
        ("big", 0.01),
    ]

    found = pd.read_csv(io.StringIO(run("predict m new.csv --interval 0.9")))
    names = "id fat_prediction fat_lower fat_upper big_prediction big_score note"
    assert list(found) == names.split()
    assert np.corrcoef(found.fat_prediction, table.x)[0, 1] > 0.95
    scores = json.loads(run("evaluate m t.csv --json --report e.html"))["targets"]
    assert scores["fat"]["score"] == pytest.approx(trained["fat"]["score"])
    assert (
        json.loads(run("evaluate m t.csv --target big --json"))["score"] == scores["big"]["score"]
    )
    assert run("explain m new.csv --row 2").count("Row 2:") == 2
    assert "several targets" in run("export m --onnx m.onnx", status=1)
