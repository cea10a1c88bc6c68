"""Writing a file so that a failed or interrupted run leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` when the block ends without an error.

    A file that is replaced keeps its permissions, and a link keeps pointing at it. A pipe, a device
    or an open stream such as /dev/stdout cannot be replaced, so it is written to directly.

    Parameters
    ----------
    path : str or path-like
        The file to write.
    """
    if Path(path).exists() and not Path(path).is_file():
        with open(path, "wb") as stream:
            yield stream
        return
    if (descriptor := _descriptor_of(Path(path))) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    target = Path(path).resolve()
    # It lies beside the target, since a rename is atomic only within one file system.
    temporary = target.with_name(f".widemargin-{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename == str(temporary):  # Name the caller's path, not the temporary one.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _descriptor_of(path: Path) -> int | None:
    """Return the descriptor by which a shell has opened this file for the process to write."""
    is_numbered = path.parent.name == "fd" and path.name.isdecimal()  # As in /dev/fd/3.
    for descriptor in [int(path.name)] if is_numbered else [1, 2]:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
