"""The best code that a CPU can run is chosen, and the loops are right on other CPUs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from widemargin.compiled.jit import levels
from widemargin.compiled.jit.levels import AVX2, AVX512, BASELINE, CpuTarget

ROOT = Path(__file__).parents[2]
SPARSE_FITS = """
import numpy as np
import widemargin as wm
from tests import reference
from tests.estimators.family import problem

for n_rows, width, density in (100, 3, 1), (1100, 30, 0.1), (400, 700, 0.01):
    X, y = problem(wm.SVR, n_rows, width, density=density)
    model = wm.SVR().fit(X, y)
    assert reference.violation(model, X, y) <= 1e-3
    np.testing.assert_allclose(model.predict(X), reference.decisions(model, X, X)[:, 0], atol=1e-9)
"""
ONE_LOOP = """
import numpy as np
from widemargin.compiled.jit import Array1D, loop

@loop()
def first(values: Array1D[np.float64]) -> float:
    return values[0]

assert first(np.array([7.0])) == 7
"""


on_x86 = pytest.mark.skipif(AVX2 not in levels.LEVELS, reason="this is not x86-64")


def python(script, **variables):
    paths = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
    environment = {**os.environ, "PYTHONPATH": paths, **variables}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )


def cpu_without(*lacking):
    features = (f"-{name}" if name in lacking else f"+{name}" for name in AVX512.extensions)
    return CpuTarget("some", ",".join(features))


@on_x86
def test_no_level_is_chosen_for_a_cpu_that_lacks_any_of_its_extensions():
    assert levels.best_level(cpu_without()) is AVX512
    for name in AVX512.extensions:
        assert levels.best_level(cpu_without(name)) is (
            BASELINE if name in AVX2.extensions else AVX2
        )
    assert levels.best_level(CpuTarget("unknown", "")) is BASELINE


@on_x86
def test_llvm_reports_on_every_extension_that_a_level_needs():
    assert AVX512.extensions <= levels.HOST.enabled() | levels.HOST.disabled()


def test_a_level_is_built_with_its_own_vector_width():
    assert [levels.best_level(level.target) for level in levels.LEVELS] == list(levels.LEVELS)


def test_a_named_target_that_this_cpu_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(levels, "HOST", cpu_without("avx512f"))
    monkeypatch.setattr(levels, "NUMBA_TARGET", AVX512.target)
    with pytest.raises(RuntimeError, match="asks for avx512f, which this CPU lacks"):
        levels.require_runnable_target.__wrapped__()


def test_disabling_numba_gets_a_clear_message():
    result = python("import widemargin.compiled.jit", NUMBA_DISABLE_JIT="1")
    assert "ImportError: widemargin cannot run with NUMBA_DISABLE_JIT=1" in result.stderr


def test_a_generic_cpu():
    result = python(SPARSE_FITS, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert result.returncode == 0, result.stderr


def test_processes_that_compile_together_leave_one_sound_entry(tmp_path):
    (tmp_path / "cold.py").write_text(ONE_LOOP)
    script = f"import runpy; runpy.run_path({str(tmp_path / 'cold.py')!r})"

    def start(_):
        return python(script, NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(2) as pool:
        assert [result.returncode for result in pool.map(start, range(2))] == [0, 0]
    assert [file.suffix for file in (tmp_path / "widemargin").iterdir()] == [".nbc"]
    later = start(None)
    assert (later.returncode, later.stderr) == (0, "")
