"""The loops behind explanations: Shapley values in two ways, and the largest terms of a sum.

The features form d groups. Suppose that a kernel is a product of one factor for each group, which
is u[j] at the row and v[j] at a background row.

**By quadrature.** The kernel's Shapley value for group j is

    (u[j] − v[j]) ∫₀¹ ∏_{l ≠ j} (t u[l] + (1 − t) v[l]) dt.

The integrand is a polynomial, so Gauss–Legendre quadrature is exact. At each node, a running
product from the left and one from the right give every group's integrand without a division. That
costs about d² operations for each row, centre and background row. Each lane holds one centre.

**By subsets.** A subset S of the groups has the value U(S) W(S), where U(S) = ∏_{j ∈ S} u[j] and
W(S) is the background's mean of ∏_{j ∉ S} v[j]. Up to a constant that is the same for all groups,
the Shapley value of j is

    Σ_{S ∋ j} a(|S|) U(S) W(S),    a(s) = (s − 1)! (d − s − 1)! / (d − 1)!  for 0 < s < d, else 0.

The constant follows from their sum, which is U(all) − W(∅). With the groups cut into two halves,
a W is a matrix with a row for each subset of the first half, and U is an outer product. Multiplying
that matrix from either side gives all the sums, for 2 · 2^d operations for each row and centre,
whatever the size of the background. Centres that are equal in the first half, as many are in a
table's categories, are summed first and need only one of the two products. Each lane holds a row.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.compiled.elementary import exp2
from widemargin.compiled.jit import Array1D, Array2D, Array3D, Strided2D, inline, inner, loop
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

# Up to this many groups, bounding a shorter rule's error costs more than it saves.
MAX_ALWAYS_EXACT = 12
# For fewer centres than this, summing them first costs more than the second product that it saves.
MIN_SHARING_CENTRES = 3


class Factors(NamedTuple):
    """A group's factor is 2 ** Σ rate × metric(x, centre), over its run of columns."""

    starts: Array1D[np.intp]
    metrics: Array1D[np.intp]
    rates: Array1D[np.float64]


class Rules(NamedTuple):
    """Quadrature rules on [0, 1], end to end and growing. The last is exact for all the groups."""

    starts: Array1D[np.intp]
    nodes: Array1D[np.float64]
    weights: Array1D[np.float64]
    tolerance: float  # of one value, for a coefficient of 1


class QuadratureBuffers(NamedTuple):
    """The scratch memory of `add_by_quadrature`. Each array has a vector for each group."""

    at_rows: Array2D[np.float64]  # u, for each row in turn
    values: Array2D[np.float64]  # for each row in turn
    at_background: Array2D[np.float64]  # v
    work: Array2D[np.float64]  # WORK vectors for each group that differs
    differing: Array1D[np.intp]


# A group's `work` vectors are v, u − v, the product so far and the sum so far. WORK counts them.
START, STEP, LEFT, OTHER_LEFT, INTEGRAL, WORK = range(6)


@inline
def _factor(
    factors: Factors, group: int, X: np.ndarray, row: int, panel: np.ndarray, lane: int
) -> Any:
    """Return a group's factor between a row of X and one vector of the columns of `panel`."""
    starts, metrics, rates = factors
    exponent = zero = splat(X, 0)
    for column in range(starts[group], starts[group + 1]):
        x, z = load_splat(X, row, column), load(panel, column, lane)
        (term,) = add_terms(metrics[column], x, (z,), (zero,))
        exponent = fma(term, splat(X, rates[column]), exponent)
    return exp2(exponent)


@inner
def _write_factors(
    factors: Factors, X: np.ndarray, row: int, panel: np.ndarray, lane: int, out: np.ndarray
) -> None:
    for group in range(len(factors.starts) - 1):
        store(out, group, 0, _factor(factors, group, X, row, panel, lane))


@inner
def _choose_rule(rules: Rules, work: np.ndarray, count: int) -> int:
    """Return the shortest rule that is exact, or provably within the tolerance.

    On [−1, 1] the integrand is ∏ m (1 + s r), with m = (u + v) / 2 and r = (u − v) / (u + v).
    Where |s| ≤ R it is at most ∏ m × exp(R |Σ r| + R² Σ r² / 2), and a function so bounded on the
    Bernstein ellipse ρ, of half-width R, has a Gauss error that falls as ρ ** (−2 nodes).
    """
    size, drift, spread = math.inf, 0.0, 0.0
    if count > MAX_ALWAYS_EXACT:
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
        if count > MAX_ALWAYS_EXACT:
            rho = max(2.0, 8 * n / (drift + math.sqrt(drift * drift + 8 * n * spread)))
            reach = (rho + 1 / rho) / 2
            if size + reach * (drift + reach * spread / 2) < 2 * n * math.log(rho):
                return rule
    return len(rules.starts) - 2


@inner
def _integrate(rules: Rules, work: np.ndarray, count: int) -> None:
    """Add each group's integral to the work array, taking the nodes two at a time.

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
def add_by_quadrature(
    factors: Factors,
    rules: Rules,
    X: Array2D[np.float64],
    background: Array2D[np.float64],
    differs: Array3D[np.bool_],
    centres: Array2D[np.float64],
    coefficients: Array2D[np.float64],
    buffers: QuadratureBuffers,
) -> None:
    """Add to ``buffers.values`` each row's values, summed over the background but not the lanes.

    `centres` is (columns, centres) and `coefficients` (1, centres), both in whole vectors.
    ``differs[row, background row, group]`` is False where the group has nothing to change.
    """
    at_rows, values, at_background, work, differing = buffers
    n_groups = differs.shape[2]
    for lane in range(0, centres.shape[1], lanes_of(centres)):
        for row in range(len(X)):
            _write_factors(factors, X, row, centres, lane, at_rows[row * n_groups :])
        for other in range(len(background)):
            _write_factors(factors, background, other, centres, lane, at_background)
            for row in range(len(X)):
                common, count, first = load(coefficients, 0, lane), 0, row * n_groups
                for group in range(n_groups):
                    v = load(at_background, group, 0)
                    if differs[row, other, group]:
                        store(work, WORK * count + START, 0, v)
                        store(work, WORK * count + STEP, 0, load(at_rows, first + group, 0) - v)
                        store(work, WORK * count + INTEGRAL, 0, splat(work, 0))
                        differing[count] = group
                        count += 1
                    else:
                        common = common * v
                _integrate(rules, work, count)
                for k in range(count):
                    value = load(work, WORK * k + STEP, 0) * load(work, WORK * k + INTEGRAL, 0)
                    add_to(values, first + differing[k], 0, value * common)


class SubsetBuffers(NamedTuple):
    """The scratch memory of `add_by_subsets`, whose halves have n1 and n2 subsets.

    The 3-D arrays have an item for each centre of a block, and a spare row in each, so that those
    do not share cache sets.
    """

    first: Array2D[np.float64]  # U: a vector for each of the n1 subsets
    second: Array3D[np.float64]  # U: a vector for each of the n2 subsets
    sums: Array2D[np.float64]  # n1 vectors
    first_outside: Array2D[np.float64]  # (background rows, n1): v's product outside each subset
    second_outside: Array2D[np.float64]  # (background rows, n2 in whole vectors): the same
    matrices: Array3D[np.float64]  # (n1, n2 in whole vectors): the coefficient times a W


@inner
def _write_products(
    factors: Factors, centres: np.ndarray, centre: int, panel: np.ndarray, out: np.ndarray
) -> None:
    """Write the product of each subset of the factors, in the row whose bits name that subset."""
    store(out, 0, 0, splat(out, 1))
    for group in range(len(factors.starts) - 1):
        factor = _factor(factors, group, centres, centre, panel, 0)
        for subset in range(1 << group):
            store(out, subset + (1 << group), 0, load(out, subset, 0) * factor)


@inner
def _write_outside(
    factors: Factors,
    centres: np.ndarray,
    centre: int,
    background: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each background row's product of the factors outside each subset."""
    lanes, last = lanes_of(background), (1 << len(factors.starts) - 1) - 1
    for panel in range(len(background)):
        _write_products(factors, centres, centre, background[panel], products)
        for lane in range(min(lanes, len(out) - lanes * panel)):
            for subset in range(last + 1):
                out[lanes * panel + lane, subset] = products[last - subset, lane]


@inner
def _write_matrix(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Write ``scale * weights * (first.T @ second)``. Two rows at a time share their loads."""
    for lane in range(0, weights.shape[1], lanes_of(out)):
        for row in range(0, len(weights), 2):
            one = two = splat(out, 0)
            for other in range(len(second)):
                vector = load(second, other, lane)
                one = fma(load_splat(first, other, row), vector, one)
                two = fma(load_splat(first, other, row + 1), vector, two)
            store(out, row, lane, one * load(weights, row, lane) * splat(out, scale))
            store(out, row + 1, lane, two * load(weights, row + 1, lane) * splat(out, scale))


@inner
def _add_row_sums(matrix: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add ``left * (matrix @ right)``, where `left`, `right` and `out` hold vectors."""
    for row in range(0, len(left), 2):
        one = two = splat(out, 0)
        for column in range(len(right)):
            vector = load(right, column, 0)
            one = fma(splat(out, matrix[row, column]), vector, one)
            two = fma(splat(out, matrix[row + 1, column]), vector, two)
        add_to(out, row, 0, one * load(left, row, 0))
        add_to(out, row + 1, 0, two * load(left, row + 1, 0))


@inner
def _add_block(buffers: SubsetBuffers, n_centres: int, totals: np.ndarray) -> None:
    """Add a U W over a block of centres to the totals of each subset of either half."""
    first, second, sums, _, _, matrices = buffers
    n_first, zero = len(first), splat(first, 0)
    if n_centres < MIN_SHARING_CENTRES:
        for centre in range(n_centres):
            _add_row_sums(matrices[centre], first, second[centre, :-1], totals)
            _add_row_sums(matrices[centre].T, second[centre, :-1], first, totals[n_first:])
        return
    for row in range(n_first):
        store(sums, row, 0, zero)
    for column in range(second.shape[1] - 1):
        total = zero
        for row in range(0, n_first, 2):
            one = two = zero
            for centre in range(n_centres):
                vector = load(second[centre], column, 0)
                one = fma(splat(first, matrices[centre, row, column]), vector, one)
                two = fma(splat(first, matrices[centre, row + 1, column]), vector, two)
            total = total + fma(one, load(first, row, 0), two * load(first, row + 1, 0))
            add_to(sums, row, 0, one)
            add_to(sums, row + 1, 0, two)
        add_to(totals, n_first + column, 0, total)
    for row in range(n_first):
        add_to(totals, row, 0, load(sums, row, 0) * load(first, row, 0))


@loop()
def add_by_subsets(
    halves: tuple[Factors, Factors],
    weights: Array2D[np.float64],
    X: Array3D[np.float64],
    background: Array3D[np.float64],
    centres: Array2D[np.float64],
    coefficients: Array1D[np.float64],
    blocks: Array1D[np.intp],
    buffers: SubsetBuffers,
    totals: Array3D[np.float64],
) -> None:
    """Add to `totals` the sum of a U W over the subsets with each first and each second half.

    `X` and `background` are (panels, columns, lanes), and `weights` holds a as a matrix. The
    centres between two neighbouring `blocks` must be equal in the first half. `totals` is
    (panels, n1 + n2 + 1, lanes), and its last row is for U(all) − W(∅).
    """
    first, second, _, first_outside, second_outside, matrices = buffers
    n_first, n_second, n_background = len(first), second.shape[1] - 1, len(first_outside)
    for block in range(len(blocks) - 1):
        start, stop = blocks[block], blocks[block + 1]
        _write_outside(halves[0], centres, start, background, first, first_outside)
        of_background = 0.0
        for centre in range(start, stop):
            _write_outside(halves[1], centres, centre, background, second[0], second_outside)
            scale = coefficients[centre] / n_background
            _write_matrix(first_outside, second_outside, weights, scale, matrices[centre - start])
            for other in range(n_background):
                of_background += scale * first_outside[other, 0] * second_outside[other, 0]
        for panel in range(len(X)):
            _write_products(halves[0], centres, start, X[panel], first)
            of_row = splat(X, 0)
            for centre in range(start, stop):
                products = second[centre - start]
                _write_products(halves[1], centres, centre, X[panel], products)
                of_row = fma(
                    load(products, n_second - 1, 0), splat(X, coefficients[centre]), of_row
                )
            _add_block(buffers, stop - start, totals[panel])
            difference = of_row * load(first, n_first - 1, 0) - splat(X, of_background)
            add_to(totals[panel], n_first + n_second, 0, difference)


@inner
def _replace_smallest(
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
                    _replace_smallest(sizes, entries, row, abs(term), entry)
        first = last
