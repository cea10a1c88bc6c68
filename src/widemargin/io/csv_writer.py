"""Writing CSV that a spreadsheet shows as it was written."""

from collections.abc import Iterable, Iterator

import polars as pl

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^\s*[=+\-@]\s*\S|^[\t\r]"
_NUMBER = r"^\s*[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\s*$"
# Other than tabs and line ends, these can take over the terminal that the CSV is printed to.
_CONTROL = r"[\p{Cc}&&[^\t\r\n]]"


def csv_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """The frames as one UTF-8 CSV file with one header, a piece at a time."""
    for at, frame in enumerate(frames):
        if at == 0:
            names = _inert(pl.Series(frame.columns)).to_frame().transpose()
            yield names.write_csv(include_header=False).encode()
        yield pl.DataFrame(map(_inert, frame)).write_csv(include_header=False).encode()


def _inert(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String).str.replace_all(_CONTROL, "\ufffd")
    formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(formula.fill_null(False), cells).alias(cells.name)
