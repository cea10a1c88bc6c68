import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from widemargin.estimators.formulations import c_svc
from widemargin.solver.landmarks.loss import Variables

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
