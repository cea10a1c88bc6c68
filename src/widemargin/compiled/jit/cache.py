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
import re
import sys
import tempfile
import uuid
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, NamedTuple

import numba

from widemargin.compiled.jit import internals, levels
from widemargin.compiled.jit.signatures import Signature

# The build puts its entries here.
PACKAGE_FOLDER = Path(__file__).parents[1] / "machine_code"

_IMPORT_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from (widemargin\.compiled[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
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
        draft = folder / f"{uuid.uuid4().hex}.draft"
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
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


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
    """Return a digest of a module and of the compiled modules that it imports, at any depth.

    Where there are no sources to read, as in a frozen application, the version stands for them.
    """
    digests: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        path = waiting.pop()
        if path not in digests:
            try:
                digests[path], imported = _read_module(path)
            except OSError:
                return sys.modules["widemargin"].__version__
            waiting += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()


@cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of one source file, and the compiled modules that it imports from."""
    source = path.read_text(encoding="utf-8")
    candidates = []
    for module, names in _IMPORT.findall(source):
        stem = _IMPORT_ROOT.joinpath(*module.split("."))
        candidates.append(stem.with_suffix(".py"))
        if stem.is_dir():
            candidates += [stem / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names)]]
    imported = [candidate for candidate in candidates if candidate.is_file()]
    return hashlib.sha256(source.encode()).digest(), imported
