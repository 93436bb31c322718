"""How well a screen's matches foretell who passes: hit rates and the K-L percentage of Hauser et al.'s Theme 5."""

import numpy as np
import polars as pl
from scipy.special import xlogy

from funnel.stages.quadrature import Array
from funnel.tables.columns import Rulebook, key_sql
from funnel.tables.outcomes import Outcomes
from funnel.tables.terms import Match, match_sql
from funnel.targeting.forecast import Forecast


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


def hits(forecast: Forecast, outcomes: Outcomes) -> pl.DataFrame:
    """A row for each of the model's screens. A match of over one half counts as one."""
    model, table, rows = forecast.model, forecast.table, []
    matches = {piece.name: piece.expression for _, piece in forecast.pieces.values()}
    for account in model.screens:
        if not isinstance(match := matches.get(account.term), Match):
            continue
        stage, carried = model.stages.index(account.stage), {"customer": "0", "place": "1"}
        for book in (one for one in model.columns if isinstance(one, Rulebook) and one.key == match.book):
            carried = {"customer": key_sql(table, table.column(book.name)), "place": book.position_sql(table)}
        source = forecast.source(carried | {"progress": outcomes.progress, "weight": outcomes.weight or "1e0"})
        cell = f"2 * ({match_sql(match)} > 5e-1)::INTEGER + (progress > {2 * stage + 1})::INTEGER"
        tallies = ", ".join(f"coalesce(sum(weight) FILTER (cell = {one}), 0)" for one in range(4))
        found = np.array(
            table.rows(
                f"SELECT coalesce(place, 0), {tallies} FROM (SELECT customer, place, weight, {cell} AS cell "
                f"FROM {source} WHERE progress > {2 * stage} AND weight > 0) GROUP BY customer, place ORDER BY ALL"
            )
        )
        if len(found):
            trained = np.array([(one.passed, one.rows) for one in account.customers])
            null = np.divide(*np.vstack([trained.sum(0), trained]).T)[found[:, 0].astype(int)]
            counts = found[:, 1:].reshape(-1, 2, 2)
            with np.errstate(all="ignore"):
                (b2, b1), passes = counts.sum(0)[:, 1] / counts.sum((0, 2)), counts[..., 1].sum(0)
                rates = {"b1": b1, "b2": b2, "recall": passes[1] / passes.sum()}
            rows.append({"stage": account.stage, **averaged(hit_figures(counts, null)), **rates})
    return pl.DataFrame(rows).fill_nan(None)
