"""Machine code is found on disk, and nothing that happens to it there breaks a loop."""

import ast
import importlib
import itertools
import os
import signal
import stat
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest

from widemargin.compiled.jit import cache, internals, levels

SOURCE = """
from widemargin.compiled.jit import Array1D, Real, loop

@loop()
def first(values: Array1D[Real]) -> float:
    return values[0]
"""
NUMBERS = itertools.count()


@pytest.fixture
def was_cached(tmp_path, monkeypatch):
    """Return a function that starts a loop afresh, as a new process would, and runs it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "PACKAGE_FOLDER", tmp_path / "package")
    monkeypatch.setattr(internals, "user_cache_folder", lambda: tmp_path / "home")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    name = f"loops{next(NUMBERS)}"

    def run(dtype=np.float64, source=SOURCE):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        cache._file_digest.cache_clear()
        sys.modules.pop(name, None)
        first = importlib.import_module(name).first
        assert first(np.array([7, 8], dtype)) == 7
        return bool(first.stats.cache_hits)

    return run


def test_each_signature_is_compiled_once(was_cached):
    dtypes = [np.float32, np.float64] * 2
    assert [was_cached(dtype) for dtype in dtypes] == [False, False, True, True]


@pytest.mark.parametrize("kept", [0, 20, -100])
def test_a_truncated_file_is_replaced(was_cached, tmp_path, kept):
    was_cached()
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:kept])
    assert [was_cached(), was_cached()] == [False, True]


def test_versions_of_the_source_share_a_folder(was_cached):
    sources = [SOURCE, SOURCE + "# edited"] * 2
    assert [was_cached(source=source) for source in sources] == [False, False, True, True]


def test_another_numba_compiles_again(was_cached, monkeypatch):
    was_cached()
    monkeypatch.setattr(numba, "__version__", "0.1")
    assert not was_cached()


def test_code_for_another_cpu_is_not_loaded(was_cached, monkeypatch):
    was_cached()
    monkeypatch.setattr(levels, "USABLE", [levels.CpuTarget("another", "")])
    assert not was_cached()


def test_a_digest_follows_the_imports_and_nothing_else(tmp_path, monkeypatch):
    names = "caller", "callee", "constants", "unrelated"
    modules = {f"widemargin.compiled.{name}": tmp_path / f"{name}.py" for name in names}
    monkeypatch.setattr(cache, "_MODULES", modules)
    (tmp_path / "caller.py").write_text("from widemargin.compiled.callee import (\n    f,\n)\n")
    (tmp_path / "callee.py").write_text("import widemargin.compiled.constants\n")
    digests = []
    for edited in "constants", "unrelated", "constants":
        (tmp_path / f"{edited}.py").write_text(f"VALUE = {len(digests)}")
        cache._file_digest.cache_clear()
        digests.append(cache.sources_digest(tmp_path / "caller.py"))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("path", cache._MODULES.values(), ids=lambda path: path.stem)
def test_compiled_modules_import_each_other_as_the_digest_expects(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.level or "compiled" in node.module):
            assert (
                cache._MODULES.get(node.module) in cache._with_imports(path)
                or ".jit" in node.module
            )


def test_ctrl_c_while_code_is_compiled_does_not_stop_the_compiler(was_cached, monkeypatch, request):
    def press_and_go_on():
        monkeypatch.setattr(cache, "announce_compiling", lambda: None)
        signal.raise_signal(signal.SIGINT)

    # A shell starts a background job with SIGINT ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(cache, "announce_compiling", press_and_go_on)
    with pytest.raises(KeyboardInterrupt):
        was_cached()
    assert was_cached()


def test_a_folder_that_refuses_files_is_tried_once(was_cached, tmp_path, monkeypatch):
    """On Windows such a folder passes `os.access`, which makes `tempfile` try name after name."""
    refused, real_open = [], os.open

    def refuse(path, *arguments, **options):
        if "package" in Path(path).parts:
            refused.append(path)
            raise PermissionError
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    assert cache.writable_folder() == tmp_path / "home" / "widemargin"
    assert len(refused) == 1
    assert not list((tmp_path / "home" / "widemargin").iterdir())


def test_a_read_only_install_caches_elsewhere(was_cached, tmp_path):
    (tmp_path / "package").touch()  # Unlike a permission, this stops root too.
    assert [was_cached(), was_cached()] == [False, True]


def test_entries_are_read_where_nothing_can_be_written(was_cached, monkeypatch):
    was_cached()
    monkeypatch.setattr(cache, "writable_folder", lambda: None)
    assert was_cached()


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_other_users_can_read_an_entry(was_cached, tmp_path):
    umask = os.umask(0o022)
    try:
        was_cached()
    finally:
        os.umask(umask)
    (file,) = tmp_path.rglob("*.nbc")
    assert file.stat().st_mode & stat.S_IROTH


def test_a_full_disk_leaves_a_working_loop_and_no_file(was_cached, tmp_path, monkeypatch):
    def fill_the_disk(path, _):
        path.touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    was_cached()
    assert not list((tmp_path / "package").iterdir())


def test_compiling_is_announced_once_and_loading_never(was_cached, capsys):
    cache.announce_compiling.cache_clear()
    was_cached(np.float32), was_cached(np.float64)
    assert capsys.readouterr().err.count("The result is kept") == 1
    cache.announce_compiling.cache_clear()
    was_cached()
    assert not capsys.readouterr().err
    cache.announce_compiling()


def test_with_no_writable_folder_loops_run_and_say_so(was_cached, tmp_path, capsys):
    (tmp_path / "package").touch()
    (tmp_path / "home").touch()
    cache.announce_compiling.cache_clear()
    was_cached()
    assert "Every process will do so" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.nbc"))
