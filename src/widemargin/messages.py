"""What the package says to its user: options in the user's own spelling, and warnings.

Both depend on who is calling, which is kept in context variables. So a setting holds for one thread
or task alone, unlike the filters of the `warnings` module, which the whole process shares.
"""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# The flag of each parameter whose flag is not just its name with hyphens.
_FLAGS = {
    "C": "-C",
    "columns": "--column",
    "groups": "--group",
    "n_jobs": "--threads",
    "order": "--time",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "y": "--target",
}
# The flag that sets each switch to False, where that is not --no-NAME.
_OPPOSITES = {"day_first": "--month-first", "landmarks": "--exact"}

_on_command_line = ContextVar("on_command_line", default=False)
_muted: ContextVar[tuple[type[Warning], ...]] = ContextVar("muted", default=())


def option(name: str, value: Any = ...) -> str:
    """Spell a parameter, with its value if one is given, as the caller would write it.

    ``option("class_weight", None)`` is ``class_weight=None`` in Python and ``--class-weight none``
    on the command line.
    """
    if not _on_command_line.get():
        return name if value is ... else f"{name}={value!r}"
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is ... or value is True:
        return flag
    if value is False:
        return _OPPOSITES.get(name, f"--no-{flag[2:]}")
    if isinstance(value, Mapping):
        words = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        words = [str(item) for item in value]
    else:
        words = ["none" if value is None else str(value)]
    return " ".join(f"{flag} {shlex.quote(word)}" for word in words)


@contextmanager
def command_line() -> Iterator[None]:
    """Make `option` spell flags within the block."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def warn(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
    """Act as `warnings.warn` does, unless this thread has muted the category."""
    if not issubclass(category, _muted.get()):
        warnings.warn(message, category, stacklevel=stacklevel + 1)


@contextmanager
def muted(*categories: type[Warning]) -> Iterator[None]:
    """Drop these categories of the package's own warnings within the block, in this thread."""
    token = _muted.set(_muted.get() + categories)
    try:
        yield
    finally:
        _muted.reset(token)
