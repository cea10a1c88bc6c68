"""Parquet files, whose columns keep their types."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from widemargin.tables.files.text import MAX_BYTES, MAX_LINES, too_large
from widemargin.tables.inputs import as_cells
from widemargin.tables.names import check_width
from widemargin.tables.table import Table

# A batch has about this many cells, and at least so many rows.
BATCH_CELLS = 500_000
BATCH_ROWS = 100


def parquet_batches(path: Path, whole: bool) -> Iterator[Table]:
    """Yield the rows in batches. A file that will be held `whole` must be within the limits."""
    try:
        with path.open("rb") as stream, pyarrow.parquet.ParquetFile(stream) as file:
            n_rows, n_columns = file.metadata.num_rows, len(file.schema_arrow)
            if n_rows == 0:
                raise ValueError("The file has column names but no rows.")
            check_width(n_columns)
            if whole and (n_rows > MAX_LINES or 8 * n_rows * n_columns > MAX_BYTES):
                raise too_large()
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            first_row = 1
            size = max(BATCH_CELLS // n_columns, BATCH_ROWS)
            for batch in file.iter_batches(size, use_threads=False):
                lines = np.arange(first_row, first_row + len(batch))
                columns = map(as_cells, batch.columns, batch.schema.names)
                # pandas saves its index last, where it would be taken for the target.
                ordered = sorted(columns, key=lambda cells: cells.name not in index)
                yield Table(replace(cells, lines=lines) for cells in ordered)
                first_row += len(batch)
    except pa.ArrowException as error:
        raise ValueError(f"This is not a Parquet file that can be read: {error}") from None
