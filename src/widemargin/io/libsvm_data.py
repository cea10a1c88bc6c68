"""The reader of LIBSVM's data format: a label, then index:value pairs, on each line."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import islice

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from widemargin.recipe.inputs import IndexedRows

BATCH_LINES = 20_000

_LINE = re.compile(r"\s*([-+.\d][-+.\deE]*\s+)?(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?")


def looks_like_libsvm(lines: list[str]) -> bool:
    """Whether any of the lines is in LIBSVM's format."""
    return any(_LINE.fullmatch(line.rstrip()) for line in lines)


def libsvm_batches(lines: Iterator[str]) -> Iterator[tuple[IndexedRows, pl.Series]]:
    """Yield rows and their labels, batch by batch. An error gives the line number."""
    first_line, empty = 1, True
    while batch := list(islice(lines, BATCH_LINES)):
        try:
            matrix, labels = _parse(batch)
        except (ValueError, OverflowError):
            raise _first_error(batch, first_line) from None
        first_line += len(batch)
        if len(labels):
            empty = False
            whole = (labels == labels.round()).all() and np.abs(labels).max() < 2**53
            yield IndexedRows(matrix), pl.Series("label", labels.astype(int) if whole else labels)
    if empty:
        raise ValueError("The file is empty.")


def stack(parts: Sequence[IndexedRows]) -> IndexedRows:
    """Join batches, each of which is as wide as its own highest index."""
    width = max(part.shape[1] for part in parts)
    for part in parts:
        part.matrix.resize((len(part), width))
    return IndexedRows(sparse.vstack([part.matrix for part in parts], format="csr"))


def _parse(lines: list[str]) -> tuple[sparse.csr_array, np.ndarray]:
    matrix, labels = load_svmlight_file(BytesIO("".join(lines).encode()), zero_based=True)
    if not (np.isfinite(matrix.data).all() and np.isfinite(labels).all()):
        raise ValueError("it holds NaN or infinity")
    return sparse.csr_array(matrix), labels


def _first_error(lines: list[str], first_line: int) -> ValueError:
    """The parser does not say where it stopped, so the lines are halved until one is left."""
    while True:
        half = lines[: (len(lines) + 1) // 2]
        try:
            _parse(half)
        except (ValueError, OverflowError) as error:
            if len(half) == 1:
                return ValueError(
                    f"Line {first_line} is not 'label index:value index:value ...': "
                    f"{str(error).rstrip('.')}. It reads {half[0].strip()[:60]!r}."
                )
            lines = half
        else:
            lines = lines[len(half) :]
            first_line = first_line + len(half)
