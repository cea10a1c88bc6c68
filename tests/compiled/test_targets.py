"""The loops are right on other CPUs. Each test compiles them in a new process, so they are few."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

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
COLD_SEARCH = """
import numpy as np
from sklearn.model_selection import GridSearchCV
import widemargin as wm
from tests import reference
from tests.estimators.family import problem

X, y = problem(wm.SVC, 2500, 30, density=0.1)
parallel, serial = (
    GridSearchCV(wm.SVC(), {"C": [1, 2]}, cv=2, n_jobs=n_jobs, error_score="raise").fit(X, y)
    for n_jobs in (2, 1)
)
np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (parallel, serial)))
assert reference.violation(parallel.best_estimator_, X, y) <= 1e-3
"""


def python(script, **variables):
    paths = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
    environment = {**os.environ, "PYTHONPATH": paths, **variables}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_generic_cpu():
    python(SPARSE_FITS, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="this CPU lacks AVX2")
def test_a_cold_parallel_search_with_avx2_only(tmp_path):
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    python(COLD_SEARCH, NUMBA_CACHE_DIR=str(tmp_path), **target)
    assert {file.suffix for file in tmp_path.rglob("*") if file.is_file()} == {".nbc"}
