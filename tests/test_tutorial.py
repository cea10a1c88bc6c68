"""The tutorial runs, and what its page claims is what its script finds."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]


def test_the_lessons_hold(tmp_path):
    plt.switch_backend("agg")
    found = runpy.run_path(str(ROOT / "examples" / "tutorial.py"))["main"](tmp_path)

    assert found["thresholds"] == {"most patients right": 10}
    assert list(found["margin"].values()) == pytest.approx([3.25, 3.25, 0.75])
    assert list(found["soft_margin"].values()) == pytest.approx([3.95, 0.05, 3.5, 1])
    assert found["lifting"] == {"accuracy": 1}
    assert found["kernels"]["gap between kernel and map"] < 1e-6
    assert list(found["widths"].values()) == pytest.approx([0.67, 0.90, 0.98], abs=0.005)
    gaps = list(found["taylor"].values())
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[0] > 1 > 1e-6 > gaps[-1]
    assert list(found["validation"].values()) == pytest.approx([3, 0.3, 0.90], abs=0.005)
    patient = found["patient"]
    assert max(patient["decision"], patient["weight"]) < -1 < abs(patient["age"]) < patient["dose"]

    shown = set(re.findall(r"\(images/(.+?)\)", (ROOT / "docs" / "tutorial.md").read_text("utf-8")))
    assert shown == {path.name for path in tmp_path.iterdir()}
    assert all((ROOT / "docs" / "images" / name).is_file() for name in shown)
