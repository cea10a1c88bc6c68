"""Machine code on disk, whether it came with the package or was compiled later.

Numba's own cache misses changes to callees in other files, raises on a read-only install or a
truncated file, and shares one index among signatures, which processes that start together
overwrite. Here each *entry* holds one signature in a file of its own, after a checksum. Its name is
a digest of everything that decides its content, so any number of versions can share a folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import sys
import uuid
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

import numba

from widemargin.compiled.jit import internals, levels
from widemargin.compiled.jit.signatures import Signature

# The build puts its entries here.
PACKAGE_FOLDER = Path(__file__).parents[1] / "machine_code"

# The modules that loops are made of, by the names that they are imported by.
_MODULES = {
    f"widemargin.compiled.{path.stem}": path for path in Path(__file__).parents[1].glob("*.py")
}
# These decide how every loop is compiled.
_COMPILER = list(Path(__file__).parent.glob("*.py"))
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Entry(NamedTuple):
    """The machine code of one signature, and the file that holds it."""

    path: Path
    code: bytes


class Cache:
    """The entries of one loop."""

    def __init__(self, function: Any) -> None:
        source = Path(function.__code__.co_filename)
        self.name = f"{source.stem}.{function.__name__}"
        # The sources are read at import, since the files may change while the process runs.
        self.sources = sources_digest(source)

    def file_name(self, signature: Signature, target: levels.CpuTarget) -> str:
        python = EXTENSION_SUFFIXES[0], platform.machine()  # This leaves out the patch version.
        compiler = numba.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT)
        key = self.sources, str(signature), target, python, compiler
        return f"{self.name}.{target.cpu}.{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.nbc"

    def find(self, signature: Signature, targets: list[levels.CpuTarget]) -> Entry | None:
        """Return the first undamaged entry for one of `targets`."""
        for target in targets:
            name = self.file_name(signature, target)
            for folder in folders():
                with contextlib.suppress(OSError):
                    content = (folder / name).read_bytes()
                    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                    if checksum == hashlib.sha256(code).digest():
                        return Entry(folder / name, code)
        return None

    def load(self, signature: Signature) -> bytes | None:
        """Return code that this process can run, or else say that it will be compiled."""
        entry = self.find(signature, levels.USABLE)
        if entry is None:
            announce_compiling()
            return None
        return entry.code

    def save(self, signature: Signature, code: bytes) -> None:
        """Keep code that this process has compiled, if there is anywhere to keep it."""
        folder = writable_folder()
        if folder is None:
            return
        draft = _draft_in(folder)
        try:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(draft, folder / self.file_name(signature, levels.NUMBA_TARGET))
        except OSError:  # A full disk must not end a fit.
            with contextlib.suppress(OSError):
                draft.unlink()


def folders() -> list[Path]:
    """Return the folders that may hold entries, in the order in which they are tried."""
    chosen = [Path(numba.config.CACHE_DIR, "widemargin")] if numba.config.CACHE_DIR else []
    return [*chosen, PACKAGE_FOLDER, internals.user_cache_folder() / "widemargin"]


def writable_folder() -> Path | None:
    """Return the folder that new entries go to."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # Not `tempfile`, which on Windows retries almost for ever in a read-only folder.
            probe = _draft_in(folder)
            probe.touch()
            probe.unlink()
            return folder
    return None


def _draft_in(folder: Path) -> Path:
    return folder / f"{uuid.uuid4().hex}.draft"


@cache
def announce_compiling() -> None:
    """Explain the wait, once in a process."""
    if sys.stderr is None:
        return
    if writable_folder() is None:
        outlook = "Every process will do so, unless NUMBA_CACHE_DIR names a writable folder."
    else:
        outlook = "The result is kept. `widemargin compile` does all of it at once."
    print(
        f"widemargin: compiling the loops that have no machine code for Numba {numba.__version__} "
        "and this CPU, as they are needed. That takes about 20 s for a first fit, and about a "
        f"minute for all features. {outlook}",
        file=sys.stderr,
    )


def sources_digest(module: Path) -> str:
    """Return a digest of a module, of the compiled modules that it depends on, and of this package.

    Editing a loop therefore recompiles only its own module and those that import it. Where there
    are no sources to read, as in a frozen application, the version stands for them.
    """
    try:
        digests = sorted(map(_file_digest, _with_imports(module).union(_COMPILER)))
    except OSError:
        return sys.modules["widemargin"].__version__
    return hashlib.sha256(b"".join(digests)).hexdigest()


@cache
def _file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_text(encoding="utf-8").encode()).digest()


@cache
def _with_imports(module: Path) -> frozenset[Path]:
    """Return a module and the compiled modules that it imports by full name, at any depth."""
    code: Any = SourceFileLoader(module.stem, str(module)).get_code(module.stem)
    imported = (_MODULES[name] for name in code.co_names if name in _MODULES)
    return frozenset([module]).union(*map(_with_imports, imported))
