"""The arithmetic of an unrolled plan as SQL. Nothing is let near zero, since PostgreSQL fails on an underflow."""

from collections.abc import Sequence

from funnel.stages.quadrature import Array
from funnel.stages.unrolled import FARTHEST, LEAST_EXPONENT, tail_ratio
from funnel.tables.sql import balanced, number
from funnel.targeting.export.layers import Layers


def _polynomial(coefficients: Array, x: str) -> str:
    text = number(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        text = f"({text} * {x} + {number(coefficient)})"
    return text


class Normal:
    """`fine` keeps all digits, which a ratio of small probabilities needs."""

    def __init__(self, layers: Layers, fine: bool) -> None:
        self.layers, self.polynomials = layers, tail_ratio(6 if fine else 3)

    def keep(self, value: str) -> str:
        return self.layers.let(value)

    def sum(self, terms: Sequence[tuple[float, str]]) -> str:
        return balanced("+", [value if weight == 1 else f"{number(weight)} * {value}" for weight, value in terms])

    def times(self, one: str, other: str) -> str:
        return f"{one} * {other}"

    def exp(self, value: str) -> str:
        return f"exp(greatest({value}, {number(LEAST_EXPONENT)}))"

    def cdf(self, value: str) -> str:
        size = self.keep(f"least(abs({value}), {number(FARTHEST)})")
        above, below = (_polynomial(one, size) for one in self.polynomials)
        tail = f"exp({number(-0.5)} * {size} * {size}) * {above} / {below}"
        return self.keep(f"abs(CASE WHEN {value} > 0 THEN 1e0 ELSE 0e0 END - {tail})")
