import numpy as np

from widemargin.engines import LocalData
from widemargin.estimators.formulations import epsilon_svr
from widemargin.kernels import RBF
from widemargin.solver import Settings
from widemargin.solver.basis import Basis
from widemargin.solver.landmarks import choose_landmarks
from widemargin.solver.primal import Primal


def test_landmarks_go_where_the_function_is_wrong():
    x = np.linspace(0, 20, 400)
    bumps = np.exp(-4 * (x - 6) ** 2) - np.exp(-4 * (x - 15) ** 2)
    basis = Basis(LocalData(x[:, None]).engine(RBF(4.0)), np.array([0, 399]))
    primal = Primal(basis, 1.0, Settings())
    primal.load(epsilon_svr(np.arange(400), bumps, 0.05))
    primal.converge()
    chosen = choose_landmarks(primal, 2, np.random.default_rng(0))
    np.testing.assert_allclose(np.sort(x[chosen]), [6, 15], atol=0.5)
