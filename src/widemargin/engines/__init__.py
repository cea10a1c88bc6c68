"""Where kernel values are computed. Nothing above this layer reads the data itself."""

from widemargin.engines.array_api.data import ArrayData, array_data
from widemargin.engines.array_api.device import DeviceRows
from widemargin.engines.base import Coefficients, Engine
from widemargin.engines.cpu.buffers import padded, staggered
from widemargin.engines.cpu.precomputed import (
    PRECOMPUTED,
    count_rows,
    stored_bytes,
    stored_if_cheaper,
    take_rows,
)
from widemargin.engines.data import Data, LocalData
from widemargin.engines.linear_model import Weights
from widemargin.engines.location import is_dask, is_on_device, on_host, together

__all__ = [
    "PRECOMPUTED",
    "ArrayData",
    "Coefficients",
    "Data",
    "DeviceRows",
    "Engine",
    "LocalData",
    "Weights",
    "array_data",
    "count_rows",
    "is_dask",
    "is_on_device",
    "on_host",
    "padded",
    "staggered",
    "stored_bytes",
    "stored_if_cheaper",
    "take_rows",
    "together",
]
