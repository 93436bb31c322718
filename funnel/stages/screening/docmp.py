"""DOCMP: the rule of least cost, for each customer or for a population, with γc chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from funnel.errors import log
from funnel.stages.screening import cover, tuning
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.bits import full, totals
from funnel.stages.screening.customers import Patterns, each_customer, plain_rule
from funnel.stages.screening.population import Population, balanced
from funnel.stages.screening.pricing import set_count
from funnel.stages.screening.settings import Settings
from funnel.tables.rules import Rule, any_of

_LEAST_WORK = 2e6  # for a customer, and all that one gets in a fold
_TUNING_ROWS = 15_000  # of each of a population's outcomes, to learn from
_JUDGING_ROWS = 500_000  # and to count errors on


def learn(answers: Answers, settings: Settings) -> Learnt:
    if not settings.by:
        return _for_population(answers, settings)
    return _Customers(answers, settings).fully(settings.complexity or 0.0, 1e9 * settings.seconds(answers.customers))


def best_complexity(answers: Answers, settings: Settings) -> float | None:
    """None for a population, whose search goes on from the one that chooses it."""
    if not settings.by:
        return None
    some = answers.some_customers(7_000)
    rows, unit = len(some) / some.customers, float(np.median(answers.weight))
    ladder = [0.5, 1.0, 1.5, 2.5, *(2.0**power for power in range(2, 30) if 2**power < rows / 16)]
    ladder = [unit * one for one in ladder if one >= rows / 256]  # a lower one would fit the noise, and slowly
    return tuning.best_of(
        ladder, lambda own: _Customers(own, settings).quickly(ladder), some, tuning.CUSTOMER_FOLDS, some.weight
    )


class _Customers:
    """As printed, a row's charge is paid for each pattern that matches it."""

    def __init__(self, answers: Answers, settings: Settings) -> None:
        self.answers, self.patterns, self.most = answers, Patterns(answers), settings.most
        self.charge, self.prize = answers.costs(settings.pull)

    def _solve(self, customer: int, complexities: Sequence[float], work: float) -> list[tuple[Rule, cover.Cover]]:
        rows, space = self.answers.rows_of(customer), self.answers.space
        charge, prize = self.charge[rows], self.prize[rows]
        if plain := plain_rule(self.answers.passed[rows]):
            paid = [charge.sum() + each if plain[0].clauses else prize.sum() for each in complexities]
            return [(plain, cover.Cover(np.empty(0), one, one, 0)) for one in paid]
        masks, conditions = self.patterns.of(rows, prize - charge, min(complexities))
        cost = totals(masks, full(len(prize)), charge)
        covers = [cover.solve(masks, cost + each, prize, self.most, work) for each in complexities]
        return [(any_of([space.pattern(own) for own in conditions[one.chosen].tolist()]), one) for one in covers]

    def quickly(self, complexities: Sequence[float]) -> list[Learnt]:
        """The rules at each γc, for a fold. A few may fall short of optimal, mostly in how they break ties."""
        found = each_customer(range(self.answers.customers), lambda one: self._solve(one, complexities, _LEAST_WORK))
        return [Learnt([rule for rule, _ in own]) for own in zip(*found)]

    def fully(self, complexity: float, work: float) -> Learnt:
        """Customers share the work equally, and what the easy ones leave goes to the hard."""
        found: dict[int, tuple[Rule, cover.Cover]] = {}
        unproven, each = list(range(self.answers.customers)), -1.0
        while unproven and (share := max(work / len(unproven), _LEAST_WORK)) > 2 * each:
            each = share
            solved = each_customer(unproven, lambda one, each=each: self._solve(one, [complexity], each)[0])  # type: ignore[misc]
            found |= zip(unproven, solved)
            work -= sum(one.work for _, one in solved)
            unproven = [number for number, (_, one) in found.items() if one.bound < one.objective]
        objectives, bounds = np.array([(one.objective, one.bound) for _, one in found.values()]).T
        return Learnt(
            [rule for rule, _ in found.values()],
            objectives=objectives,
            bounds=bounds,
            figures={"complexity": complexity},
        )


def _for_population(answers: Answers, settings: Settings) -> Learnt:
    """Down a ladder of γc on each fold, until held-out errors rise or time runs out.

    The folds' patterns then start the full search.
    """
    work = 1e9 * settings.seconds(0)
    some, total = (
        answers.thinned(int(np.clip(2e7 / set_count(answers.space), 2_000, _TUNING_ROWS))),
        float(answers.weight.sum()),
    )
    parts = [some.without(fold, tuning.POPULATION_FOLDS) for fold in range(tuning.POPULATION_FOLDS)]
    searches, judged = [Population(part, settings.most) for part in parts], answers.thinned(_JUDGING_ROWS, False)
    ladder = [settings.complexity] if settings.complexity is not None else _ladder(total, float(balanced(some).min()))
    weight = balanced(judged)
    trials: list[tuple[float, list[Learnt], np.ndarray, list[np.ndarray]]] = []
    errors: list[float] = []
    left = max(1.5 * work, 1e10)
    for complexity in ladder:
        log.info("Trying a complexity of %.3g on held-out rows", complexity)
        shares = [part.weight.sum() / total for part in parts]
        each = max(5 * searches[0].pricing.effort, 1e8) * (1 if len(ladder) > 1 else 3)
        folds = [one.docmp(complexity * share, min(each, work / 4)) for one, share in zip(searches, shares)]
        wrong = weight * np.abs(tuning.held_out(judged, folds) - judged.passed)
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
        or error - errors[best] < np.sqrt(((trial[2] - trials[best][2]) ** 2 / judged.weight.clip(1)).sum()) / 2
    )
    log.info("Searching for the best rule")
    search = Population(answers, settings.most)
    search.add(np.concatenate(found))
    return replace(
        search.docmp(complexity, work), held_out=tuning.held_out(answers, folds), figures={"complexity": complexity}
    )


def _ladder(total: float, lightest: float) -> list[float]:
    """From 3% of all rows down to less than the `lightest` that a fold learns from."""
    steps = int(np.ceil(np.log(max(0.03 * total / (0.3 * lightest), 1)) / np.log(3))) + 1
    return [float(f"{0.03 * total / 3**step:.2g}") for step in range(steps)]
