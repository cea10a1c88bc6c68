import numpy as np
import pytest

from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import RBF
from widemargin.runtime import single_threaded_blas
from widemargin.solver import Settings, Status
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.primal import Primal


class WatchedPrimal(Primal):
    """Checks at each step that the Hessian holds just the variables that are marked as in it."""

    fewest_active = np.inf

    def _newton_direction(self, active):
        result = super()._newton_direction(active)
        self.fewest_active = min(self.fewest_active, len(active))
        # Feature 0 is the constant, so this entry is the sum of their spans.
        expected = active.span[active.in_hessian].sum()
        assert self.hessian.gram[0, 0] == pytest.approx(expected, abs=1e-6)
        return result


def test_shrinking_loses_no_variable_of_the_hessian():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 6))
    signs = np.sign(np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=len(X)))
    basis = Basis(LocalData(X).engine(RBF(0.2)), np.arange(200))
    primal = WatchedPrimal(basis, 1.0, Settings(tol=1e-5))
    with single_threaded_blas():
        primal.load(c_svc(np.arange(len(X)), signs).scaled(100.0))
        primal.converge()
    assert primal.status is Status.CONVERGED
    assert primal.fewest_active < len(X) / 10
