"""Finding the table in the rows of a sheet: its header, and what around it is not data."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise, zip_longest
from statistics import median_high

import polars as pl

from widemargin.recipe.inputs import listed, plain_name, unnamed

# Tuples of strings escape the garbage collector, which spent a third of the time on lists.
Cells = tuple[str, ...]
Line = tuple[int, Cells]  # With its number, as an editor or spreadsheet shows it.

# The header is looked for among this many rows that are not empty.
HEAD_ROWS = 100
# Cells are Python strings until their batch is full, so this bounds the memory: about 30 MB.
BATCH_CELLS = 400_000

_BLANK = " \t\xa0-–—"  # A row of dashes is a rule, or the units of columns that have none.
_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s*", re.I)
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|mean|average):?\s*", re.I)
_UNIT = re.compile(r"\s*([(\[].*[)\]]|units?)\s*", re.I)


def table_batches(lines: Iterator[Line], header: bool | None) -> Iterator[pl.DataFrame]:
    """Yield the table in batches of text cells, null where empty.

    Titles above the header, empty rows, nameless empty columns, a row of units under the header,
    repeats of the header and a closing row of totals are left out. `header` says whether the
    columns have names, where None goes by the cells.
    """
    lines = (line for line in lines if "".join(line[1]).strip(_BLANK))
    head = list(islice(lines, HEAD_ROWS))
    if not head:
        raise ValueError("The file is empty.")
    start = _first_row([cells for _, cells in head])
    number, first = head[start]
    body = [cells for _, cells in head[start + 1 :]]
    if header is None:
        header = _is_header(first, body)
    columns = islice(zip_longest(first, *body, fillvalue=""), len(first))
    used = [any(map(str.strip, column)) for column in columns]
    if header:
        names = _names(first, used)
        start += 2 if _is_units(body) else 1
        # Files that were joined end to end each bring their header.
        data: Iterator[Line] = (line for line in chain(head[start:], lines) if line[1] != first)
    else:
        names = dict(enumerate(unnamed(len(first) if used[-1] else len(first) - 1)))
        data = chain(head[start:], lines)
    rows = _without_totals(data, [row[0] for row in body[:-1]])
    size = max(BATCH_CELLS // len(first), 100)
    empty = True
    while batch := list(islice(rows, size)):
        yield _frame(batch, names, number)
        empty = False
    if empty:
        raise ValueError("The file has column names but no rows.")


def _first_row(rows: list[Cells]) -> int:
    """Titles and notes fill fewer cells than the table's rows, and than the header under them."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    typical = median_high(filled)
    start = next(at for at, count in enumerate(filled) if count >= typical)
    has_numbers = any(map(_NUMBER.fullmatch, rows[start]))
    if start and filled[start - 1] == filled[start] - 1 and not rows[start - 1][0].strip():
        return start - 1  # The header of a saved index is blank.
    if start and has_numbers and filled[start - 1] > max(typical / 2, 2):
        return start - 1  # Some other name is blank, or the first row has gaps.
    return start


def _is_header(first: Cells, body: list[Cells]) -> bool:
    """A row of data has numbers wherever the rows below it have; a header need not."""
    numeric = [at for at, cell in enumerate(first) if _NUMBER.fullmatch(cell)]
    number_columns = _number_columns(body, len(first))
    if any(at not in numeric and not _is_missing(first[at]) for at in number_columns):
        return True
    if not numeric:  # In a table of words, the cells of a row of data come again further down.
        others = [row for row in body if row != first]
        return not all(
            any(row[at : at + 1] == (cell,) for row in others) for at, cell in enumerate(first)
        )
    # Years, positions and wavelengths are names too, and rise in even steps.
    values = pl.Series([first[at].strip() for at in numeric]).cast(pl.Float64, strict=False)
    steps = {round(b - a, 6) for a, b in pairwise(values.fill_null(0))}
    return len(numeric) > 2 and len(steps) == 1 and steps.pop() > 0


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in ("", "?", "na", "nan", "n/a", "null")


def _number_columns(rows: list[Cells], width: int) -> list[int]:
    columns = islice(zip_longest(*rows[:20], fillvalue=""), width)
    return [
        at
        for at, cells in enumerate(columns)
        if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
    ]


def _is_units(body: list[Cells]) -> bool:
    """Whether the first row has no number but a unit such as "(kg)" or "mm" over some numbers."""
    if len(body) < 3 or any(map(_NUMBER.fullmatch, body[0])):
        return False
    numeric = _number_columns(body[1:], len(body[0]))
    filled = [at for at, cell in enumerate(body[0]) if cell.strip(_BLANK)]
    later = {cell for row in body[1:] for cell in row}
    # A row of data with all its numbers missing would share a label or a "NA" with other rows.
    return any(at in numeric for at in filled) and all(
        body[0][at] not in later
        and not _is_missing(body[0][at])
        and (at in numeric or _UNIT.fullmatch(body[0][at]))
        for at in filled
    )


def _names(header: Cells, used: list[bool]) -> dict[int, str]:
    names = {
        at: plain_name(" ".join(cell.split())) or f"unnamed {at + 1}"
        for at, cell in enumerate(header)
        if used[at]
    }
    repeated = [name for name, count in Counter(names.values()).items() if count > 1]
    if repeated:
        raise ValueError(
            f"More than one column is called {listed(repeated)}. Rename them, or pass --no-header "
            "if the first row is data."
        )
    return names


def _without_totals(lines: Iterator[Line], first_cells: list[str]) -> Iterator[Line]:
    last = None
    for line in lines:
        if last:
            yield last
        last = line
    if last and _TOTAL.fullmatch(last[1][0]) and first_cells and last[1][0] not in first_cells:
        warnings.warn(f"Line {last[0]} holds totals, so it is left out.", stacklevel=2)
    elif last:
        yield last


def _frame(batch: list[Line], names: dict[int, str], first_line: int) -> pl.DataFrame:
    width = max(names) + 1
    for number, cells in batch:
        if len(cells) < width or (len(cells) > width and "".join(cells[width:]).strip()):
            raise ValueError(
                f"Line {number} has {len(cells)} cells, where the table that starts on line "
                f"{first_line} has {width}. It begins with {cells[0][:40]!r}."
            )
    columns = list(zip(*(cells for _, cells in batch), strict=False))
    for at in set(range(width)) - set(names):
        if "".join(columns[at]).strip():
            raise ValueError(f"Column {at + 1} has values but no name on line {first_line}.")
    frame = pl.DataFrame([pl.Series(name, columns[at], pl.String) for at, name in names.items()])
    return frame.select(pl.all().replace("", None))
