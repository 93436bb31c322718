"""The quadrature plan of one matrix, unrolled into plain arithmetic for SQL or a compiled loop to carry out."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol, TypeVar

import numpy as np
from scipy.special import erfcx

from funnel.stages.quadrature import Array, Plan

Value = TypeVar("Value")
FARTHEST = 12.0  # limits stop here, where Φ is 2e-33 from its end
LEAST_EXPONENT = -80.0


class Arithmetic(Protocol[Value]):
    def keep(self, value: Value) -> Value:
        """A value that is used more than once."""

    def sum(self, terms: Sequence[tuple[float, Value]]) -> Value: ...
    def times(self, one: Value, other: Value) -> Value: ...
    def exp(self, value: Value) -> Value: ...
    def cdf(self, value: Value) -> Value: ...


def unroll(plan: Plan, limits: Sequence[Value], do: Arithmetic[Value], at: tuple[int, ...] = ()) -> Value:
    """As `quadrature.evaluate`. An inner plan is a batch, one for each node outside it, and `at` picks one."""
    own = limits[plan.pivot]
    if plan.rest is None:
        return do.cdf(own)
    rest = unroll(plan.rest, [one for i, one in enumerate(limits) if i != plan.pivot], do, at)
    terms = [(1.0, do.times(do.cdf(own), rest))]
    for pair in plan.pairs:
        other = limits[pair.partner]
        product = do.keep(do.times(own, other))
        squares = do.keep(do.sum([(1.0, do.times(own, own)), (1.0, do.times(other, other))]))
        for node in ((one, *at) for one in range(len(pair.weight))):
            weight, cross, square = (float(one[node][0]) for one in (pair.weight, pair.cross, pair.square))
            if abs(weight) < 1e-20:
                continue
            term = do.exp(do.sum([(cross, product), (-square, squares)]))
            if (given := pair.conditional) and pair.inner:
                shifted = []
                for slopes, spread, which in zip(given.slopes[node], given.spread[node], given.others):
                    weights = zip((np.append(1, -slopes) / spread).tolist(), (which, *given.given))
                    shifted.append(do.keep(do.sum([(one, limits[i]) for one, i in weights if abs(one) > 1e-20])))
                term = do.times(term, unroll(pair.inner, shifted, do, node))
            terms.append((weight, term))
    return do.keep(do.sum(terms))


@cache
def tail_ratio(degree: int) -> tuple[Array, Array]:
    """Polynomials whose ratio is Φ(-x) exp(x²/2), lowest power first. Degree 3 gives Φ to 3e-10, and 6 to 3e-16."""
    x = FARTHEST * (1 - np.cos(np.linspace(0, np.pi, 400))) / 2
    ratio, weight = erfcx(x / 2**0.5) / 2, np.exp(-(x**2) / 2) + 1e-7
    powers, below = np.vander(x, degree + 2, True), np.ones(len(x))
    solution, basis = np.zeros(2 * degree + 2), np.hstack([powers[:, :-1], -ratio[:, None] * powers[:, 1:]])
    for _ in range(8):  # linearised least squares, each round on what the last one left
        scaled = basis * (weight / below)[:, None]
        norms = np.linalg.norm(scaled, axis=0)
        solution += np.linalg.lstsq(scaled / norms, (ratio - basis @ solution) * weight / below, 1e-17)[0] / norms
        below = powers @ np.append(1, solution[degree + 1 :])
    return solution[: degree + 1], np.append(1, solution[degree + 1 :])
