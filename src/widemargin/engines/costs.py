"""What kernel values cost, in nanoseconds on one typical core.

The solver and the engines choose between routes by these estimates and never by a clock, so a fit
repeats bit for bit. Only their ratios matter, and those only to within a factor of about two.
"""

from __future__ import annotations

# One value read from a matrix in memory, and one from a user's Python function.
STORED_VALUE = 2.0
FUNCTION_VALUE = 10.0
# A float32 step of a traced formula: an addition or a product, and a division or a function.
PLAIN_STEP = 0.05
FUNCTION_STEP = 0.2
# One leaf's map in NumPy, where it could not be traced.
NUMPY_LEAF = 3.0
# Float64 has half the lanes, and its functions need longer series.
FLOAT64_FACTOR = 2.2

# One vector operation of a tile, for each of its float32 lanes.
_OPERATION = 0.02
# The operations of the scalar map and the sum.
_MAP_OPERATIONS = 12
# The operations that sparse columns take however few they are: the norms, and the loop's branches.
SPARSE_OPERATIONS = 3.0
# The operations of one entry in a frequent column, whose load no two rows share.
SPARSE_ENTRY = 2.2
# The pass over the inverted index, apart from the nanosecond that each match takes.
_INDEX_PASS = 1.0
# Converting a value of a dense matrix to a layout, and converting an entry of a sparse one.
CONVERTED_VALUE = 1.0
CONVERTED_ENTRY = 3.0
# One entry of a sparse row times one weight of a linear model, in SciPy.
SPARSE_WEIGHT = 0.5
# The linear kernel's product reads each row once from memory, with no vector lanes to share.
LINEAR_ROW_FACTOR = 8.0

# Comparing two words of DNA, among all the pairs and among those that an index has selected.
WORD_PAIR = 0.05
INDEXED_WORD_PAIR = 0.2
# Listing a word in that index.
INDEXED_WORD = 15.0
# One entry of the table of all words in its convolution, and one access to a random entry.
TABLE_ENTRY = 8.0
TABLE_ACCESS = 4.0

# A call of a GPU: a few dozen launches, and the wait for the result.
DEVICE_CALL = 300e3
# A task's round trip through Dask's scheduler.
ROUND_TRIP = 30e6
# One byte of rows that the driver of a cluster fetches and lays out.
FETCHED_BYTE = 3.0


def tile_value(
    metric: str, expanded: bool, n_dense: int, entries: float | None, matches: float | None
) -> float:
    """Return the cost of one float32 value from the compiled tiles.

    A row has so many `entries` in frequent columns, and two rows so many `matches` in rare ones.
    Each is None if the layout has no such columns.
    """
    per_column = 8 if metric == "chi2" else 1 if expanded else 1.3
    operations = _MAP_OPERATIONS + n_dense * per_column
    if entries is not None:
        operations += SPARSE_OPERATIONS + SPARSE_ENTRY * entries
    return _OPERATION * operations + (0 if matches is None else _INDEX_PASS + matches)


def device_value(width: int, n_passes: int, float64: bool) -> float:
    """Return the cost of one value on a GPU, which takes a matrix product and some passes.

    The rates are from data sheets: 10 TFLOP/s, and a terabyte a second.
    """
    return (0.04 * n_passes + 2e-4 * width) * (3 if float64 else 1)


def device_linear_row(width: int) -> float:
    """Return the cost of reading one row on a GPU."""
    return 0.01 * width
