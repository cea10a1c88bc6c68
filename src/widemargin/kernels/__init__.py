"""Kernels: scalar maps of a base metric, and their algebra."""

from widemargin.kernels.base import (
    Kernel,
    LengthScaled,
    MetricKernel,
    OnColumns,
    Product,
    Scaled,
    Sum,
)
from widemargin.kernels.distance import (
    RBF,
    Chi2,
    Exponential,
    GammaExponential,
    Laplacian,
    Log,
    Matern,
    Periodic,
    Power,
    RationalQuadratic,
)
from widemargin.kernels.dot import Exponentiated, Linear, Polynomial, Sigmoid
from widemargin.kernels.overlap import MinMax, Tanimoto
from widemargin.kernels.sequences import GappedKmer
from widemargin.kernels.warped import Warped

__all__ = [
    "RBF",
    "Chi2",
    "Exponential",
    "Exponentiated",
    "GammaExponential",
    "GappedKmer",
    "Kernel",
    "Laplacian",
    "LengthScaled",
    "Linear",
    "Log",
    "Matern",
    "MetricKernel",
    "MinMax",
    "OnColumns",
    "Periodic",
    "Polynomial",
    "Power",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Tanimoto",
    "Warped",
]
