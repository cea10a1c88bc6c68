import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import RBF
from widemargin.runtime import single_threaded_blas
from widemargin.solver import Settings, Status
from widemargin.solver.basis import Basis
from widemargin.solver.primal import Hessian, Primal, Variables


class WatchedPrimal(Primal):
    """Checks at each step that the Hessian holds just the variables that are marked as in it."""

    min_active = np.inf

    def _newton_direction(self, active):
        result = super()._newton_direction(active)
        self.min_active = min(self.min_active, len(active))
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
    assert primal.min_active < len(X) / 10


random = np.random.default_rng(0)
SIGNS = np.sign(random.normal(size=60))
VALUES = random.normal(size=60)
PROBLEM = c_svc(np.arange(60), SIGNS).scaled(3.0)


def test_the_loss_is_the_hinge_and_suitable_coefficients_close_the_gap():
    margins = SIGNS * VALUES
    variables = Variables.of(PROBLEM, SIGNS - VALUES, 3 * SIGNS * (margins < 1))
    assert variables.loss(unit=1) == pytest.approx(3 * np.maximum(1 - margins, 0).sum())
    assert variables.complementarity() == pytest.approx(0)
    assert Variables.of(PROBLEM, SIGNS - VALUES).complementarity() == pytest.approx(
        variables.loss(1)
    )


@pytest.mark.parametrize("width", [1, 0.01])
def test_the_line_search_minimises_the_huber_loss(width):
    moves = 0.05 * (SIGNS + VALUES)

    def objective(length):
        shortfall = np.maximum(1 - SIGNS * (VALUES + length * moves) + width / 2, 0)
        huber = np.where(shortfall < width, shortfall**2 / (2 * width), shortfall - width / 2)
        return 3 * huber.sum() + 0.2 * length**2 / 2

    variables = Variables.of(PROBLEM, SIGNS - VALUES)
    variables.fraction = np.clip(variables.positions(width), 0, 1)
    length = variables.line_search(width, moves, -variables.coefficients() @ moves, curvature=0.2)
    assert length == pytest.approx(minimize_scalar(objective).x, rel=1e-5)


def test_updates_follow_the_variables_that_enter_and_leave_the_zone():
    random, rows = np.random.default_rng(0), np.arange(400)
    basis = Basis(LocalData(random.normal(size=(400, 3))).engine(RBF(0.5)), rows[:20])
    features = next(basis.features(rows))[1].copy()
    problem = c_svc(rows, np.where(rows % 2, 1.0, -1.0)).scaled(random.uniform(1, 2, 400))
    variables, hessian = Variables.of(problem, np.zeros(400)), Hessian(basis, 1.5)
    for n_changed in 400, 10, 390, 0:
        variables.fraction[:n_changed] = random.choice([0, 0.4, 1], n_changed)
        hessian.update(variables, width=0.5)
        expected = features * variables.span * (variables.fraction == 0.4) @ features.T
        np.testing.assert_allclose(np.tril(hessian.gram), np.tril(expected), atol=1e-9)
