"""Every Python example in the manual runs: a page's blocks in order, in one namespace."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.name != "tutorial.md"  # It has a test of its own.
}


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if BLOCK.search(text)])
def test_examples_run(name, tmp_path, monkeypatch):
    if "import onnxruntime" in PAGES[name]:
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(PAGES[name]):
        exec(compile(block, name, "exec"), namespace)
    plt.close("all")
