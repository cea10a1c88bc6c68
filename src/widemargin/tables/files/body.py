"""What stands among and under a table's rows without being one: rules, headers, totals."""

from collections.abc import Iterator, Sequence

import numpy as np

from widemargin.messages import warn
from widemargin.tables.files.header import Header
from widemargin.tables.files.totals import CLOSING_ROWS, Totals
from widemargin.tables.table import Table

_RULES = frozenset(dash * length for dash in "-=" for length in range(2, 81))
_GAPS = frozenset({"", "-", "–", "—"}) | _RULES


def data_rows(batches: Iterator[Table], header: Header | None, keep_empty: bool) -> Iterator[Table]:
    """Yield the batches without rules, repeats of the header, closing totals and empty rows.

    With `keep_empty`, the rows of gaps or dashes above the last filled one stay, since each is owed
    an answer. Only a rule that underlines the header does not.
    """
    totals = Totals()
    held = None
    n_rows = 0
    for batch in batches:
        empty = _rows_among(batch, [_GAPS] * len(batch.cells))
        dropped = empty & (not keep_empty)
        if held is None and len(batch):
            dropped[0] |= empty[0] and any(cells.text(0) in _RULES for cells in batch.cells)
        if header and header.cells:  # Files that were joined end to end each bring their header.
            dropped |= _rows_among(batch, [{header.cells[at]} for at in header.names])
        is_short = np.count_nonzero(~dropped & ~empty) <= CLOSING_ROWS
        batch = batch[~dropped] if dropped.any() else batch
        if held is not None and is_short:  # The closing rows must all be in the last batch.
            batch = Table.concatenate([held, batch])
        elif held is not None and len(held):
            totals.add(held)
            n_rows += len(held)
            yield held
        held = batch
    if held is not None:
        filled = np.flatnonzero(~_rows_among(held, [_GAPS] * len(held.cells)))
        held = _without_closing_rows(held, filled, totals)
    if held is not None and len(held):
        yield held
    elif not n_rows:
        raise ValueError("The file has column names but no rows.")


def _without_closing_rows(table: Table, filled: np.ndarray, totals: Totals) -> Table:
    closing = totals.find(table, filled[-CLOSING_ROWS:])
    if closing is not None and table.lines is not None:
        below = " and what is under it" if closing < filled[-1] else ""
        warn(f"Line {table.lines[closing]} holds totals, so the table ends before it{below}.")
        filled = filled[filled < closing]
    end = filled[-1] + 1 if len(filled) else 0
    return table if end == len(table) else table[:end]


def _rows_among(table: Table, texts: Sequence[frozenset[str] | set[str]]) -> np.ndarray:
    """Return whether each row has, in every column, one of that column's texts."""
    found = table.cells[0].among(texts[0])
    for cells, allowed in zip(table.cells[1:], texts[1:], strict=True):
        if not found.any():
            break
        found = found & cells.among(allowed)
    return found
