"""The tutorial runs, and prints what its comments say."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]


def test_the_lessons_hold(tmp_path, capsys):
    plt.switch_backend("agg")
    runpy.run_path(str(ROOT / "examples" / "tutorial.py"))["main"](tmp_path)
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")

    lines = capsys.readouterr().out.splitlines()
    results = [line for line in lines if not line.startswith(str(tmp_path))]
    comments = " ".join(re.findall(r"(?:^|  )# (.*)", page, re.MULTILINE))
    assert len(results) >= page.count("print(")
    assert [line for line in results if line not in comments] == []

    shown = set(re.findall(r"\(images/(.+?)\)", page))
    assert len(shown) == page.count("```python") == page.count("plt.show()")
    assert shown == {path.name for path in tmp_path.iterdir()}
    assert all((ROOT / "docs" / "images" / name).is_file() for name in shown)
