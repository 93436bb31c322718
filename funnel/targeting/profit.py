"""Profit by the depth of a list, as expected and as it turned out."""

import numpy as np
import polars as pl

from funnel.tables.arrays import as_numpy
from funnel.tables.outcomes import Outcomes
from funnel.targeting import money
from funnel.targeting.backtest import Backtest, labelled_source
from funnel.targeting.changes import Scenario
from funnel.targeting.forecast import Forecast
from funnel.targeting.metrics import Pile, Ranking


def profit_by_depth(forecast: Forecast, outcomes: Outcomes) -> pl.DataFrame:
    """depth, rows, expected and realised, for a list ranked by expected profit. The best depth is among the rows."""
    pile, last = Pile(), len(outcomes.stages) - 1
    passes = np.arange(forecast.stages) if forecast.model.kind != "collapsed" else np.array([last])
    for extra, (own,) in forecast.stream(labelled_source(forecast, outcomes), [Scenario()], ["progress", "weight"]):
        progress, weight = map(as_numpy, extra)
        rows, standing_in = Backtest(progress, weight, np.empty(0)).settled(outcomes, 0, last)
        expected = money.expected(forecast.amounts, own.amounts, forecast.chances.passing(forecast.indices(own)))[0][
            rows
        ]
        realised = money.expected(forecast.amounts, own.amounts, 1.0 * (progress > 2 * passes[:, None] + 1))[0][rows]
        pile.add(expected, standing_in, standing_in * expected, standing_in * realised)
    worth, weight, *sums = pile.columns()
    depths = np.unique(np.append(np.linspace(0, 1, 51), min(1, weight[worth > 0].sum() / weight.sum())))
    ranking = Ranking(worth, weight)
    totals = {name: ranking.down_to(depths, own) for name, own in zip(("expected", "realised"), sums)}
    return pl.DataFrame({"depth": depths, "rows": (depths * weight.sum()).round().astype(int), **totals})
