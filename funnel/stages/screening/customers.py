"""A rule for each customer, by DOCMP or by LAD. A customer's profiles are few, so a pattern is a mask of them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from funnel.stages.compiling import compiled
from funnel.stages.quadrature import Array
from funnel.stages.screening import cover
from funnel.stages.screening.answers import Answers, Learnt
from funnel.stages.screening.bits import full, lowest, packed, total, totals
from funnel.stages.screening.settings import Settings
from funnel.stages.threads import in_order
from funnel.tables.rules import Clause, Link, Rule, Vote, any_of

Outcome = TypeVar("Outcome")
_FOLD_WORK = 2e6


def each_customer(customers: Sequence[int], work: Callable[[int], Outcome]) -> list[Outcome]:
    size = 1 + min(len(customers) // 16, 15)
    chunks = [customers[start : start + size] for start in range(0, len(customers), size)]
    return [one for done in in_order(lambda chunk: [work(one) for one in chunk], chunks) for one in done]


def plain_rule(passed: np.ndarray, link: Link = "any") -> Rule | None:
    """The rule of a customer who passes nothing, or everything."""
    if passed.any() and not passed.all():
        return None
    if link == "any":
        return any_of([()] * bool(passed.any()))
    return (Vote(1.0, (Clause((), 0, 30.0 if passed.any() else -30.0),)),)


class Patterns:
    """Lists a customer's patterns. Of those that match the same profiles it keeps the shortest, then the best liked."""

    def __init__(self, answers: Answers) -> None:
        self.answers, self.space = answers, answers.space
        table, owner = self.space.condition_table, self.space.condition_owner
        width, rate = table.shape[1], answers.passed.sum() / max(len(answers), 1)
        seen, passes = (
            np.array([np.bincount(bins, own, width) for bins in answers.bins]).reshape(-1, width)[owner]
            for own in (None, answers.passed)
        )
        liking = ((passes * table).sum(1) + rate) / ((seen * table).sum(1) + 1)
        self.rank = self.space.lengths[:-1] - liking / (10 * self.space.size + 1)

    def of(self, rows: slice, net: Array, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """The masks and conditions of the patterns whose rows' `net` values add up to over `floor`, best rank first."""
        space, holds = self.space, self.space.conditions_met(self.answers.bins[:, rows])
        ends, room = space.starts[space.condition_owner + 1], 2048
        while True:
            masks, conditions, rank = _list(packed(holds), ends, space.sizes, self.rank, space.size, net, floor, room)
            if len(rank) < room:
                order = np.argsort(rank, kind="stable")
                return masks[order], conditions[order]
            room *= 8


@compiled
def _list(
    holds: np.ndarray, ends: np.ndarray, sizes: np.ndarray, ranks: Array, most: int, net: Array, floor: float, room: int
) -> tuple[np.ndarray, np.ndarray, Array]:
    words = holds.shape[1]
    masks, conditions, rank = np.empty((room, words), np.int64), np.empty((room, most), np.int64), np.empty(room)
    slots, good, bad = np.zeros(2 * room, np.int64), np.zeros(words, np.int64), np.zeros(words, np.int64)
    for row in range(len(net)):
        (good if net[row] > 0 else bad)[row >> 6] |= 1 << (row & 63)
    stack, path = np.zeros((most + 1, words), np.int64), np.zeros(most + 1, np.int64)
    used, ranked = np.zeros(most + 1, np.int64), np.zeros(most + 1)
    for word in range(words):
        stack[0, word] = good[word] | bad[word]
    depth, one, found = 0, 0, 0
    while found < room:
        if one == len(holds):
            if not depth:
                break
            depth -= 1
            one = path[depth] + 1
            continue
        if used[depth] + sizes[one] > most:
            one = ends[one]
            continue
        narrower, key, gain = depth == 0, 0, 0.0
        for word in range(words):
            stack[depth + 1, word] = mask = stack[depth, word] & holds[one, word]
            narrower |= mask != stack[depth, word]
            key = (key ^ mask ^ (mask >> 32)) * 0x2545F4914F6CDD1D
            mask &= good[word]
            while mask:
                gain += net[64 * word + lowest(mask)]
                mask &= mask - 1
        if not narrower or gain <= floor:
            one += 1
            continue
        path[depth], used[depth + 1], ranked[depth + 1] = one, used[depth] + sizes[one], ranked[depth] + ranks[one]
        if gain + total(stack, depth + 1, bad, net) > floor:
            slot, same = (key >> 32) & (2 * room - 1), False
            while slots[slot] and not same:
                same = True
                for word in range(words):
                    same &= masks[slots[slot] - 1, word] == stack[depth + 1, word]
                slot = slot if same else (slot + 1) & (2 * room - 1)
            if not same:
                found += 1
                slots[slot], rank[found - 1] = found, np.inf
            at = slots[slot] - 1
            if ranked[depth + 1] < rank[at]:
                rank[at] = ranked[depth + 1]
                for word in range(words):
                    masks[at, word] = stack[depth + 1, word]
                for place in range(most):
                    conditions[at, place] = path[place] if place <= depth else -1
        if used[depth + 1] < most:
            depth, one = depth + 1, ends[one]
        else:
            one += 1
    return masks[:found], conditions[:found], rank[:found]


class Docmp:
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
        found = each_customer(range(self.answers.customers), lambda one: self._solve(one, complexities, _FOLD_WORK))
        return [Learnt([rule for rule, _ in own]) for own in zip(*found)]

    def fully(self, complexity: float, work: float) -> Learnt:
        """Customers share the work equally, and what the easy ones leave goes to the hard."""
        found: dict[int, tuple[Rule, cover.Cover]] = {}
        unproven, each = list(range(self.answers.customers)), -1.0
        while unproven and work / len(unproven) > 2 * each:
            each = work / len(unproven)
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


def lad(answers: Answers, settings: Settings) -> Learnt:
    """Of the patterns that match no rejected profile, greedily those that cover most of what is left."""
    patterns = Patterns(answers)

    def solve(customer: int) -> Rule:
        rows = answers.rows_of(customer)
        passed, weight = answers.passed[rows], answers.weight[rows]
        if plain := plain_rule(passed):
            return plain
        masks, conditions = patterns.of(rows, np.where(passed, weight, -2 * weight.sum()), 0.0)
        left, chosen = packed(passed[None])[0], list[tuple[int, ...]]()
        while len(chosen) < settings.most and (gains := totals(masks, left, weight)).any():
            best = int(np.argmax(gains >= gains.max() - 1e-9))
            chosen.append(answers.space.pattern(conditions[best]))
            left &= ~masks[best]
        return any_of(chosen)

    return Learnt(each_customer(range(answers.customers), solve))
