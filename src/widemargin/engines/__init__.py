"""Where kernel values are computed. Nothing above this layer reads the data itself."""

from widemargin.engines.base import Engine
from widemargin.engines.data import Data, LocalData
from widemargin.engines.given import PRECOMPUTED, count_rows, take_rows
from widemargin.engines.weights import Weights

__all__ = ["PRECOMPUTED", "Data", "Engine", "LocalData", "Weights", "count_rows", "take_rows"]
