"""From a file or a frame to a typed table, and from that to features. Nothing here knows an SVM.

    file --read_data--> Table --Schema.read--> Rows --Encoder.apply--> features
    frame --as_data---^                          \\--Screen, against a Profile

A `Table` holds cells as their source typed them. Training infers a `Schema` from one, fits an
`Encoder` and a `Profile` to its `Rows`, and saves all three. Later tables are read by that schema.
The readers of files are in `widemargin.tables.files`, which predicting from Python never loads.
"""

from widemargin.tables.cells import Cells, Notation
from widemargin.tables.columns import Column, Kind
from widemargin.tables.encoding import Encoder
from widemargin.tables.guides import all_have_digits, level_codes, read_numbers, read_times
from widemargin.tables.identifiers import is_named_id
from widemargin.tables.inputs import Matrix, as_cells, as_data, as_labelled, as_table, as_values
from widemargin.tables.libsvm import IndexedRows
from widemargin.tables.matrices import AnySchema, MatrixSchema, infer_schema
from widemargin.tables.names import find_columns, listed
from widemargin.tables.numbers import NumberFormat
from widemargin.tables.profile import Profile
from widemargin.tables.rows import Rows, Words
from widemargin.tables.schema import Schema
from widemargin.tables.screening import (
    Screen,
    UnfamiliarInputError,
    UnfamiliarInputWarning,
    check_rows,
)
from widemargin.tables.table import Table
from widemargin.tables.target import Label, Target, Task
from widemargin.tables.transformer import TableTransformer

__all__ = [
    "AnySchema",
    "Cells",
    "Column",
    "Encoder",
    "IndexedRows",
    "Kind",
    "Label",
    "Matrix",
    "MatrixSchema",
    "Notation",
    "NumberFormat",
    "Profile",
    "Rows",
    "Schema",
    "Screen",
    "Table",
    "TableTransformer",
    "Target",
    "Task",
    "UnfamiliarInputError",
    "UnfamiliarInputWarning",
    "Words",
    "all_have_digits",
    "as_cells",
    "as_data",
    "as_labelled",
    "as_table",
    "as_values",
    "check_rows",
    "find_columns",
    "infer_schema",
    "is_named_id",
    "level_codes",
    "listed",
    "read_numbers",
    "read_times",
]
