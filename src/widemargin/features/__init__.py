"""Transformers that make a kernel's higher-dimensional space explicit."""

from widemargin.features.landmark_map import LandmarkMap
from widemargin.features.series import PolynomialMap, TaylorMap

__all__ = ["LandmarkMap", "PolynomialMap", "TaylorMap"]
