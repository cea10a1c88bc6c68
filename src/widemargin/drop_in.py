"""Standing in for `sklearn.svm` in code that is not edited.

The linear models here are scikit-learn's own, so that ``import widemargin as svm`` lacks nothing.
"""

import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from sklearn import svm
from sklearn.svm import LinearSVC, LinearSVR, l1_min_c

from widemargin import estimators

__all__ = ["LinearSVC", "LinearSVR", "l1_min_c", "patch_sklearn", "unpatch_sklearn"]

REPLACED = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
# These modules need the real classes: pickles find them in the first, and the others convert them.
LEFT_ALONE = ("sklearn.svm._", "skl2onnx.", "widemargin.")

# While the patch is on, these hold scikit-learn's classes and the modules that had imported them.
_originals: dict[str, type] = {}
_patched: set[tuple[ModuleType, str]] = set()


def patch_sklearn() -> None:
    """Put widemargin's SVC, NuSVC, SVR, NuSVR and OneClassSVM in place of scikit-learn's.

    The names change in `sklearn.svm`, and in every module that has already imported them from it.
    Estimators that exist already, and pickles of them, stay scikit-learn's.
    """
    for name in REPLACED:
        original = _originals.setdefault(name, getattr(svm, name))
        for module in _modules_with(name, original):
            setattr(module, name, getattr(estimators, name))
            _patched.add((module, name))


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, also in the libraries that were imported while it was on."""
    for name, original in _originals.items():
        for module in _modules_with(name, getattr(estimators, name)):
            if (module, name) in _patched or not _may_import_widemargin(module):
                setattr(module, name, original)
    _originals.clear()
    _patched.clear()


def _modules_with(name: str, value: Any) -> Iterator[ModuleType]:
    """Yield the loaded modules in which `name` is `value`."""
    for title, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not f"{title}.".startswith(LEFT_ALONE):
            # Any ordinary access to a lazy module would load it.
            namespace = ModuleType.__getattribute__(module, "__dict__")
            if namespace.get(name) is value:
                yield module


def _may_import_widemargin(module: ModuleType) -> bool:
    try:
        return "widemargin" in inspect.getsource(module)
    except (OSError, TypeError):  # An interactive session has no source.
        return True
