"""How well matches foretell who passes: hit rates, and the K-L percentage of Hauser et al.'s Theme 5."""

import numpy as np
from scipy.special import xlogy

from funnel.stages.quadrature import Array


def cut(learner: str, b1: float, b2: float) -> float:
    """The match above which a pass is foretold. A posterior foretells one where its chance is over a half."""
    if not learner.startswith("hb-"):
        return 0.5
    return (0.5 - b2) / (b1 - b2) if b1 > b2 else 2.0 * (b1 < 0.5) - 0.5


def hit_figures(counts: Array, null: Array) -> dict[str, Array]:
    """For each customer, from counts shaped (customers, matched, passed) and the share they passed in training.

    Chance is a guess at that share. The K-L percentage is NaN for one who passed nothing or everything in training.
    """
    shares = counts / counts.sum((1, 2), keepdims=True)
    guess, actual = np.stack([1 - null, null], 1), shares.sum(1)
    hit, chance = shares[:, 0, 0] + shares[:, 1, 1], (guess * actual).sum(1)
    with np.errstate(all="ignore"):
        expected = shares.sum(2, keepdims=True) * guess[:, None]
        learnt = (xlogy(shares, shares) - xlogy(shares, expected)).sum((1, 2))
        percentage = np.where((null > 0) & (null < 1), 100 * learnt / -xlogy(actual, guess).sum(1), np.nan)
    return {"hit_rate": hit, "chance": chance, "kl_percentage": percentage}


def averaged(figures: dict[str, Array]) -> dict[str, float | None]:
    """Over customers. The relative hit rate is the share of chance's misses that the rules avoid."""
    hit, chance = float(figures["hit_rate"].mean()), float(figures["chance"].mean())
    known = figures["kl_percentage"][~np.isnan(figures["kl_percentage"])]
    return {
        "hit_rate": hit,
        "relative_hit_rate": (hit - chance) / (1 - chance) if chance < 1 else None,
        "kl_percentage": float(known.mean()) if len(known) else None,
    }
