"""From a file or a data frame to typed columns, and from those to features. No SVM is involved.

    file --read_data--> Table --Schema.read--> Rows --Encoder.apply--> features
    frame --as_data---^                          \\--DriftMonitor, against a Profile

A `Table` holds cells as their source typed them. A `TableTransformer` infers a `Schema` from one,
and fits an `Encoder` and a `Profile` to its `Rows`. Later tables are read by that schema. The
readers of files are in `widemargin.tables.files`, which predicting from Python never loads.
"""

from widemargin.tables.cells import Cells, Notation
from widemargin.tables.columns import Column
from widemargin.tables.drift import DriftMonitor, UnfamiliarInputError, UnfamiliarInputWarning
from widemargin.tables.encoding import Encoder
from widemargin.tables.inputs import Matrix, as_cells, as_data, as_labelled, as_table, as_values
from widemargin.tables.names import find_columns, listed
from widemargin.tables.rows import Rows, Words
from widemargin.tables.schema import AnySchema, MatrixSchema, Schema, infer_schema
from widemargin.tables.table import Table
from widemargin.tables.target import Label, Target, Task
from widemargin.tables.transformer import TableTransformer

__all__ = [
    "AnySchema",
    "Cells",
    "Column",
    "DriftMonitor",
    "Encoder",
    "Label",
    "Matrix",
    "MatrixSchema",
    "Notation",
    "Rows",
    "Schema",
    "Table",
    "TableTransformer",
    "Target",
    "Task",
    "UnfamiliarInputError",
    "UnfamiliarInputWarning",
    "Words",
    "as_cells",
    "as_data",
    "as_labelled",
    "as_table",
    "as_values",
    "find_columns",
    "infer_schema",
    "listed",
]
