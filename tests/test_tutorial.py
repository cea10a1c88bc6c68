"""The tutorial runs, and what its page claims is what its snippets find."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]


def test_the_lessons_hold(tmp_path, capsys):
    plt.switch_backend("agg")
    lessons = runpy.run_path(str(ROOT / "examples" / "tutorial.py"))["main"](tmp_path)
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")

    lines = capsys.readouterr().out.splitlines()
    results = [line for line in lines if not line.startswith(str(tmp_path))]
    comments = " ".join(re.findall(r"(?:^|  )# (.*)", page, re.MULTILINE))
    assert len(results) >= page.count("print(")
    assert [line for line in results if line not in comments] == []

    assert threshold(lessons["margin"]["model"]) == pytest.approx(3.25)
    assert threshold(lessons["margin"]["from_two"]) == pytest.approx(3.25)
    assert threshold(lessons["soft_margin"]["model"]) == pytest.approx(3.5)
    titles = [ax.get_title() for ax in lessons["widths"]["ax"].figure.axes]
    accuracies = [int(title.rstrip("%").split()[-1]) for title in titles]
    assert accuracies[3:6] == [67, 90, 98]
    assert accuracies[-1] == max(accuracies)
    gaps = [bar.get_height() for bar in lessons["taylor"]["right"].patches]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[0] > 1 > 1e-6 > gaps[-1]

    shown = set(re.findall(r"\(images/(.+?)\)", page))
    assert len(shown) == page.count("```python") == page.count("plt.show()")
    assert shown == {path.name for path in tmp_path.iterdir()}
    assert all((ROOT / "docs" / "images" / name).is_file() for name in shown)


def threshold(model):
    return -model.intercept_[0] / model.coef_[0, 0]
