"""Unrolled plans in a compiled loop, several times quicker than NumPy. Loading it pays only on millions of rows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from funnel.stages.compiling import compiled
from funnel.stages.orthant import Orthant
from funnel.stages.quadrature import Array
from funnel.stages.unrolled import FARTHEST, LEAST_EXPONENT, tail_ratio, unroll

_SUM, _TIMES, _EXP, _CDF = range(4)
_ROWS = 256  # always this many at once, so that equal rows get equal roundings and stay tied
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_compiled = partial(compiled, fastmath={"contract", "nnan", "nsz"})


class Program:
    """Values are numbered: first the limits, then each step's result. A repeated step is done once."""

    def __init__(self, orthants: Sequence[Orthant]) -> None:
        self.size, self.steps = len(orthants), dict[tuple[float, ...], int]()
        self.results = np.array([unroll(one.plan, range(one.size), self) for one in orthants])
        self.table = np.array(list(self.steps))
        self.polynomials = [tuple(one.tolist()) for one in tail_ratio(6)]

    def _step(self, kind: int, one: int, other: int, first: float = 0.0, second: float = 0.0) -> int:
        return self.steps.setdefault((kind, one, other, first, second), self.size + len(self.steps))

    def keep(self, value: int) -> int:
        return value

    def sum(self, terms: Sequence[tuple[float, int]]) -> int:
        (first, total), *others = terms
        for second, value in others or [(0.0, total)]:
            first, total = 1.0, self._step(_SUM, total, value, first, second)
        return total

    def times(self, one: int, other: int) -> int:
        return self._step(_TIMES, one, other)

    def exp(self, value: int) -> int:
        return self._step(_EXP, value, value)

    def cdf(self, value: int) -> int:
        return self._step(_CDF, value, value)

    def probabilities(self, limits: Array) -> Array:
        """Of passing the first 1, 2, ... stages, as planned sums. None exceeds the one before."""
        return np.asarray(_run(limits, self.table, self.results, *self.polynomials))


@_compiled
def _exp(x: float) -> float:
    """2^k times a Taylor series. Unlike a call to the C library, it can be done for several rows in one instruction."""
    shifted = x * 1.4426950408889634 + 6755399441056767.0  # leaves k + 1023 in the lowest bits
    k = shifted - 6755399441056767.0
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    square, even, odd = r * r, _TAYLOR[12], _TAYLOR[11]
    for power in (10, 8, 6, 4, 2):
        even, odd = even * square + _TAYLOR[power], odd * square + _TAYLOR[power - 1]
    return (1.0 + r * (odd + r * even)) * np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)


@_compiled
def _run(limits: Array, table: Array, results: np.ndarray, above: tuple[float, ...], below: tuple[float, ...]) -> Array:
    size, rows = limits.shape
    values, found = np.zeros((size + len(table), _ROWS)), np.empty((size, rows))
    for start in range(0, rows, _ROWS):
        count = min(_ROWS, rows - start)
        for stage in range(size):
            given = limits[stage, start:]
            for i in range(count):
                values[stage, i] = min(max(given[i], -FARTHEST), FARTHEST)
        for step in range(len(table)):
            kind, first, second = table[step, 0], table[step, 3], table[step, 4]
            one, other, out = np.uint64(table[step, 1]), np.uint64(table[step, 2]), np.uint64(size + step)
            if kind == _SUM:
                for i in range(_ROWS):
                    values[out, i] = first * values[one, i] + second * values[other, i]
            elif kind == _TIMES:
                for i in range(_ROWS):
                    values[out, i] = values[one, i] * values[other, i]
            elif kind == _EXP:
                for i in range(_ROWS):
                    values[out, i] = _exp(max(values[one, i], LEAST_EXPONENT))
            else:
                for i in range(_ROWS):
                    x, top, bottom = min(abs(values[one, i]), FARTHEST), 0.0, below[7]
                    for power in range(6, -1, -1):
                        top, bottom = top * x + above[power], bottom * x + below[power]
                    tail = _exp(-0.5 * x * x) * top / bottom
                    values[out, i] = 1 - tail if values[one, i] > 0 else tail
        for stage in range(size):
            own, before, kept = values[results[stage]], found[stage - 1, start:], found[stage, start:]
            for i in range(count):
                kept[i] = min(own[i], before[i]) if stage else own[i]
    return found
