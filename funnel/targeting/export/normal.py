"""The quadrature plan of one matrix as SQL. Nothing is let near zero, since PostgreSQL fails on an underflow."""

from collections.abc import Sequence

import numpy as np

from funnel.stages.normal import FARTHEST, LEAST_EXPONENT, tail_ratio
from funnel.stages.quadrature import Array, Plan
from funnel.tables.sql import balanced, number
from funnel.targeting.export.layers import Layers


def _polynomial(coefficients: Array, x: str) -> str:
    text = number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        text = f"({text} * {x} + {number(coefficient)})"
    return text


def _sum(terms: Sequence[tuple[float, str]]) -> str:
    return balanced("+", [value if weight == 1 else f"{number(weight)} * {value}" for weight, value in terms])


class Normal:
    """`fine` keeps all digits, which a ratio of small probabilities needs."""

    def __init__(self, layers: Layers, fine: bool) -> None:
        self.let, self.polynomials = layers.let, tail_ratio(6 if fine else 3)

    def cdf(self, value: str) -> str:
        size = self.let(f"least(abs({value}), {number(FARTHEST)})")
        above, below = (_polynomial(one, size) for one in self.polynomials)
        tail = f"exp({number(-0.5)} * {size} * {size}) * {above} / {below}"
        return self.let(f"abs(CASE WHEN {value} > 0 THEN 1e0 ELSE 0e0 END - {tail})")

    def orthant(self, plan: Plan, limits: Sequence[str], at: tuple[int, ...] = ()) -> str:
        """As `quadrature.evaluate`. An inner plan is a batch, one for each node outside it, and `at` picks one."""
        own = limits[plan.pivot]
        if plan.rest is None:
            return self.cdf(own)
        rest = self.orthant(plan.rest, [one for i, one in enumerate(limits) if i != plan.pivot], at)
        terms = [(1.0, f"{self.cdf(own)} * {rest}")]
        for pair in plan.pairs:
            other = limits[pair.partner]
            product, squares = self.let(f"{own} * {other}"), self.let(f"({own} * {own} + {other} * {other})")
            for node in ((one, *at) for one in range(len(pair.weight))):
                weight, cross, square = (float(one[node][0]) for one in (pair.weight, pair.cross, pair.square))
                if abs(weight) < 1e-20:
                    continue
                term = f"exp(greatest({_sum([(cross, product), (-square, squares)])}, {number(LEAST_EXPONENT)}))"
                if (given := pair.conditional) and pair.inner:
                    shifted = []
                    for slopes, spread, which in zip(given.slopes[node], given.spread[node], given.others):
                        weights = zip((np.append(1, -slopes) / spread).tolist(), (which, *given.given))
                        shifted.append(self.let(_sum([(one, limits[i]) for one, i in weights if abs(one) > 1e-20])))
                    term += f" * {self.orthant(pair.inner, shifted, node)}"
                terms.append((weight, term))
        return self.let(_sum(terms))
