"""What the command may do to start and end sooner, because the process is its own."""

import atexit
import gc
import sys
from typing import Any

# Importing makes half a million objects and next to no garbage. With Python's own threshold of
# 700, looking for that garbage takes a sixth of the start-up.
OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _WithoutPandas:
    """An import hook that makes pandas look absent.

    scikit-learn and Arrow import it wherever it is installed, which takes a quarter of a second
    and 45 MB. No command needs it, and both work without it.
    """

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command does not use pandas.", name=name)


def economise(command: str) -> None:
    """Spare the process the work that a short command does not need."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Collecting at exit would only free what the system frees anyway.
    if command in ("predict", "evaluate", "explain") and "pandas" not in sys.modules:
        sys.meta_path.insert(0, _WithoutPandas())
