"""Where kernel values are computed. Nothing above this layer reads the data itself.

`base` has the interface. `cpu`, `array_api` and `dask` each implement it, and `data` chooses.
"""

from widemargin.compiled.products import Coefficients
from widemargin.compiled.vectors import padded, staggered
from widemargin.engines.array_api.data import ArrayData, array_data
from widemargin.engines.array_api.device import DeviceRows
from widemargin.engines.base import Engine
from widemargin.engines.cpu.fused import tiler_of
from widemargin.engines.cpu.precomputed import PRECOMPUTED, stored_bytes, stored_if_cheaper
from widemargin.engines.data import (
    Data,
    LocalData,
    is_dask,
    is_on_device,
    on_host,
    persist_together,
)
from widemargin.engines.heuristics import EngineHeuristics
from widemargin.engines.linear_model import LinearWeights
from widemargin.engines.wide import MAX_GRAM_ROWS, WideData, with_gram_matrix

__all__ = [
    "MAX_GRAM_ROWS",
    "PRECOMPUTED",
    "ArrayData",
    "Coefficients",
    "Data",
    "DeviceRows",
    "Engine",
    "EngineHeuristics",
    "LinearWeights",
    "LocalData",
    "WideData",
    "array_data",
    "is_dask",
    "is_on_device",
    "on_host",
    "padded",
    "persist_together",
    "staggered",
    "stored_bytes",
    "stored_if_cheaper",
    "tiler_of",
    "with_gram_matrix",
]
