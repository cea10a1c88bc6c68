"""The lines of a text file, which may be compressed."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_lines(path: Path, encoding: str) -> Generator[str, None, None]:
    """Yield the file's lines, whatever their ends, without a byte-order mark."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as stream:
            yield stream.readline().removeprefix("\ufeff")
            yield from stream
    except UnicodeError:
        raise ValueError(
            f"This is not {encoding} text, nor named as a workbook or a Parquet file. If it is "
            "text, name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise ValueError(f"The compressed file is damaged: {error}.") from None
