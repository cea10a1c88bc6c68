"""Exact kernel support vector machines: fast, self-tuning and explained.

Names load on first use, so that ``widemargin --help`` does not wait for scikit-learn.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = ("explain", "features", "io", "kernels", "plot")
_HOMES = {
    "SVC": "estimators",
    "NuSVC": "estimators",
    "SVR": "estimators",
    "NuSVR": "estimators",
    "OneClassSVM": "estimators",
    "LandmarkSVC": "estimators",
    "LandmarkSVR": "estimators",
    "SVCCV": "tuning",
    "SVRCV": "tuning",
    "train": "recipe",
    "save": "io",
    "load": "io",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
