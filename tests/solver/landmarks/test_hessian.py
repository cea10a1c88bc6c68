import numpy as np

from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import RBF
from widemargin.solver.landmarks.basis import Basis
from widemargin.solver.landmarks.hessian import Hessian
from widemargin.solver.landmarks.loss import Variables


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
