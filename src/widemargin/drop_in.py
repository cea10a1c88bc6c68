"""Replace `sklearn.svm` in code that is not edited.

The linear models here are scikit-learn's own, so that ``import widemargin as svm`` lacks nothing.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from sklearn import svm
from sklearn.svm import LinearSVC, LinearSVR, l1_min_c
from sklearn.svm import _classes as originals  # No patch changes this module.

from widemargin import estimators

__all__ = ["LinearSVC", "LinearSVR", "l1_min_c", "patch_sklearn", "unpatch_sklearn"]

REPLACED = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
# These modules need the real classes: pickles find them in the first, and the others convert them.
LEFT_ALONE = ("sklearn.svm._", "skl2onnx.", "widemargin.")

# Each module that the patch has changed, with the name that it changed there.
_patched: set[tuple[ModuleType, str]] = set()


def patch_sklearn() -> None:
    """Put widemargin's SVC, NuSVC, SVR, NuSVR and OneClassSVM in place of scikit-learn's.

    The names change in `sklearn.svm`, and in every module that has already imported them from it.
    Estimators that exist already, and pickles of them, stay scikit-learn's.
    """
    for name in REPLACED:
        for module in _modules_with(name, getattr(originals, name)):
            setattr(module, name, getattr(estimators, name))
            _patched.add((module, name))


def unpatch_sklearn() -> None:
    """Restore scikit-learn's classes in `sklearn.svm`, and wherever `patch_sklearn` replaced them.

    A module that imported a class while the patch was on keeps widemargin's.
    """
    for module, name in _patched | {(svm, name) for name in REPLACED}:
        if getattr(module, name, None) is getattr(estimators, name):
            setattr(module, name, getattr(originals, name))
    _patched.clear()


def _modules_with(name: str, value: Any) -> Iterator[ModuleType]:
    """Yield the loaded modules in which `name` is `value`."""
    for title, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not f"{title}.".startswith(LEFT_ALONE):
            # Any ordinary access to a lazy module would load it.
            namespace = ModuleType.__getattribute__(module, "__dict__")
            if namespace.get(name) is value:
                yield module
