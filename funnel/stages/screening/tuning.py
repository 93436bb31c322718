"""Choosing γc by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from funnel.errors import log
from funnel.stages.quadrature import Array
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.population import Population, balanced
from funnel.stages.screening.pricing import set_count
from funnel.stages.screening.settings import Settings

POPULATION_FOLDS = 4
_TUNING_ROWS = 15_000  # of each outcome


def held_out(answers: Answers, folds: Sequence[Learnt]) -> Array:
    """Each row's match under the rule that was learnt without it."""
    matches, lots = np.zeros(len(answers)), answers.lot % len(folds)
    for fold, learnt in enumerate(folds):
        rows = np.flatnonzero(lots == fold)
        matches[rows] = answers.matches(learnt.rules, learnt.link, rows)
    return matches


def best_of(
    ladder: Sequence[float], learner: Callable[[Answers], list[Learnt]], answers: Answers, folds: int, weight: Array
) -> float:
    """The γc with fewest held-out errors. Of equals the first, whose rules say most. `learner` tries them all."""
    log.info("Choosing the complexity")
    found = [learner(answers.split(fold, folds)[0]) for fold in range(folds)]
    return ladder[int(np.argmin([weight @ np.abs(held_out(answers, own) - answers.passed) for own in zip(*found)]))]


def population_docmp(answers: Answers, settings: Settings) -> Learnt:
    """Down a ladder of γc on each fold, until held-out errors rise or time runs out.

    The folds' patterns then start the full search.
    """
    work = 1e9 * settings.seconds(0)
    some, total = (
        answers.thinned(int(np.clip(2e7 / set_count(answers.space), 2_000, _TUNING_ROWS))),
        float(answers.weight.sum()),
    )
    parts = [some.split(fold, POPULATION_FOLDS)[0] for fold in range(POPULATION_FOLDS)]
    searches, weight = [Population(part, settings.most) for part in parts], balanced(answers)
    ladder = [settings.complexity] if settings.complexity is not None else _ladder(total, float(weight.min()))
    trials: list[tuple[float, list[Learnt], np.ndarray, list[np.ndarray]]] = []
    errors: list[float] = []
    left = max(1.5 * work, 1e10)
    for complexity in ladder:
        log.info("Trying a complexity of %.3g on held-out rows", complexity)
        shares = [part.weight.sum() / total for part in parts]
        each = max(5 * searches[0].pricing.effort, 1e8) * (1 if len(ladder) > 1 else 3)
        folds = [one.docmp(complexity * share, min(each, work / 4)) for one, share in zip(searches, shares)]
        wrong = weight * np.abs(held_out(answers, folds) - answers.passed)
        trials.append((complexity, folds, wrong, [one.pool[one.chosen] for one in searches]))
        errors.append(wrong.sum() if all(one.rules[0][0].clauses for one in folds) else np.inf)
        best = int(np.argmin(errors))
        patterns = max(len(one.rules[0][0].clauses) for one in folds)
        left -= sum(one.used for one in searches)
        if (
            (left < 0 and errors[best] < np.inf)
            or not errors[-1]
            or (len(errors) - best > 1 and patterns > 2 + 1.5 * max(map(len, trials[best][3])))
        ):
            break
    # The simplest that is not clearly worse than the best: within half a standard error of their difference.
    best = int(np.argmin(errors)) if np.isfinite(min(errors)) else len(errors) - 1
    complexity, folds, _, found = next(
        trial
        for trial, error in zip(trials, errors)
        if trial is trials[best]
        or error - errors[best] < np.sqrt(((trial[2] - trials[best][2]) ** 2 / answers.weight.clip(1)).sum()) / 2
    )
    log.info("Searching for the best rule")
    search = Population(answers, settings.most)
    search.add(np.concatenate(found))
    return replace(
        search.docmp(complexity, work), held_out=held_out(answers, folds), figures={"complexity": complexity}
    )


def _ladder(total: float, lightest: float) -> list[float]:
    """From 3% of all rows down to less than one."""
    steps = int(np.ceil(np.log(max(0.03 * total / (0.3 * lightest), 1)) / np.log(3))) + 1
    return [float(f"{0.03 * total / 3**step:.2g}") for step in range(steps)]
