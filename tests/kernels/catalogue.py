"""Every kernel beside its formula, written naively for one pair of rows."""

import math

import numpy as np
from scipy.special import gamma as gamma_function
from scipy.special import kv

from widemargin import kernels as k

WIDTH = 24
LENGTHS = np.linspace(0.5, 3, WIDTH)


def r(x, z):
    return math.dist(x, z)


def matern(gamma, nu):
    def formula(x, z):
        t = math.sqrt(2 * nu) * gamma * r(x, z)
        return 2 ** (1 - nu) / gamma_function(nu) * t**nu * kv(nu, t) if t else 1.0

    return k.Matern(gamma=gamma, nu=nu), formula


def chi2(x, z):
    return sum((a - b) ** 2 / (a + b) for a, b in zip(x, z, strict=True) if a + b)


def ratio(shared, together):
    return shared / together if together else 1.0


class Wave(k.MetricKernel):
    """A kernel as a user would add it."""

    metric = "manhattan"

    def __init__(self, width=2.0):
        self.width = width

    def map(self, values, xp):
        return xp.cos(values / self.width)


def bent(x):
    """The features that the kernel called "warped" sees."""
    features = np.array(x, float)
    features[1] *= 2 if x[1] < 0 else 1
    features[-1] = np.interp(x[-1], [-101, -1, 0.5], [-103, -3, 1.5])
    return features


CATALOGUE = {
    "linear": (k.Linear(), lambda x, z: x @ z),
    "polynomial": (k.Polynomial(3, 0.2, 1.5), lambda x, z: (0.2 * x @ z + 1.5) ** 3),
    "polynomial-negative": (k.Polynomial(2, 0.2, -1), lambda x, z: (0.2 * x @ z - 1) ** 2),
    "sigmoid": (k.Sigmoid(0.1, -0.5), lambda x, z: math.tanh(0.1 * x @ z - 0.5)),
    "exponentiated": (k.Exponentiated(0.1), lambda x, z: math.exp(0.1 * x @ z)),
    "rbf": (k.RBF(0.2), lambda x, z: math.exp(-0.2 * r(x, z) ** 2)),
    "rbf-width": (k.RBF(sigma=2), lambda x, z: math.exp(-(r(x, z) ** 2) / 8)),
    "laplacian": (k.Laplacian(0.2), lambda x, z: math.exp(-0.2 * abs(x - z).sum())),
    "chi2": (k.Chi2(0.2), lambda x, z: math.exp(-0.2 * chi2(x, z))),
    "tanimoto": (k.Tanimoto(), lambda x, z: ratio(x @ z, x @ x + z @ z - x @ z)),
    "minmax": (k.MinMax(), lambda x, z: ratio(np.minimum(x, z).sum(), np.maximum(x, z).sum())),
    "periodic": (k.Periodic(0.3), lambda x, z: math.exp(-0.3 * (np.sin(x - z) ** 2).sum())),
    "periodic-2": (
        k.Periodic(0.3, period=2),
        lambda x, z: math.exp(-0.3 * (np.sin(np.pi * (x - z) / 2) ** 2).sum()),
    ),
    "exponential": (k.Exponential(0.4), lambda x, z: math.exp(-0.4 * r(x, z))),
    "gamma-exponential": (
        k.GammaExponential(0.4, g=0.3),
        lambda x, z: math.exp(-0.4 * r(x, z) ** 0.6),
    ),
    "rational": (k.RationalQuadratic(0.3), lambda x, z: 1 / (1 + 0.3 * r(x, z) ** 2)),
    "rational-general": (
        k.RationalQuadratic(0.3, beta=2.5, g=0.4),
        lambda x, z: (1 + 0.3 * r(x, z) ** 0.8) ** -2.5,
    ),
    **{f"matern-{nu}": matern(0.4, nu) for nu in (0.3, 0.5, 1, 1.5, 2.5, 7.2)},
    "power": (k.Power(), lambda x, z: -r(x, z)),
    "power-general": (k.Power(0.8), lambda x, z: -(r(x, z) ** 1.6)),
    "log": (k.Log(0.5), lambda x, z: -math.log1p(0.5 * r(x, z) ** 2)),
    "log-general": (k.Log(0.5, g=0.5), lambda x, z: -math.log1p(0.5 * r(x, z))),
    "sum": (
        k.RBF(0.2) + 0.5 * k.Linear(),
        lambda x, z: math.exp(-0.2 * r(x, z) ** 2) + 0.5 * x @ z,
    ),
    "conditional-sum": (
        k.Power() * 2 + k.Exponential(),
        lambda x, z: -2 * r(x, z) + math.exp(-r(x, z)),
    ),
    "product": (
        (k.Laplacian(0.1) + k.Linear()) * k.Exponential(0.4),
        lambda x, z: (math.exp(-0.1 * abs(x - z).sum()) + x @ z) * math.exp(-0.4 * r(x, z)),
    ),
    "length-scales": (
        k.RBF(0.2).with_length_scale(LENGTHS),
        lambda x, z: math.exp(-0.2 * r(x / LENGTHS, z / LENGTHS) ** 2),
    ),
    "columns": (
        (k.Periodic().on([5, 0]) * k.Exponential().on(-1) + k.Linear()).with_length_scale(2),
        lambda x, z: (
            math.exp(-(np.sin((x - z)[[0, 5]] / 2) ** 2).sum() - abs(x - z)[-1] / 2) + x @ z / 4
        ),
    ),
    "warped": (
        k.Warped(
            k.RBF(0.2) + k.Laplacian(0.1), [-1, 1], [[-1, 0.5], [0, 0]], [[1, 3, 0], [2, 9, 1]]
        ),
        lambda x, z: (
            math.exp(-0.2 * r(bent(x), bent(z)) ** 2)
            + math.exp(-0.1 * abs(bent(x) - bent(z)).sum())
        ),
    ),
    "own": (Wave(), lambda x, z: math.cos(abs(x - z).sum() / 2)),
}


def naive(formula, X, Y):
    return np.array([[formula(x, z) for z in Y] for x in X])


def rows(kernel, count, density=1.0, seed=0):
    """Random rows that the kernel accepts."""
    random = np.random.default_rng(seed)
    X = 0.7 * random.normal(size=(count, WIDTH)) * (random.random((count, WIDTH)) < density)
    return abs(X) if isinstance(kernel, k.Chi2 | k.MinMax) else X
