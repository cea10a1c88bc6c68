"""``wm-svm-scale``."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from widemargin.cli.errors import plain_errors
from widemargin.cli.files import check_outputs
from widemargin.cli.libsvm import Flags, parse_arguments, read_file
from widemargin.io.atomic import atomic_write
from widemargin.io.libsvm.ranges import RangeMap, Ranges
from widemargin.io.libsvm.writer import format_rows
from widemargin.messages import warn
from widemargin.tables.libsvm import BATCH_LINES, IndexedRows

USAGE = """\
Usage: wm-svm-scale [options] data_filename
options:
-l lower : the value that a feature's minimum becomes (default -1)
-u upper : the value that a feature's maximum becomes (default 1)
-y y_lower y_upper : the same for the labels (default: they are not scaled)
-s save_filename : write the ranges to this file
-r restore_filename : scale by the ranges in this file
"""
FLAGS: Flags = {
    "l": (float,),
    "u": (float,),
    "y": (float, float),
    "s": (Path,),
    "r": (Path,),
}


@plain_errors()
def main(arguments: list[str] | None = None) -> None:
    """Print a data file with its features scaled."""
    flags, (path,) = parse_arguments(arguments, FLAGS, range(1, 2), USAGE)
    if "s" in flags and "r" in flags:
        raise ValueError("-s and -r cannot be used together.")
    check_outputs([flags.get("s")], [path])
    rows, labels = read_file(path)
    ranges = _ranges(flags, rows, labels)
    if "s" in flags:
        with atomic_write(flags["s"]) as stream:
            stream.write(ranges.text().encode())
        if 0 in ranges.indices:
            warn(
                "The file uses index 0, which LIBSVM's svm-scale does not scale like the others. "
                f"Restore {flags['s']} only with wm-svm-scale, or number the features from 1."
            )
    if ranges.target is not None:
        labels = ranges.target(labels)

    n_values = 0
    for start in range(0, len(rows), BATCH_LINES):  # Scaled rows may be far less sparse.
        batch = np.arange(start, min(start + BATCH_LINES, len(rows)))
        scaled = ranges.scale(rows[batch]).by_index
        n_values += scaled.nnz
        features = format_rows(scaled, 0, "{:g}")
        sys.stdout.writelines(map(_line, labels[batch].tolist(), features))
    if n_values > 2 * rows.by_index.nnz:
        warn(
            f"Scaling turned {rows.by_index.nnz:,} non-zero values into {n_values:,}. If the "
            "features are sparse and not negative, -l 0 keeps them sparse."
        )


def _ranges(flags: dict[str, Any], rows: IndexedRows, labels: np.ndarray) -> Ranges:
    limits = flags.get("l", -1.0), flags.get("u", 1.0)
    if not all(lower < upper for lower, upper in (limits, flags.get("y", limits))):
        raise ValueError("A lower limit must be below its upper limit.")
    ranges = Ranges.fit(rows, *limits)
    if "r" in flags:
        varying = ranges.indices
        ranges = Ranges.read(flags["r"])
        if len(unseen := np.setdiff1d(varying, ranges.indices)):
            warn(
                f"{flags['r']} has no range for {len(unseen):,} of the features, from index "
                f"{unseen[0]} on. They are scaled to 0."
            )
    if "y" in flags and ranges.target is None:
        if np.isnan(labels).any():
            raise ValueError("-y needs lines with labels.")
        lower, upper = flags["y"]
        ranges = replace(ranges, target=RangeMap(lower, upper, labels.min(), labels.max()))
    return ranges


def _line(label: float, features: str) -> str:
    """As in LIBSVM, a space follows every word."""
    words = ["" if math.isnan(label) else f"{label:.17g}", features]
    return "".join(f"{word} " for word in words if word) + "\n"
