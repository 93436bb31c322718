"""Running a learner: on all answers for its rules, and fold by fold for matches that it did not learn from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from funnel.errors import log
from funnel.stages.quadrature import Array
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.customers import Docmp, lad
from funnel.stages.screening.population import Population, balanced
from funnel.stages.screening.settings import Settings

_TUNING_ANSWERS = 7_000
_TUNING_ROWS = 15_000  # of each outcome
_CUSTOMER_FOLDS = 10  # so many, since a rule from fewer answers matches less often
_POPULATION_FOLDS = 4
_SECONDS = 8.0
_LAD_PATTERNS = 20  # of a population, whose every stray pass could otherwise get a pattern

Fitted = tuple[Learnt, list[Learnt]]  # on all answers, and without each fold


def learn(answers: Answers, settings: Settings) -> Fitted:
    if settings.learner == "docmp":
        return _customers_docmp(answers, settings) if settings.by else _population_docmp(answers, settings)
    if settings.by:
        return _with_folds(lambda own: lad(own, settings), answers, _CUSTOMER_FOLDS)
    most = settings.max_patterns or _LAD_PATTERNS
    return _with_folds(lambda own: Population(own, most).lad(), answers, _POPULATION_FOLDS)


def held_out(answers: Answers, folds: list[Learnt]) -> Array:
    """Each row's match under the rule that was learnt without it."""
    matches, lots = np.zeros(len(answers)), answers.lot % len(folds)
    for fold, learnt in enumerate(folds):
        rows = np.flatnonzero(lots == fold)
        matches[rows] = answers.matches(learnt.rules, learnt.link, rows)
    return matches


def _folds(learner: Callable[[Answers], Learnt], answers: Answers, folds: int) -> list[Learnt]:
    parts = []
    for fold in range(folds):
        log.info("Testing the rules on held-out rows, fold %d of %d", fold + 1, folds)
        parts.append(learner(answers.split(fold, folds)[0]))
    return parts


def _with_folds(learner: Callable[[Answers], Learnt], answers: Answers, folds: int) -> Fitted:
    return learner(answers), _folds(learner, answers, folds)


def _customers_docmp(answers: Answers, settings: Settings) -> Fitted:
    complexity = _customers_complexity(answers, settings) if settings.complexity is None else settings.complexity
    log.info("Searching for the best rules")
    seconds = _SECONDS + 0.02 * answers.customers if settings.time_limit is None else settings.time_limit
    whole = replace(Docmp(answers, settings).fully(complexity, 1e9 * seconds), figures={"complexity": complexity})
    return whole, _folds(lambda own: Docmp(own, settings).quickly([complexity])[0], answers, _CUSTOMER_FOLDS)


def _customers_complexity(answers: Answers, settings: Settings) -> float:
    """The γc with fewest held-out errors, on some of the customers. Of equals the lowest, whose rules say most."""
    log.info("Choosing the complexity")
    stride = -(-len(answers) // _TUNING_ANSWERS)
    some = answers.take(answers.customer % stride == 0)
    some = replace(some, customer=some.customer // stride, customers=-(-answers.customers // stride))
    ladder = [0.5, 1.0, 1.5, 2.5, *(2.0**power for power in range(2, 20) if 2**power < len(some) / some.customers / 16)]
    ladder, errors = [float(np.median(answers.weight)) * one for one in ladder], np.zeros(len(ladder))
    for fold in range(_CUSTOMER_FOLDS):
        training, held = some.split(fold, _CUSTOMER_FOLDS)
        found = Docmp(training, settings).quickly(ladder)
        errors += [held.weight @ np.abs(held.matches(one.rules) - held.passed) for one in found]
    return ladder[int(errors.argmin())]


def _thinned(answers: Answers) -> Answers:
    """Evenly spaced rows of each outcome, weighted to stand for all."""
    sides = [np.flatnonzero(answers.passed == side) for side in (False, True)]
    strides = np.array([max(1, -(-len(rows) // _TUNING_ROWS)) for rows in sides])
    some = answers.take(np.sort(np.concatenate([rows[::stride] for rows, stride in zip(sides, strides)])))
    return replace(some, weight=some.weight * strides[some.passed.astype(int)])


def _population_docmp(answers: Answers, settings: Settings) -> Fitted:
    work = 1e9 * (_SECONDS if settings.time_limit is None else settings.time_limit)
    some, total = _thinned(answers), float(answers.weight.sum())
    parts = [some.split(fold, _POPULATION_FOLDS)[0] for fold in range(_POPULATION_FOLDS)]
    searches, weight = [Population(part, settings.most) for part in parts], balanced(answers)
    ladder = [settings.complexity] if settings.complexity is not None else _ladder(total, float(weight.min()))
    trials: list[tuple[float, list[Learnt], np.ndarray, list[np.ndarray]]] = []
    errors: list[float] = []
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
        if not errors[-1] or (len(errors) - best > 1 and patterns > 2 + 1.5 * max(map(len, trials[best][3]))):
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
    return replace(search.docmp(complexity, work), figures={"complexity": complexity}), folds


def _ladder(total: float, lightest: float) -> list[float]:
    """From 3% of all rows down to less than one."""
    steps = int(np.ceil(np.log(max(0.03 * total / (0.3 * lightest), 1)) / np.log(3))) + 1
    return [float(f"{0.03 * total / 3**step:.2g}") for step in range(steps)]
