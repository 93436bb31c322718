"""Simulation-based calibration: truths drawn from the prior rank uniformly among posterior draws."""

import numpy as np
import polars as pl
from scipy.stats import kstest

from funnel.errors import DataError
from funnel.stages import correlation
from funnel.stages.bayes.prior import Prior
from funnel.stages.fitting import fit
from funnel.studies.designs import passes


def calibration(stages: int, rows: int, runs: int, seed: int = 0) -> dict[str, float]:
    """For each parameter, the p-value of a test that its ranks are uniform. Two covariates go to every stage."""
    random, prior = np.random.default_rng(seed), Prior(terms=(1, 1), intercept_sd=0.5, slab_sd=(0.1, 1.0))
    names, ranks = [f"y{stage + 1}" for stage in range(stages)], list[np.ndarray]()
    while len(ranks) < runs:
        x = random.standard_normal((2, rows))
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        width = np.exp(random.uniform(*np.log(prior.slab_range)))
        slopes = random.normal(0, width, (stages, 2)) * (random.random((stages, 2)) < random.beta(1, 1))
        intercepts = random.normal(0, prior.intercept_sd, (stages, 1))
        correlations = correlation.from_links(prior.draw_links((len(correlation.pairs(stages)),), random))
        data = pl.DataFrame(
            {"a": x[0], "b": x[1], **dict(zip(names, passes(intercepts + slopes @ x, tuple(correlations), random)))}
        )
        try:
            model = fit(data, [f"{name} ~ a + b" for name in names], prior=prior, seed=len(ranks))
        except DataError:  # too few passes; choosing by the data alone leaves the ranks uniform
            continue
        draws, truth = (
            np.array(model.parameter_draws),
            np.concatenate([np.hstack([intercepts, slopes]).ravel(), correlations]),
        )
        # Ties, which the spike makes common, are broken at random.
        ranks.append(
            ((draws < truth).sum(0) + random.random(len(truth)) * (1 + (draws == truth).sum(0))) / (len(draws) + 1)
        )
    return {name: float(kstest(own, "uniform").pvalue) for name, own in zip(model.draws.columns, np.transpose(ranks))}
