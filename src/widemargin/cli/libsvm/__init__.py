"""``wm-svm-train``, ``wm-svm-predict`` and ``wm-svm-scale``, which stand in for LIBSVM's programs.

They take the same flags and files, and print the lines that scripts such as ``grid.py`` parse.
This module holds what the three share: parsing flags, reading data files, and scoring.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from widemargin.cli.files import blame
from widemargin.tables.libsvm import IndexedRows, libsvm_batches, stack

# For each flag's letter, the types of the values that follow it.
Flags = Mapping[str, tuple[type, ...]]


def parse_arguments(
    arguments: list[str] | None, flags: Flags, n_files: range, usage: str
) -> tuple[dict[str, Any], list[Path]]:
    """Return each flag's value and the files, or end with the usage as LIBSVM's programs do.

    The usual parsers cannot read ``-w-1 5``, in which the flag's name carries a label.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    given: dict[str, Any] = {}
    while words and words[0].startswith("-"):
        name = words.pop(0)[1:]
        kinds = flags.get("w" if name.startswith("w") else name)
        if kinds is None:
            print(f"Unknown option: -{name}", file=sys.stderr)
            _end_with(usage)
        if len(words) < len(kinds):
            _end_with(usage)
        values = [_convert(words.pop(0), kind, name) for kind in kinds]
        if name.startswith("w"):  # LIBSVM multiplies the weights of a label that is repeated.
            values[0] *= given.get(name, 1.0)
        given[name] = values[0] if len(values) == 1 else tuple(values)
    if len(words) not in n_files:
        _end_with(usage)
    return given, [Path(word) for word in words]


def read_batches(path: Path) -> Iterator[tuple[IndexedRows, np.ndarray]]:
    """Yield a data file's rows and labels, a batch at a time."""
    with open(path, encoding="utf-8-sig") as lines, blame(path):
        yield from libsvm_batches(lines)


def read_file(path: Path) -> tuple[IndexedRows, np.ndarray]:
    """Return all the rows and labels of a data file."""
    rows, labels = zip(*read_batches(path), strict=True)
    return stack(rows), np.concatenate(labels)


def regression_scores(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Return the mean squared error and the squared correlation, which is NaN for a constant."""
    error = np.mean((predicted - truth) ** 2)
    covariance = np.mean((truth - truth.mean()) * (predicted - predicted.mean()))
    variances = truth.var() * predicted.var()
    return error, covariance**2 / variances if variances else np.nan


def _convert(word: str, kind: type, name: str) -> Any:
    try:
        return kind(word)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise ValueError(f"-{name} takes {wanted}, not {word!r}.") from None


def _end_with(usage: str) -> NoReturn:
    print(usage, end="")
    sys.exit(1)
