"""The command that runs a script with widemargin's estimators in place of scikit-learn's."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import widemargin as wm


def run(
    script: Annotated[str, Argument(metavar="SCRIPT.py")],
    arguments: Annotated[list[str] | None, Argument(metavar="[ARGS]")] = None,
) -> None:
    """Run a Python script with widemargin's SVMs in place of scikit-learn's."""
    path = Path(script).resolve()
    if not path.exists():
        sys.exit(f"Error: {script}: No such file or directory")
    wm.patch_sklearn()
    # The script sees what `python SCRIPT.py ARGS` would give it.
    sys.argv = [script, *(arguments or ())]
    sys.path.insert(0, str(path.parent))
    runpy.run_path(str(path), run_name="__main__")
