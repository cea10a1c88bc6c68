"""Thresholds, weights, intervals and alarms, from the command."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin.cli import main

FIXED = "-C 2 --gamma 0.2 --scale standard"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)).round(3), columns=["debt", "income"])
    table["amount"] = rng.integers(1, 5, 300)
    table["loss"] = (table.debt - table.income + rng.normal(size=300)).round(3)
    table.to_csv("losses.csv", index=False)
    table.assign(loss=np.where(table.loss > 1.8, "bad", "good")).to_csv("loans.csv", index=False)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        assert stop.value.code == 0, err
        return out

    return run


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_a_threshold_and_weights_do_what_they_say(run):
    flags = f"--positive good --threshold 0.9 --weights amount {FIXED}"
    record = json.loads(run(f"train loans.csv --model m.wm --json {flags}"))
    assert (record["positive"], record["threshold"]) == ("good", 0.9)
    assert record["interval"][0] < record["score"] < record["interval"][1]
    found = frame(run("predict m.wm loans.csv"))
    assert ((found.prediction == "good") == (found.probability_good > 0.9)).all()
    assert ((found.prediction == "good") == (found.score > 0)).all()
    loans = pd.read_csv("loans.csv")
    scores = json.loads(run("evaluate m.wm loans.csv --weights amount --json"))["scores"]
    expected = np.average(found.prediction == loans.loss, weights=loans.amount)
    assert scores["metrics"]["accuracy"] == pytest.approx(expected)


def test_notes_name_flags_to_the_command_and_parameters_to_python(run):
    assert "pass --class-weight none." in run(f"train loans.csv {FIXED}")
    model = wm.train(pd.read_csv("loans.csv"), "loss", C=2, gamma=0.2, scale="standard")
    assert model.summary.notes[0].endswith("pass class_weight=None.")


def test_predict_adds_intervals(run):
    run(f"train losses.csv --model m.wm {FIXED}")
    found = frame(run("predict m.wm losses.csv --interval 0.8"))
    expected = wm.load("m.wm").predict_interval(pd.read_csv("losses.csv"), level=0.8)
    assert_allclose(found[["lower", "upper"]], expected)


@pytest.mark.parametrize(("flags", "is_shown"), [("", False), ("--class-weight bad=5", True)])
def test_a_cost_is_shown_only_if_costs_were_given(run, flags, is_shown):
    out = run(f"train loans.csv --model m.wm --report r.html --metric accuracy {FIXED} {flags}")
    for text in (out, Path("r.html").read_text(encoding="utf-8"), run("evaluate m.wm loans.csv")):
        assert ("Cost" in text) == is_shown


@pytest.mark.parametrize(
    ("training", "flags"),
    [
        ("losses.csv", "--interval 0.8"),
        ("loans.csv --probability", ""),
        ("loans.csv --target loss --target debt", "--interval 0.8"),
    ],
)
def test_predictions_are_rounded_on_a_terminal(run, monkeypatch, training, flags):
    run(f"train {training} --model m.wm {FIXED}")
    exact = frame(run(f"predict m.wm losses.csv {flags}")).select_dtypes("number")
    monkeypatch.setattr(sys.stdout.buffer, "isatty", lambda: True)
    shown = frame(run(f"predict m.wm losses.csv {flags}")).select_dtypes("number")
    assert_allclose(shown, exact, atol=0.0051)
    assert max(len(f"{abs(value):.15g}".strip("0.")) for value in shown.to_numpy().flat) <= 5


def test_anomalies_use_every_column_but_a_named_target(run):
    out = run("train losses.csv --task anomaly --false-alarms 0.05 --model m.wm --test losses.csv")
    assert "5% of false alarms" in out
    assert "loss" in wm.load("m.wm").feature_sources
    found = frame(run("predict m.wm losses.csv"))
    assert ((found.prediction == -1) == (found.score < 0)).all()
    record = json.loads(run("evaluate m.wm losses.csv --json"))
    assert record["score"] == np.mean(found.prediction == -1) == pytest.approx(0.05, abs=0.03)
    run("train loans.csv --task anomaly --target loss --model m.wm")
    assert "loss" not in wm.load("m.wm").feature_sources
