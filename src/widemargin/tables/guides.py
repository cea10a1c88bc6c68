"""Any column read as groups or as times, which is what a split of the rows can follow."""

import numpy as np

from widemargin.tables.cells import Cells, Mark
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
    cells = cells.blanked(cells.notation.missing)
    is_date = cells.floats is None and holds_dates(cells)
    form = DateFormat.infer(cells) if is_date else NumberFormat.infer(cells, mark)
    values = form.read(cells)
    return np.where(np.isinf(values), np.nan, values)
