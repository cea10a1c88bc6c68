"""``widemargin run``: a script, with widemargin's estimators in place of scikit-learn's.

The script must find the process as ``python SCRIPT.py`` would leave it. So it becomes the module
``__main__`` for good, where pickle looks for its classes. NumPy and scikit-learn are not imported
until the script imports them, because they read their thread limits from the environment then.
"""

import builtins
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from typer import Argument

import widemargin as wm

REPLACED = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")


def run(
    script: Annotated[str, Argument(metavar="SCRIPT.py")],
    arguments: Annotated[list[str] | None, Argument(metavar="[ARGS]")] = None,
) -> None:
    """Run a Python script with widemargin's SVMs in place of scikit-learn's."""
    path = Path(script).absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        sys.exit(f"Error: {script}: {error.strerror}")
    main = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(main).update(__file__=str(path), __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:  # This is multiprocessing's other name for it.
        sys.modules["__mp_main__"] = main
    sys.argv = [script, *(arguments or ())]
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    if "sklearn.svm" in sys.modules:
        wm.patch_sklearn()
    else:
        sys.meta_path.insert(0, _PatchingFinder())
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        traceback = error.__traceback__ and error.__traceback__.tb_next  # It starts in the script.
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1)


class _PatchingFinder:
    """An import hook that loads `sklearn.svm` with a `_PatchingLoader`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "sklearn.svm":
            return None
        specs = (one.find_spec(name, path, target) for one in sys.meta_path if one is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.origin:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec


class _PatchingLoader(SourceFileLoader):
    """Loads `sklearn.svm` such that it gives widemargin's classes.

    They are imported on first use. Importing them here could be circular, since scikit-learn and
    widemargin may both be part way through their own imports.
    """

    def exec_module(self, module: ModuleType) -> None:
        def replacement(name: str) -> Any:
            if name not in REPLACED:
                raise AttributeError(f"module 'sklearn.svm' has no attribute {name!r}")
            return getattr(wm, name)

        super().exec_module(module)
        for name in REPLACED:
            delattr(module, name)
        vars(module).update(__getattr__=replacement, __dir__=lambda: [*vars(module), *REPLACED])
