"""Files in and out: tables, LIBSVM data and models.

Names load on first use, so that saving a model does not wait for the table readers.
"""

from importlib import import_module
from typing import Any

_HOMES: dict[str, str] = {
    "atomic_write": "atomic",
    "from_sklearn": "sklearn_model",
    "load": "model_file",
    "read_batches": "data",
    "read_data": "data",
    "read_libsvm_model": "libsvm_reader",
    "save": "model_file",
    "to_sklearn": "sklearn_model",
    "write_libsvm_model": "libsvm_writer",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
