"""How every command reports bad input: one message on standard error, and status 1."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from widemargin.messages import command_line
from widemargin.report.text import printable


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show the block's warnings and expected errors without tracebacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every name.
        sys.stdout.reconfigure(errors="replace")
    with command_line(), warnings.catch_warnings():  # The command has the process to itself.
        warnings.showwarning = _show_warning
        try:
            yield
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            _fail(where + (error.strerror or str(error)))
        except MemoryError as error:
            _fail(f"There is not enough memory. {error}")
        except (ValueError, ImportError) as error:
            _fail(str(error))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


def _fail(message: str) -> None:
    print("Error:", *map(printable, message.split("\n")), file=sys.stderr)
    sys.exit(1)
