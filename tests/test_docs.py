"""The manual's examples run: a page's Python blocks in order, and the README's commands."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from widemargin.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.name != "tutorial.md"  # It has a test of its own.
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in a folder that has only the example files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if BLOCK.search(text)])
def test_examples_run(name, folder):
    if "import onnxruntime" in PAGES[name]:
        pytest.importorskip("onnxruntime")
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(PAGES[name]):
        exec(compile(block, name, "exec"), namespace)
    plt.close("all")


def test_the_readmes_commands_work_as_typed(folder):
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGES["README.md"], re.DOTALL | re.MULTILINE)
    lines = re.findall(r"^widemargin (.*)", "".join(blocks), re.MULTILINE)
    assert lines
    for line in lines:
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line, comments=True))
        assert stop.value.code == 0, line


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_outside_the_site_lead_somewhere(name):
    """`make docs` checks the links of the pages in docs/."""
    text = (ROOT / name).read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = ROOT / (path or name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
            assert anchor in anchors, f"{path}#{anchor}"
