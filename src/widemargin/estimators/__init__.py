"""The scikit-learn estimators, on top of the solver."""

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.diagnosis import KernelWarning
from widemargin.estimators.landmarks import LandmarkSVC, LandmarkSVR
from widemargin.estimators.one_class import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR

__all__ = [
    "SVC",
    "SVR",
    "KernelWarning",
    "LandmarkSVC",
    "LandmarkSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
]
