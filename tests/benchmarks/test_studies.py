import numpy as np
import pytest
from joblib import parallel_config

import widemargin as wm
from benchmarks import studies


@pytest.mark.parametrize("scaler", [False, True])
def test_both_sides_run_the_same_study(monkeypatch, scaler):
    monkeypatch.setattr(studies, "N_PERMUTATIONS", 4)
    data = studies.generated(30, 40)
    with parallel_config(backend="sequential"):
        ours, theirs = (
            studies.permutations(data, library, scaler) for library in (wm, studies.SKLEARN)
        )
    assert len(ours) == 4
    np.testing.assert_allclose(ours, theirs, atol=1.01 / 30)
