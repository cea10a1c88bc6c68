"""LIBSVM's data format: on each line a label, then pairs of index:value.

Everywhere in widemargin the first column of a matrix is index 1, unless a caller says otherwise
with ``zero_based=True``. What a file happens to contain never changes that.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import dropwhile, islice
from typing import Any

import numpy as np
from scipy import sparse

# The parser takes this many lines at a time, which bounds the memory that a batch needs.
BATCH_LINES = 20_000
# The start of a line is enough to recognise the format, however long the line is.
WORDS_SEEN = 12

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_PAIR = re.compile(r"(\d+|qid):[-+]?([\d.,]+([eE][-+]?\d+)?|nan|inf)", re.I)
_CLOCK_TIME = re.compile(r"\d\d?:[0-5]\d([.,].*)?")
_DECIMAL_COMMA = re.compile(r"\d+:[-+]?\d*,\d+.*")


@dataclass
class IndexedRows:
    """The rows of a LIBSVM file.

    Attributes
    ----------
    by_index : csr_array of shape (n_rows, highest index + 1)
        Column j holds index j, so the first column is empty for a file that counts from 1.
    """

    by_index: sparse.csr_array

    @property
    def matrix(self) -> sparse.csr_array:
        """The rows as a matrix whose first column is index 1."""
        return self.to_matrix()

    def to_matrix(
        self, *, n_features: int | None = None, zero_based: bool = False
    ) -> sparse.csr_array:
        """Return the rows as a matrix.

        Parameters
        ----------
        n_features : int, default=None
            The number of columns. By default the file's highest index is the last.
        zero_based : bool, default=False
            Whether the first column is index 0, rather than 1.
        """
        first_index = 0 if zero_based else 1
        if (self.by_index.indices < first_index).any():
            raise ValueError(
                "This file uses index 0, but the first column of a matrix is index 1. Take "
                "rows.to_matrix(zero_based=True), and pass zero_based=True as well when you "
                "read or write its LIBSVM model."
            )
        needed = self.by_index.shape[1] - first_index
        if n_features is not None and n_features < needed:
            raise ValueError(f"These rows have {needed:,} features, more than {n_features:,}.")
        columns = self.by_index.indices - first_index
        parts = self.by_index.data.copy(), columns, self.by_index.indptr.copy()
        return sparse.csr_array(parts, shape=(len(self), n_features or needed))

    def __len__(self) -> int:
        return self.by_index.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_index.shape

    def __getitem__(self, rows: np.ndarray) -> "IndexedRows":
        return IndexedRows(self.by_index[rows])

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError(
            "The rows of a LIBSVM file go to widemargin.train, or to a model that was read from "
            "LIBSVM. For any other estimator pass X.matrix, whose first column is index 1."
        )


def looks_like_libsvm(lines: list[str]) -> bool:
    """Return whether these lines were meant as LIBSVM's, even if they break its rules.

    Most lines must end in pairs. A table can too, with a time or a score such as 3:1 in its last
    column, so one line must also have two pairs or a number before one, and not only clock times.
    """
    parted = [_labels_and_pairs(line) for line in lines]
    with_features = [(labels, pairs) for labels, pairs in parted if pairs or len(labels) > 1]
    regular = [
        (labels, pairs)
        for labels, pairs in with_features
        if pairs and all(map(_PAIR.fullmatch, pairs))
    ]
    unlike_a_table = any(
        (len(pairs) > 1 or _is_one_number(labels)) and not all(map(_CLOCK_TIME.fullmatch, pairs))
        for labels, pairs in regular
    )
    return unlike_a_table and 2 * len(regular) > len(with_features)


def libsvm_batches(lines: Iterator[str]) -> Iterator[tuple[IndexedRows, np.ndarray]]:
    """Yield rows and their labels, batch by batch. An error gives the line number.

    The first row tells whether the file has labels. If it has none, they are all NaN.
    """
    first_line = 1
    labelled = None
    while batch := list(islice(lines, BATCH_LINES)):
        if labelled is None:
            labelled = _starts_with_a_label(batch)
        if labelled is not None:
            try:
                matrix, labels = _parse(batch, labelled)
            except (ValueError, OverflowError):
                raise _first_error(batch, first_line, labelled) from None
            if len(labels):
                yield IndexedRows(matrix), labels
        first_line += len(batch)
    if labelled is None:
        raise ValueError("The file is empty.")


def stack(parts: Sequence[IndexedRows]) -> IndexedRows:
    """Join batches, each of which is as wide as its own highest index."""
    width = max(part.shape[1] for part in parts)
    for part in parts:
        part.by_index.resize((len(part), width))
    return IndexedRows(sparse.vstack([part.by_index for part in parts], format="csr"))


def _labels_and_pairs(line: str) -> tuple[list[str], list[str]]:
    """Split the start of a line at its first word with a colon."""
    words = line.partition("#")[0].split(maxsplit=WORDS_SEEN)[:WORDS_SEEN]
    pairs = list(dropwhile(lambda word: ":" not in word, words))
    return words[: len(words) - len(pairs)], pairs


def _is_one_number(words: list[str]) -> bool:
    return len(words) == 1 and _NUMBER.fullmatch(words[0]) is not None


def _starts_with_a_label(lines: list[str]) -> bool | None:
    """Return whether the first row has a label, or None if the lines hold no row."""
    for labels, pairs in map(_labels_and_pairs, lines):
        if labels or pairs:
            return bool(labels)
    return None


def _parse(lines: list[str], labelled: bool) -> tuple[sparse.csr_array, np.ndarray]:
    from sklearn.datasets import load_svmlight_file  # Tables need not wait for it.

    if not labelled:  # The parser needs a label.
        lines = [f"0 {line}" if line.partition("#")[0].strip() else line for line in lines]
    matrix, labels = load_svmlight_file(BytesIO("".join(lines).encode()), zero_based=True)
    if not (np.isfinite(matrix.data).all() and np.isfinite(labels).all()):
        raise ValueError("it holds NaN or infinity")
    if not labelled:
        labels = np.full(len(labels), np.nan)
    elif (labels == labels.round()).all() and np.abs(labels).max(initial=0) < 2**53:
        labels = labels.astype(np.int64)
    return sparse.csr_array(matrix), labels


def _first_error(lines: list[str], first_line: int, labelled: bool) -> ValueError:
    """The parser does not say where it stopped, so the lines are halved until one is left."""
    while True:
        half = lines[: (len(lines) + 1) // 2]
        try:
            _parse(half, labelled)
        except (ValueError, OverflowError) as error:
            if len(half) == 1:
                cause = _usual_cause(half[0], labelled) or str(error).rstrip(".")
                return ValueError(
                    f"Line {first_line} is not 'label index:value index:value ...': {cause}. "
                    f"It reads {half[0].strip()[:60]!r}."
                )
            lines = half
        else:
            lines = lines[len(half) :]
            first_line += len(half)


def _usual_cause(line: str, labelled: bool) -> str | None:
    """Name the fault of a line, if it is one that people often make."""
    labels, pairs = _labels_and_pairs(line)
    numbers = " ".join(labels).replace(",", " ").split()
    if any(map(_DECIMAL_COMMA.fullmatch, pairs)):
        return "it has a decimal comma, where LIBSVM's format needs a point"
    if labelled and not labels:
        return "it has no label, although the first row has one"
    if labels and not labelled:
        return "it has a label, although the first row has none"
    if pairs and len(numbers) > 1 and all(map(_NUMBER.fullmatch, numbers)):
        return "it has several labels or a decimal comma, where a model needs one number"
    if pairs and labels and not _is_one_number(labels):
        return "its label is not a number, so number the classes or use a CSV file"
    return None
