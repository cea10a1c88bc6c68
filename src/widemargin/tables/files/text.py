"""The text of a file, which may be compressed, in blocks of whole lines."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from widemargin.messages import option

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

# A block of this many characters is large enough to be read at full speed, and bounds the memory.
BLOCK_CHARACTERS = 2**20
# Each column costs some time in each block, so a wide table's blocks grow to this many lines.
BLOCK_LINES = 200
# The longest line or cell, which is room for a long book or a million numbers.
MAX_LINE = 2**24
# A file that is read whole is refused past these sizes, uncompressed. Its features would take
# several times the room.
MAX_BYTES = 2**32
MAX_LINES = 50_000_000


def read_blocks(path: Path, encoding: str) -> Generator[str, None, None]:
    """Yield the file's text without a byte-order mark. Each line ends in "\\n", however it did."""
    with _opened(path, "rt", encoding) as stream:
        size = BLOCK_CHARACTERS
        block = stream.read(size).removeprefix("\ufeff")
        if "\0" in block[:4]:
            raise ValueError(
                f"This looks like UTF-16 text: pass {option('encoding', 'utf-16-le')} or "
                f"{option('encoding', 'utf-16-be')}."
            )
        while block:
            rest = stream.readline(MAX_LINE)
            if len(rest) == MAX_LINE:
                raise ValueError(
                    f"The line that has {rest[:30]!r} is over the limit of {MAX_LINE:,} characters."
                )
            block += rest
            yield block if block.endswith("\n") else block + "\n"
            line_length = len(block) - block.rfind("\n", 0, -1)
            size = min(max(BLOCK_CHARACTERS, BLOCK_LINES * line_length), MAX_LINE)
            block = stream.read(size)


def split_lines(block: str) -> list[str]:
    """Return a block's lines with their ends. `str.splitlines` would also break at form feeds."""
    return [line + "\n" for line in block.split("\n")[:-1]]


def check_size(path: Path) -> None:
    """Refuse a text file that is too large to hold, before any memory goes to it."""
    if not path.is_file():  # A pipe can be read only once.
        return
    n_bytes, n_lines = path.stat().st_size, 0
    if n_bytes <= MAX_BYTES and (n_bytes > MAX_LINES or path.suffix.lower() in OPENERS):
        n_bytes = 0
        with _opened(path, "rb", None) as stream:
            while n_bytes <= MAX_BYTES and n_lines <= MAX_LINES and (piece := stream.read(2**22)):
                n_bytes += len(piece)
                n_lines += piece.count(b"\n")
                if len(piece) == 2**22 and b"\n" not in piece:
                    break  # The reader will refuse so long a line, or it is the file's last.
    if n_bytes > MAX_BYTES or n_lines > MAX_LINES:
        raise too_large()


def too_large() -> ValueError:
    """Return the error for a file past the limits."""
    return ValueError(
        f"The file is over the limit of {MAX_BYTES / 2**30:g} GB or {MAX_LINES:,} lines, "
        "uncompressed. Train on a sample of it. Predicting takes a file of any length."
    )


@contextmanager
def _opened(path: Path, mode: str, encoding: str | None) -> Iterator[Any]:
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, mode, encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        raise ValueError(
            f"This is not {encoding} text, nor named as a workbook or a Parquet file. If it is "
            f"text, name its encoding, as in {option('encoding', 'cp1252')} or "
            f"{option('encoding', 'utf-16')}."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise ValueError(f"The compressed file is damaged: {error}.") from None
