"""Maximum likelihood: estimates, their standard errors, and marks on what the data leave open."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import chdtrc, ndtri

from funnel.errors import FitError, log
from funnel.stages import correlation, degeneracy
from funnel.stages.design import Block, Design
from funnel.stages.estimates import DRAWS, Estimates, IndependenceTest, Summary
from funnel.stages.likelihood import Likelihood
from funnel.stages.maxima import Search
from funnel.stages.newton import Summit
from funnel.stages.quadrature import Array
from funnel.tables.terms import Equation


def estimate(
    design: Design, equations: Sequence[Equation], linked: bool, robust: bool, seed: int, notices: list[str]
) -> Estimates:
    design, equations = degeneracy.full_rank(design, equations, notices)
    design = design.expecting(10 * linked)
    search, size = Search(design), design.size
    log.info("Fitting each stage on its own")
    # As a mere start, only its log-likelihood counts, which the last step's promise gives from further off.
    summit = independent = search.independent(min(0.1, 1e-11 * design.rows**2) if linked else search.tolerance / 100)
    degeneracy.check_separation(design, equations, independent.step)
    test = None
    if linked and independent.converged:
        log.info("Fitting the stages together")
        summit = search.dependent(independent.point)
        statistic, freedom = max(0.0, 2 * (summit.value - independent.value)), len(summit.point) - size
        test = IndependenceTest(float(statistic), freedom, float(chdtrc(freedom, statistic)))
    if not summit.converged:
        raise FitError("The fit did not converge. Use fewer terms, or --method bayes, which needs no maximum.")

    angles = summit.point[size:]
    correlations, jacobian = correlation.angle_derivatives(angles)[:2] if linked else (angles, np.eye(0))
    marks, free, covariance = _covariance(summit, size)
    if robust:
        covariance = covariance @ _outer_gradients(design, summit.point[:size], correlations, jacobian) @ covariance
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(variances, 0))).T * free

    point = np.concatenate([design.in_own_units(summit.point[:size]), correlations])
    errors = np.linalg.norm(np.concatenate([design.in_own_units(root[:, :size]), root[:, size:] @ jacobian], 1), axis=0)
    errors[~free] = np.nan
    margin = ndtri(0.975) * np.array([[-1], [1]]) * errors
    ends = point + margin
    ends[:, size:] = np.tanh(np.arctanh(correlations) + margin[:, size:] / (1 - correlations**2))

    # The symmetric root, unlike the axes, doesn't jump when rounding changes, so equal fits get equal draws.
    shocks = np.random.default_rng(seed).standard_normal((DRAWS // 2, len(point))) @ (axes @ root)
    drawn = summit.point + np.concatenate([shocks, -shocks])
    draws = np.concatenate([design.in_own_units(drawn[:, :size]), correlation.from_angles(drawn[:, size:])], 1)
    cautions = [_caution(equations, pair, mark) for pair, mark in sorted(marks.items())]
    summary = Summary.of(point, errors, *ends)
    return Estimates(equations, point, draws, summary, float(summit.value), independence_test=test, cautions=cautions)


def _covariance(summit: Summit, size: int) -> tuple[dict[int, str], np.ndarray, Array]:
    """The marked pairs, which parameters are free, and their covariance with the marked angles held fixed."""
    information = -summit.sums.hessian
    partial = np.sin(summit.point[size:])
    marks = {int(pair): "boundary" for pair in np.flatnonzero(np.abs(partial) > 0.999)}
    while True:
        free = np.ones(len(information), bool)
        free[[size + pair for pair in marks]] = False
        own = information[np.ix_(free, free)]
        unit = 1 / np.sqrt(np.maximum(own.diagonal(), 1e-12))
        curvatures, axes = np.linalg.eigh(own * np.outer(unit, unit))
        covariance = np.zeros_like(information)
        covariance[np.ix_(free, free)] = (axes / np.maximum(curvatures, 1e-14)) @ axes.T * np.outer(unit, unit)
        # The standard error of atanh(partial). At 1.5 its interval runs from -0.99 to 0.99.
        vagueness = np.sqrt(covariance.diagonal()[size:] / (1 - (correlation.EDGE * partial) ** 2))
        if not (vagueness > 1.5).any():
            return marks, free, covariance
        marks[int(vagueness.argmax())] = "flat"


def _caution(equations: Sequence[Equation], pair: int, mark: str) -> str:
    stage, earlier = (equations[i].stage for i in correlation.pairs(len(equations))[pair])
    finding = {
        "boundary": "has its maximum at the boundary, where the correlation matrix is singular",
        "flat": "is not identified: the likelihood is flat in it",
    }[mark]
    return (
        f"The correlation of '{stage}' with '{earlier}' {finding}. It has no interval, and the other standard errors "
        f"take it as known. Leave out of '{stage}' a covariate that acts only on '{earlier}', or use --method bayes."
    )


def _outer_gradients(design: Design, coefficients: Array, correlations: Array, jacobian: Array) -> Array:
    """The sandwich's filling: by rows, or by clusters with Stata's factor G / (G - 1)."""
    likelihood = Likelihood(design, coefficients, correlations)

    def gradients(block: Block) -> tuple[Block, Array]:
        rows = likelihood.row_gradients(block)
        rows[design.size :] = jacobian @ rows[design.size :]
        return block, rows

    keys = [stored.load().cluster for stored in design.blocks]
    if keys[0] is None:
        return reduce(np.add, (block.weighted(rows) @ rows.T for block, rows in design.map(gradients)))
    clusters: np.ndarray = np.unique(np.concatenate(keys))  # type: ignore[arg-type]
    if len(clusters) < 2:
        raise FitError("--cluster needs a column with at least two different values.")
    sums = np.zeros((likelihood.size, len(clusters)))
    for block, rows in design.map(gradients):
        position = np.searchsorted(clusters, block.cluster)  # type: ignore[arg-type]
        for total, values in zip(sums, block.weighted(rows)):
            np.add.at(total, position, values)
    return sums @ sums.T * len(clusters) / (len(clusters) - 1)
