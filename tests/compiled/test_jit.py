"""The disk cache saves compiling, and nothing that happens to it breaks a loop."""

import runpy

import numba
import pytest

from widemargin.compiled import jit

SOURCE = """
from widemargin.compiled.jit import loop

@loop()
def double(value):
    return 2 * value
"""


@pytest.fixture
def was_cached(tmp_path, monkeypatch):
    """Return a function that starts a loop afresh, as a new process would, and runs it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "loops.py").write_text(SOURCE)

    def run(value=21):
        double = runpy.run_path(str(tmp_path / "loops.py"))["double"]
        assert double(value) == 2 * value
        return bool(double.stats.cache_hits)

    return run


def test_each_signature_is_compiled_once(was_cached):
    assert [was_cached(value) for value in (1, 0.25, 2, 0.5)] == [False, False, True, True]


@pytest.mark.parametrize("kept", [0, 20, -100])
def test_a_truncated_file_is_replaced(was_cached, tmp_path, kept):
    was_cached()
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:kept])
    assert [was_cached(), was_cached()] == [False, True]


def test_a_change_to_the_source_recompiles(was_cached, tmp_path):
    was_cached()
    (tmp_path / "loops.py").write_text(SOURCE + "# edited")
    jit._sources_digest.cache_clear()
    assert not was_cached()


def test_a_read_only_install_caches_elsewhere(was_cached, tmp_path):
    (tmp_path / "__pycache__").touch()  # unlike a permission, this stops root too
    assert [was_cached(), was_cached()] == [False, True]


def test_loops_run_with_no_writable_folder(was_cached, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    was_cached()
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_is_told_of_compiling_and_only_once(
    was_cached, terminal, capsys, monkeypatch
):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    jit._announce_compiling.cache_clear()
    was_cached(1), was_cached(0.5)
    assert capsys.readouterr().err.count("compiling") == terminal
