"""Columns that give an outcome away, told from strong but honest predictors."""

import numpy as np

from funnel.tables.sample import Array, Sample, Spread

_FEW = 0.03  # the share of exceptions that a leak may have
_ROWS = 20_000  # of each side, which is plenty for shares that large


class Leaks:
    """Compares, for each stage, those who passed it with those who failed it."""

    def __init__(self, sample: Sample, stages: int) -> None:
        self.sample = sample
        self.sides = [
            (self._side(sample.progress > 2 * stage + 1), self._side(sample.progress == 2 * stage + 1))
            for stage in range(stages)
        ]

    def _side(self, chosen: np.ndarray) -> tuple[np.ndarray, Array]:
        """Rows of one side, with weights that sum to its total."""
        rows = np.flatnonzero(chosen)
        stride = 1 + len(rows) // _ROWS
        rows = rows[::stride]
        return rows, stride * (np.ones(len(rows)) if self.sample.weight is None else self.sample.weight[rows])

    def set_on_passing(self, key: str) -> list[int]:
        """The stages whose failures nearly all share one value, such as 0 or empty, that passing changes."""
        return [stage for stage, (passed, failed) in enumerate(self.sides) if self._changes(key, failed, passed, True)]

    def gives_away(self, key: str) -> tuple[int, str] | None:
        """The stage whose outcome the column reveals, and how."""
        if stages := self.set_on_passing(key):
            return stages[-1], "it changes only once that stage is passed"
        for stage, (passed, failed) in enumerate(self.sides):
            if self._changes(key, passed, failed, partly=False):
                return stage, "it changes only once that stage is failed"
            if self._splits(key, passed, failed):
                return stage, "its values sort those who passed from those who failed"
        return None

    def _changes(
        self, key: str, steady: tuple[np.ndarray, Array], other: tuple[np.ndarray, Array], partly: bool
    ) -> bool:
        """Whether one side has a single value, and the other side differs from it: nearly always, or `partly`.

        Partly is no evidence on the side of those who passed, since a precondition such as having an address looks so.
        """
        column = self.sample.values[key]
        if not len(steady[0]) or not len(other[0]):
            return False
        probe = np.nan_to_num(column[steady[0][:: 1 + len(steady[0]) // 200]], nan=-np.inf)
        usual = np.partition(probe, len(probe) // 2)[len(probe) // 2]
        if self.sample.weight is None and (probe == usual).mean() < 0.8:
            return False
        values = np.nan_to_num(column[steady[0]], nan=-np.inf)
        if self.sample.weight is not None:
            distinct, position = np.unique(values, return_inverse=True)
            usual = distinct[np.bincount(position, steady[1]).argmax()]
        exceptions = steady[1][values != usual].sum()
        changed = other[1][np.nan_to_num(column[other[0]], nan=-np.inf) != usual].sum()
        coverage, total = changed / other[1].sum(), steady[1].sum()
        beyond_chance = min(changed, coverage * total) >= 12 or (coverage > 0.9 and changed >= 5 and total >= 50)
        telling = coverage >= 0.9 or (partly and changed >= 9 * exceptions)
        return bool(beyond_chance and telling and exceptions / total <= _FEW * coverage)

    def _splits(self, key: str, passed: tuple[np.ndarray, Array], failed: tuple[np.ndarray, Array]) -> bool:
        """Whether a threshold on a number, or a set of levels, holds nearly all of one side and none of the other."""
        sides = [Spread.of(self.sample.values[key][rows], weights) for rows, weights in (passed, failed)]
        if any(side.weights.sum() < max(30, 0.5 * all_.sum()) for side, (_, all_) in zip(sides, (passed, failed))):
            return False
        if key.startswith("n:"):
            return any(low.quantile(1 - _FEW / 2) < high.quantile(_FEW / 2) for low, high in (sides, sides[::-1]))
        size = int(max(side.values[-1] for side in sides)) + 1
        counts = np.array([np.bincount(side.values.astype(int), side.weights, size) for side in sides])
        shares = counts / counts.sum(1, keepdims=True)
        # A level is on one side by chance unless it would be expected several times on the other.
        telling = counts.sum(0) * counts.sum(1).min() / counts.sum() >= 5
        telling |= counts.min(0) + 10 <= counts[counts.sum(1).argmin()]
        wrong = np.where(telling, shares.min(0), shares[counts.sum(1).argmin()])
        return bool(wrong.sum() <= _FEW)
