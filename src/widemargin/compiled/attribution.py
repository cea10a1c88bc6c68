"""The two loops behind explanations: Shapley shares, and the largest terms of a sum.

A *player* is a feature or a group of features. If a kernel is a product of one factor for each
player, u at the row and v at a background row, then player j's Shapley share of it is

    (u[j] − v[j]) ∫₀¹ ∏_{l ≠ j} (t u[l] + (1 − t) v[l]) dt.

The integrand is a polynomial, so Gauss–Legendre quadrature is exact. At each node, a running
product from the left and one from the right give every player's integrand without a division.
Each lane of a vector holds one centre.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widemargin.compiled.elementary import exp2
from widemargin.compiled.jit import Array1D, Array2D, Array3D, Strided2D, inner, loop
from widemargin.compiled.metrics import add_terms
from widemargin.compiled.vectors import (
    add_to,
    fma,
    lanes_of,
    largest,
    load,
    load_splat,
    maximum,
    splat,
    store,
)

# Up to this many players, bounding a shorter rule's error costs more than it saves.
ALWAYS_EXACT = 12


class Factors(NamedTuple):
    """A player's factor is 2 ** Σ rate × metric(x, centre), over its run of columns."""

    starts: Array1D[np.intp]
    metrics: Array1D[np.intp]
    rates: Array1D[np.float64]


class Rules(NamedTuple):
    """Quadrature rules on [0, 1], end to end and growing. The last is exact for all the players."""

    starts: Array1D[np.intp]
    nodes: Array1D[np.float64]
    weights: Array1D[np.float64]
    tolerance: float  # of one share, for a coefficient of 1


class Buffers(NamedTuple):
    """Scratch memory. Each array has a vector for each player."""

    at_rows: Array2D[np.float64]  # u, for each row in turn
    shares: Array2D[np.float64]  # for each row in turn
    at_background: Array2D[np.float64]  # v
    work: Array2D[np.float64]  # WORK vectors for each player that moves
    moving: Array1D[np.intp]


# A player's `work` vectors are v, u − v, the product so far and the sum so far. WORK counts them.
START, STEP, LEFT, OTHER_LEFT, INTEGRAL, WORK = range(6)


@inner
def _fill(
    factors: Factors, X: np.ndarray, row: int, centres: np.ndarray, lane: int, out: np.ndarray
) -> None:
    starts, metrics, rates = factors
    zero = splat(X, 0)
    for player in range(len(starts) - 1):
        exponent = zero
        for column in range(starts[player], starts[player + 1]):
            x, z = load_splat(X, row, column), load(centres, column, lane)
            (term,) = add_terms(metrics[column], x, (z,), (zero,))
            exponent = fma(term, splat(X, rates[column]), exponent)
        store(out, player, 0, exp2(exponent))


@inner
def _choose_rule(rules: Rules, work: np.ndarray, count: int) -> int:
    """Return the shortest rule that is exact, or provably within the tolerance.

    On [−1, 1] the integrand is ∏ m (1 + s r), with m = (u + v) / 2 and r = (u − v) / (u + v).
    Where |s| ≤ R it is at most ∏ m × exp(R |Σ r| + R² Σ r² / 2), and a function so bounded on the
    Bernstein ellipse ρ, of half-width R, has a Gauss error that falls as ρ ** (−2 nodes).
    """
    size, drift, spread = math.inf, 0.0, 0.0
    if count > ALWAYS_EXACT:
        zero, half, least = splat(work, 0), splat(work, 0.5), splat(work, 1e-300)
        product, total, squares = splat(work, 1), zero, zero
        for at in range(0, WORK * count, WORK):
            half_step = load(work, at + STEP, 0) * half
            middle = load(work, at + START, 0) + half_step
            ratio = half_step / maximum(middle, least)
            product, total, squares = product * middle, total + ratio, fma(ratio, ratio, squares)
        spread = largest(squares)
        widest = min(math.sqrt(spread), 1.0)
        drift = largest(maximum(total, zero - total)) + widest + 1e-9
        size = math.log((6 * widest * largest(product) + 1e-300) / rules.tolerance)
    for rule in range(len(rules.starts) - 1):
        n = rules.starts[rule + 1] - rules.starts[rule]
        if 2 * n >= count:
            return rule
        if count > ALWAYS_EXACT:
            rho = max(2.0, 8 * n / (drift + math.sqrt(drift * drift + 8 * n * spread)))
            reach = (rho + 1 / rho) / 2
            if size + reach * (drift + reach * spread / 2) < 2 * n * math.log(rho):
                return rule
    return len(rules.starts) - 2


@inner
def _integrate(rules: Rules, work: np.ndarray, count: int) -> None:
    """Add each player's integral to the work array, taking the nodes two at a time.

    The loop is bound by its loads and stores, most of which two nodes can share.
    """
    rule = _choose_rule(rules, work, count)
    stop = rules.starts[rule + 1]
    for node in range(rules.starts[rule], stop, 2):
        # The last node of an odd rule is paired with itself, at a weight of zero.
        other = min(node + 1, stop - 1)
        s, t = splat(work, rules.nodes[node]), splat(work, rules.nodes[other])
        at_s = splat(work, rules.weights[node])
        at_t = splat(work, rules.weights[other] * (other - node))
        for at in range(0, WORK * count, WORK):
            start, step = load(work, at + START, 0), load(work, at + STEP, 0)
            store(work, at + LEFT, 0, at_s)
            store(work, at + OTHER_LEFT, 0, at_t)
            at_s, at_t = at_s * fma(s, step, start), at_t * fma(t, step, start)
        at_s, at_t = splat(work, 1), splat(work, 1)
        for at in range(WORK * (count - 1), -1, -WORK):
            start, step = load(work, at + START, 0), load(work, at + STEP, 0)
            total = fma(load(work, at + LEFT, 0), at_s, load(work, at + INTEGRAL, 0))
            store(work, at + INTEGRAL, 0, fma(load(work, at + OTHER_LEFT, 0), at_t, total))
            at_s, at_t = at_s * fma(s, step, start), at_t * fma(t, step, start)


@loop()
def add_shares(
    factors: Factors,
    rules: Rules,
    X: Array2D[np.float64],
    background: Array2D[np.float64],
    differs: Array3D[np.bool_],
    centres: Array2D[np.float64],
    coefficients: Array2D[np.float64],
    buffers: Buffers,
) -> None:
    """Add to ``buffers.shares`` each row's shares, summed over the background but not the lanes.

    `centres` is (columns, centres) and `coefficients` (1, centres), both in whole vectors.
    ``differs[row, background row, player]`` is False where the player has nothing to change.
    """
    at_rows, shares, at_background, work, moving = buffers
    n_players = differs.shape[2]
    for lane in range(0, centres.shape[1], lanes_of(centres)):
        for row in range(len(X)):
            _fill(factors, X, row, centres, lane, at_rows[row * n_players :])
        for other in range(len(background)):
            _fill(factors, background, other, centres, lane, at_background)
            for row in range(len(X)):
                common, count, first = load(coefficients, 0, lane), 0, row * n_players
                for player in range(n_players):
                    v = load(at_background, player, 0)
                    if differs[row, other, player]:
                        store(work, WORK * count + START, 0, v)
                        store(work, WORK * count + STEP, 0, load(at_rows, first + player, 0) - v)
                        store(work, WORK * count + INTEGRAL, 0, splat(work, 0))
                        moving[count] = player
                        count += 1
                    else:
                        common = common * v
                _integrate(rules, work, count)
                for k in range(count):
                    share = load(work, WORK * k + STEP, 0) * load(work, WORK * k + INTEGRAL, 0)
                    add_to(shares, first + moving[k], 0, share * common)


@inner
def _replace_least(
    sizes: np.ndarray, entries: np.ndarray, row: int, size: float, entry: int
) -> None:
    """Put a term in place of the root of a row's heap, and let it sink."""
    at, width = 0, sizes.shape[1]
    while 2 * at + 1 < width:
        child = 2 * at + 1
        child += child + 1 < width and sizes[row, child + 1] < sizes[row, child]
        if sizes[row, child] >= size:
            break
        sizes[row, at], entries[row, at] = sizes[row, child], entries[row, child]
        at = child
    sizes[row, at], entries[row, at] = size, entry


@loop()
def keep_largest(
    similarities: Strided2D[np.float64],
    terms: tuple[Array1D[np.intp], Array1D[np.intp], Array1D[np.float64]],
    outputs: Array1D[np.intp],
    totals: Array1D[np.float64],
    sizes: Array2D[np.float64],
    entries: Array2D[np.intp],
) -> None:
    """Sum each row's terms into `totals`, and keep the largest in `sizes` and `entries`.

    `similarities` is (centres, rows), and `terms` a CSC matrix in which each row takes the column
    that `outputs` names. `sizes` starts at −1; `entries` receives positions among the terms.
    """
    starts, centres, coefficients = terms
    first = 0
    while first < len(outputs):
        output, last = outputs[first], first
        while last < len(outputs) and outputs[last] == output:
            last += 1
        for entry in range(starts[output], starts[output + 1]):
            centre, coefficient = np.uintp(centres[entry]), coefficients[entry]
            for row in range(np.uintp(first), np.uintp(last)):
                term = coefficient * similarities[centre, row]
                totals[row] += term
                if abs(term) > sizes[row, 0]:
                    _replace_least(sizes, entries, row, abs(term), entry)
        first = last
