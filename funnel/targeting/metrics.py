"""How well probabilities match outcomes. Tied scores count as one block, whatever their order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from funnel.stages.quadrature import Array

DEPTHS = np.array([0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0])
Z = 1.959963984540054


def wilson(passed: Array, rows: Array) -> tuple[Array, Array]:
    """A 95% interval for a rate. statsmodels has it, but takes longer to import than a million rows to evaluate."""
    rate, pull = np.clip(passed / rows, 0, 1), Z**2 / rows
    margin = np.sqrt(pull * (rate * (1 - rate) + pull / 4))
    return (rate + pull / 2 - margin) / (1 + pull), (rate + pull / 2 + margin) / (1 + pull)


class Pile:
    """Rows of a score and amounts that add up. Past a million, those whose scores agree to 1 in 30,000 merge."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.rows, self.room = 0, 1_200_000

    def add(self, score: Array, *amounts: Array) -> None:
        self.parts.append(np.array([score, *amounts]))
        self.rows += len(score)
        if self.rows > self.room:
            score, *whole = self.columns()
            rounded, place = np.unique((score.view(np.int64) + (1 << 37)) >> 38 << 38, return_inverse=True)
            self.parts = [np.array([rounded.view(float), *(np.bincount(place, one) for one in whole)])]
            self.rows, self.room = len(rounded), len(rounded) + 500_000

    def columns(self) -> list[Array]:
        return list(np.concatenate(self.parts, 1))


class Ranking:
    """Rows in blocks of equal score, best first."""

    def __init__(self, score: Array, weight: Array) -> None:
        self.order = np.argsort(-score)
        self.starts = np.flatnonzero(np.diff(score[self.order], prepend=np.inf))
        self.running = np.concatenate([[0], np.cumsum(self.blocks(weight))])

    def blocks(self, values: Array) -> Array:
        ordered = values[self.order]
        return ordered if len(self.starts) == len(ordered) else np.asarray(np.add.reduceat(ordered, self.starts))

    def down_to(self, depths: Array, values: Array) -> Array:
        """The sum of `values` over the best share of the weight. A block that the cut falls in counts in proportion."""
        return np.interp(depths * self.running[-1], self.running, np.concatenate([[0], np.cumsum(self.blocks(values))]))


@dataclass(frozen=True)
class Predictions:
    log_chance: Array
    passed: np.ndarray
    weight: Array

    def pile_on(self, pile: Pile) -> None:
        pile.add(self.log_chance, self.weight * self.passed, self.weight * ~self.passed)

    @classmethod
    def from_pile(cls, pile: Pile) -> "Predictions":
        score, *sides = pile.columns()
        passed, failed = (np.flatnonzero(side) for side in sides)
        weight = np.concatenate([sides[0][passed], sides[1][failed]])
        return cls(score[np.concatenate([passed, failed])], np.arange(len(weight)) < len(passed), weight)

    @cached_property
    def chance(self) -> Array:
        return np.exp(self.log_chance)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.log_chance, self.weight)

    @cached_property
    def losses(self) -> Array:
        return np.where(self.passed, -self.log_chance, -np.log((-np.expm1(self.log_chance)).clip(1e-16)))

    def mean(self, values: np.ndarray) -> float:
        return float((self.weight * values).sum() / self.weight.sum())

    def _shares(self) -> tuple[Array, Array] | None:
        """Each block's share of all passes and of all failures."""
        passes, failures = (self.ranking.blocks(self.weight * side) for side in (self.passed, ~self.passed))
        return (passes / passes.sum(), failures / failures.sum()) if passes.any() and failures.any() else None

    @cached_property
    def auc(self) -> float | None:
        shares = self._shares()
        return float((shares[1] * (np.cumsum(shares[0]) - shares[0] / 2)).sum()) if shares else None

    def auc_terms(self) -> Array:
        """Per row, a term whose mean is the AUC and errs as it does (DeLong)."""
        shares, terms = self._shares(), np.full(len(self.passed), 0.5)
        if shares and self.auc is not None:
            sizes, rate = np.diff(self.ranking.starts, append=len(terms)), self.mean(self.passed)
            above, below = (np.repeat(np.cumsum(own) - own / 2, sizes) for own in shares)
            own = np.where(
                self.passed[self.ranking.order], (1 - below - self.auc) / rate, (above - self.auc) / (1 - rate)
            )
            terms[self.ranking.order] = self.auc + own
        return terms

    def figures(self) -> dict[str, float | None]:
        rate = self.mean(self.passed)
        return {
            "rows": round(self.weight.sum()),
            "predicted": self.mean(self.chance),
            "actual": rate,
            "log_loss": self.mean(self.losses),
            "base_log_loss": -sum(share * np.log(share) for share in (rate, 1 - rate) if share > 0) + 0.0,
            "brier": self.mean((self.chance - self.passed) ** 2),
            "auc": self.auc,
        }

    def calibration(self) -> pl.DataFrame:
        edges = np.linspace(0, 1, 11)
        predicted, passed = (
            np.diff(self.ranking.down_to(edges, self.weight * own)) for own in (self.chance, self.passed)
        )
        rows = np.full(10, self.weight.sum() / 10)
        lower, upper = wilson(passed, rows)
        return pl.DataFrame(
            {
                "decile": range(1, 11),
                "predicted": predicted / rows,
                "actual": passed / rows,
                "lower": lower,
                "upper": upper,
            }
        )

    def gains(self) -> pl.DataFrame:
        """The share of all passes that each depth captures. Its interval, over the depth, is the lift's."""
        rows, passed = DEPTHS * self.weight.sum(), self.ranking.down_to(DEPTHS, self.weight * self.passed)
        total = np.full(len(DEPTHS), passed[-1] or np.nan)
        lower, upper = (np.where(DEPTHS < 1, end, 1.0) / DEPTHS for end in wilson(passed, total))
        columns = {"depth": DEPTHS, "rows": rows, "passed": passed, "rate": passed / rows, "gain": passed / total}
        return pl.DataFrame(columns | {"lift": passed / total / DEPTHS, "lower": lower, "upper": upper}).fill_nan(None)
