"""Every switch of the ablation names real thresholds, and ends its route."""

import numpy as np
import pytest

from benchmarks import ablate
from benchmarks.workloads import Workload, checkerboard
from widemargin.solver import Route


@pytest.fixture(autouse=True)
def one_fit(monkeypatch):
    monkeypatch.setattr(ablate, "REPEAT_SECONDS", 1e-9)


@pytest.mark.parametrize("switch", ablate.SWITCHES)
def test_a_switch_leaves_the_predictions(switch):
    workload = Workload(lambda: checkerboard(1000, noise=0.1), {"C": 100, "gamma": 4})
    data, thresholds = workload.load(), ablate.SWITCHES[switch][1]
    on, off = (ablate.timed_fit(workload, data, **each)[1] for each in ({}, thresholds))
    assert np.mean(on.predict(data.X_test) == off.predict(data.X_test)) >= 0.99
    if switch in ("batch", "float32", "shrinking"):
        assert on._routes - off._routes >= {Route(switch)}
