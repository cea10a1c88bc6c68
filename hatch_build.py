"""The build hook, which compiles every loop and puts the machine code into the wheel.

WIDEMARGIN_CPUS chooses what is compiled: ``all`` of the platform's levels, only the one for
``this`` machine, or ``none``. By default an install gets ``this``, and any other wheel ``all``.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import psutil
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        editable = version == "editable"
        default = "this" if editable or _is_being_installed() else "all"
        cpus = os.environ.get("WIDEMARGIN_CPUS", default)
        if cpus not in ("all", "this", "none"):
            raise ValueError(f"WIDEMARGIN_CPUS must be all, this or none, not {cpus!r}.")
        if cpus == "none":
            return

        sys.path.insert(0, str(Path(self.root, "src")))
        from widemargin.compiled.jit import ahead, cache, levels

        targets = [level.target for level in levels.LEVELS] if cpus == "all" else levels.USABLE[:1]
        self.app.display_info(f"Compiling the loops for {', '.join(t.cpu for t in targets)}")
        paths = ahead.compile_all(targets)
        if editable:
            return  # The entries already lie where the package looks for them.

        folder = f"widemargin/compiled/{cache.PACKAGE_FOLDER.name}"
        build_data["force_include"] |= {str(path): f"{folder}/{path.name}" for path in paths}
        build_data["pure_python"] = False
        build_data["infer_tag"] = True
        # The manylinux images set this. The code links to no library, so it needs no repair.
        if "AUDITWHEEL_PLAT" in os.environ:
            python = f"cp{sys.version_info.major}{sys.version_info.minor}"
            build_data["tag"] = f"{python}-{python}{sys.abiflags}-{os.environ['AUDITWHEEL_PLAT']}"


def _is_being_installed() -> bool:
    """Whether ``pip install`` or the like asked for the wheel, which builders are not told."""
    try:
        return "install" in psutil.Process(os.getppid()).cmdline()
    except psutil.Error:
        return False
