"""Putting learnt rules into words and figures."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from funnel.stages.quadrature import Array
from funnel.stages.screening.account import Customer, Pattern
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.space import Space
from funnel.tables.rules import Clause, Vote


def pass_rates(answers: Answers, matches: Array) -> tuple[float, float, float]:
    """The share that match, b1 and b2, by least squares. A row's worth of the overall rate keeps them off 0 and 1."""
    weight, total = answers.weight, answers.weight.sum()
    sides, rate, row = np.array([matches, 1 - matches]), weight @ answers.passed / total, total / len(answers)
    weighted = sides * weight
    b1, b2 = np.linalg.solve(weighted @ sides.T + row * np.eye(2), weighted @ answers.passed + row * rate)
    edge = min(rate, 1 - rate) / (len(answers) + 1)
    b1, b2 = np.clip([b1, b2] if b1 > b2 else [rate, rate], edge, 1 - edge).tolist()
    return float(weight @ matches / total), b1, b2


def customers(answers: Answers, learnt: Learnt, names: Sequence[str]) -> list[Customer]:
    space, found = answers.space, []
    for number, ((vote,), name) in enumerate(zip(learnt.readable or learnt.rules, names)):
        rows = answers.rows_of(number)
        bins, weight, passed = answers.bins[:, rows], answers.weight[rows], answers.passed[rows]
        patterns = []
        for text, size, matches in _parts(space, vote, learnt.link != "any", bins):
            support = float(weight @ matches)
            patterns.append(
                Pattern(text, size, support, float(weight @ (matches & passed)) / support if support else None)
            )
        patterns.sort(key=lambda one: (-one.support, one.text))
        objective = gap = None
        if learnt.objectives is not None and learnt.bounds is not None:
            objective = float(learnt.objectives[number])
            gap = float(1 - learnt.bounds[number] / objective) if objective else 0.0
        found.append(Customer(name, float(weight.sum()), float(weight @ passed), tuple(patterns), objective, gap))
    return found


def _parts(space: Space, vote: Vote, additive: bool, bins: np.ndarray) -> list[tuple[str, int, np.ndarray]]:
    """Each pattern's text, size and matches. An additive rule reads as one pattern."""
    if not additive:
        return [(_words(space, one), one.least, space.matches(one.aspects, bins, one.least)) for one in vote.clauses]
    if not any(one.aspects for one in vote.clauses):
        return [("always", 0, np.ones(bins.shape[1], bool))] * (vote.clauses[0].weight > 0)
    parts = sorted(vote.clauses, key=lambda one: (bool(one.aspects), -abs(one.weight)))
    text = " ".join(f"{one.weight:+.2f}" + f" [{_words(space, one)}]" * bool(one.aspects) for one in parts)
    worth = sum((one.weight * space.matches(one.aspects, bins) for one in parts), np.zeros(bins.shape[1]))
    return [(f"{text} > 0", sum(one.least for one in parts), worth > 0)]


def _words(space: Space, clause: Clause) -> str:
    labels = [space.aspects[one].label for one in clause.aspects]
    if clause.least == len(labels):
        return " AND ".join(labels) or "always"
    return f"at least {clause.least} of: {'; '.join(labels)}"


def must_haves(space: Space, learnt: Learnt) -> dict[str, float]:
    needed: Counter[str] = Counter()
    for (vote,) in (learnt.readable or learnt.rules) if learnt.link == "any" else ():
        each = [set(one.aspects if one.least == len(one.aspects) else ()) for one in vote.clauses]
        needed.update(space.aspects[one].label for one in sorted(set.intersection(*each) if each else ()))
    return {label: count / len(learnt.rules) for label, count in needed.most_common()}
