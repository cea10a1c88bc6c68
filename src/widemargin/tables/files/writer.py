"""Writing CSV that a spreadsheet shows as it was written."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.tables.table import Table

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"^\s*[=+\-@]\s*\S|^[\t\r]"
_NUMBER = r"^\s*[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\s*$"
# Other than tabs and line ends, these can take over the terminal that the CSV is printed to.
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x{9f}]"


def csv_chunks(tables: Iterable[Table]) -> Iterator[bytes]:
    """Yield the tables as one UTF-8 CSV file with one header, a piece at a time."""
    for at, table in enumerate(tables):
        if at == 0:
            yield _joined(_written(pa.array(table.columns)), ",")
        columns = [_written(cells.to_arrow()) for cells in table.cells]
        yield _joined(pc.binary_join_element_wise(*columns, ",", null_handling="replace"), "\n")


def _joined(texts: Any, separator: str) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    return pc.binary_join(whole, separator)[0].as_buffer().to_pybytes() + b"\n"


def _written(column: Any) -> Any:
    """Return a column as the text of its cells."""
    texts = column.cast(pa.string())
    if column.type not in (pa.string(), pa.large_string()):
        return texts
    encoded = texts.dictionary_encode()
    texts = pc.replace_substring_regex(encoded.dictionary, _CONTROL, "\ufffd")
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _NUMBER))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    texts = pc.if_else(pc.match_substring_regex(texts, r'[",\r\n]'), in_quotes, texts)
    return texts.take(encoded.indices)
