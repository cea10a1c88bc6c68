"""Kernels: scalar maps of a base metric, and their algebra."""

from widemargin.kernels.base import Kernel, MetricKernel
from widemargin.kernels.standard import RBF, Linear, Polynomial, Sigmoid

__all__ = ["RBF", "Kernel", "Linear", "MetricKernel", "Polynomial", "Sigmoid"]
