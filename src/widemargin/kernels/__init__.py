"""Kernels: scalar maps of a base metric, and their algebra."""

from widemargin.kernels.algebra import Product, Scaled, Sum
from widemargin.kernels.base import Kernel, MetricKernel
from widemargin.kernels.decaying import RBF, Chi2, Laplacian, Periodic
from widemargin.kernels.dot import Exponentiated, Linear, Polynomial, Sigmoid
from widemargin.kernels.radial import (
    Exponential,
    GammaExponential,
    Log,
    Matern,
    Power,
    RationalQuadratic,
)
from widemargin.kernels.views import LengthScaled, OnColumns
from widemargin.kernels.warped import Warped

__all__ = [
    "RBF",
    "Chi2",
    "Exponential",
    "Exponentiated",
    "GammaExponential",
    "Kernel",
    "Laplacian",
    "LengthScaled",
    "Linear",
    "Log",
    "Matern",
    "MetricKernel",
    "OnColumns",
    "Periodic",
    "Polynomial",
    "Power",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Warped",
]
