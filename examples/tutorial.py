"""Run the snippets of docs/tutorial.md in order, and save the picture that each one shows.

    python examples/tutorial.py [FOLDER]

The pictures go to FOLDER, which is "tutorial" by default.
"""

import re
import sys
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from PIL import Image

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
# A snippet, then the caption and the file of the picture below it.
LESSON = re.compile(
    r"^```python\n(.*?)^```\n\n!\[(.*?)\]\(images/(.*?)\)", re.DOTALL | re.MULTILINE
)


def main(folder="tutorial"):
    """Run the page, and return the variables after each snippet, by its picture's name."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    variables = {}
    lessons = {}
    for snippet, caption, name in LESSON.findall(PAGE.read_text(encoding="utf-8")):
        path = Path(folder, name)
        print(f"{path}: {caption}")
        with mock.patch.object(plt, "show"):
            exec(snippet, variables)
        lessons[path.stem] = dict(variables)
        plt.savefig(path, dpi=100)
        plt.close()
        with Image.open(path) as picture:  # A palette makes the file a third of the size.
            picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
    return lessons


if __name__ == "__main__":
    main(*sys.argv[1:2])
