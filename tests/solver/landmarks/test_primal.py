import numpy as np

from widemargin.engines import LocalData
from widemargin.estimators.formulations import c_svc
from widemargin.kernels import RBF
from widemargin.solver import Settings, Status
from widemargin.solver.landmarks import Task, solve_on_landmarks
from widemargin.solver.landmarks.hessian import Hessian


def test_the_hessian_holds_only_rows_that_are_in_play(monkeypatch):
    random, update, sizes = np.random.default_rng(0), Hessian.update, set()
    X = random.normal(size=(20_000, 6))
    signs = np.sign(np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=len(X)))

    def checked(hessian, variables, width):
        update(hessian, variables, width)
        sizes.add(len(variables))
        # Feature 0 is the constant, so this entry is the weight of all the rows that are counted.
        counted = variables.span[variables.curved].sum()
        np.testing.assert_allclose(hessian.gram[0, 0], counted, atol=1e-6)

    monkeypatch.setattr(Hessian, "update", checked)
    problem = c_svc(np.arange(len(X)), signs).scaled(100.0)
    engine = LocalData(X).engine(RBF(0.2))
    primal = solve_on_landmarks(Task(engine, problem, Settings(tol=1e-5), 200, 1.0, random))
    assert primal.status is Status.CONVERGED
    assert min(sizes) < 1000, "no variables were set aside"
