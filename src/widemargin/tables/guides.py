"""Any column read as groups, times or weights, which guide training without being features."""

import numpy as np

from widemargin.tables.cells import Cells, Mark, as_text
from widemargin.tables.dates import DateFormat
from widemargin.tables.inference import holds_dates
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.spelling import Spelling, is_vague


def level_codes(cells: Cells) -> np.ndarray:
    """Return a whole number for each cell, equal for equal values, and -1 where it is missing."""
    cells = cells.blanked(cells.notation.missing)
    if cells.dtype_kind != "O":
        codes = np.unique(cells.data, return_inverse=True)[1]
        return np.where(cells.data != cells.data, -1, codes)
    keys, codes = Spelling.infer(cells).read(cells)
    ranks = np.argsort(np.argsort(np.array(keys, object)))
    gaps = [key == "" or is_vague(key) for key in keys]
    return np.where(gaps, -1, ranks)[codes]


def read_times(cells: Cells, mark: Mark | None = None) -> np.ndarray:
    """Return dates as days or numbers as they are, and NaN for any other cell."""
    if cells.floats is not None or not holds_dates(cells):
        return read_numbers(cells, mark)
    days = DateFormat.infer(cells).read(cells)
    return np.where(np.isinf(days), np.nan, days)


def read_numbers(cells: Cells, mark: Mark | None = None) -> np.ndarray:
    """Return the numbers, and NaN for any other cell. `mark` is that of the other columns."""
    cells = cells.blanked(cells.notation.missing)
    values = NumberFormat.infer(cells, mark).read(cells)
    return np.where(np.isinf(values), np.nan, values)


def all_have_digits(cells: Cells) -> bool:
    """Return whether each cell that is not empty has a digit, as codes do and words do not."""
    if cells.dtype_kind in "iuf":
        return True
    return all(any(map(str.isdigit, text)) for text in cells.parsed(as_text) if text)
