"""Running a learner: on all answers for its rules, and fold by fold for matches that it did not learn from."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import numpy as np

from funnel.errors import log
from funnel.stages.screening import tuning
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.customers import Docmp, lad, plain_rule
from funnel.stages.screening.population import Population
from funnel.stages.screening.settings import LEARNERS, Settings

_CUSTOMER_FOLDS = 10  # so many, since a rule from fewer answers matches less often
_LAD_PATTERNS = 20  # of a population, whose every stray pass could otherwise get a pattern

Learner = Callable[[Answers], Learnt]


def learn(answers: Answers, settings: Settings, tested: bool = True) -> Learnt:
    """The rules and, if they are to be `tested`, each row's held-out match."""
    whole, quick = _learners(answers, settings)
    learnt = _with_plain(whole(answers), answers)
    if learnt.held_out is not None or not tested:
        return learnt
    costly = settings.learner.startswith("mp-") and len(answers) > 10_000
    folds, parts = _CUSTOMER_FOLDS if settings.by and not costly else tuning.POPULATION_FOLDS, []
    for fold in range(folds):
        log.info("Testing the rules on held-out rows, fold %d of %d", fold + 1, folds)
        parts.append(_with_plain(quick(own := answers.split(fold, folds)[0]), own))
    return replace(learnt, held_out=tuning.held_out(answers, parts))


def _with_plain(learnt: Learnt, answers: Answers) -> Learnt:
    """A customer who passes nothing, or everything, gets that rule."""
    plain = [plain_rule(answers.passed[answers.rows_of(one)], learnt.link) for one in range(answers.customers)]
    rules, readable = (
        [own or other for own, other in zip(plain, one)] for one in (learnt.rules, learnt.readable or [])
    )
    if learnt.held_out is None or answers.customers == 1:
        return replace(learnt, rules=rules, readable=readable)
    # So would one whose other answers are all alike.
    passes, rows = (np.bincount(answers.customer, own)[answers.customer] for own in (answers.passed, None))
    held = np.where(passes == answers.passed, 0, np.where(passes - answers.passed == rows - 1, 1, learnt.held_out))
    return replace(learnt, rules=rules, readable=readable, held_out=held)


def _learners(answers: Answers, settings: Settings) -> tuple[Learner, Learner]:
    """For all answers, and for a fold, where it need prove nothing."""
    if settings.learner == "docmp" and settings.by:
        return _customers_docmp(answers, settings)
    if settings.learner == "docmp":
        return _both(tuning.population_docmp, settings)
    if settings.learner == "lad" and not settings.by:
        return _both(lambda own, _: Population(own, settings.max_patterns or _LAD_PATTERNS).lad(), settings)
    if settings.learner == "lad":
        return _both(lad, settings)
    module = import_module(f"funnel.stages.screening.{LEARNERS[settings.learner][0]}")
    if LEARNERS[settings.learner][0] == "mp_additive" and settings.complexity is None:
        settings = replace(settings, complexity=module.best_complexity(answers, settings))
    return _both(module.learn, settings)


def _both(learner: Callable[[Answers, Settings], Learnt], settings: Settings) -> tuple[Learner, Learner]:
    return lambda own: learner(own, settings), lambda own: learner(own, replace(settings, time_limit=0))


def _customers_docmp(answers: Answers, settings: Settings) -> tuple[Learner, Learner]:
    if (complexity := settings.complexity) is None:
        some = answers.some_customers(7_000)
        rows, unit = len(some) / some.customers, float(np.median(answers.weight))
        ladder = [0.5, 1.0, 1.5, 2.5, *(2.0**power for power in range(2, 30) if 2**power < rows / 16)]
        ladder = [unit * one for one in ladder if one >= rows / 256]  # a lower one would fit the noise, and slowly
        complexity = tuning.best_of(
            ladder, lambda own: Docmp(own, settings).quickly(ladder), some, _CUSTOMER_FOLDS, some.weight
        )
    work = 1e9 * settings.seconds(answers.customers)
    return lambda own: Docmp(own, settings).fully(complexity, work), lambda own: Docmp(own, settings).quickly(
        [complexity]
    )[0]
