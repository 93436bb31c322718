"""Markov chains over inclusions, links and the slab's width, all stepping together in NumPy.

They sample the surrogate posterior. Given an `exact` likelihood, each move is instead confirmed against it (delayed
acceptance), which is slower and needs no weights.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import betaln

from funnel.stages.bayes.collapsed import Included, Integral
from funnel.stages.bayes.prior import ALWAYS, Space
from funnel.stages.bayes.proposals import Proposals
from funnel.stages.bayes.state import State, choose
from funnel.stages.bayes.surrogate import Surrogate
from funnel.stages.quadrature import Array



class Chains:
    def __init__(self, space: Space, state: State, random: np.random.Generator) -> None:
        self.space, self.state, self.random = space, state, random
        groups, prior = space.groups, space.prior
        self.group_of = np.array([number for number, group in enumerate(groups) for _ in range(group.size)])
        self.is_intercept = np.array([group.term is None for group in groups])[self.group_of]
        self.is_large = np.array([group.is_large for group in groups])[self.group_of]
        self.membership = (np.array([group.family for group in groups])[:, None] == np.arange(ALWAYS)).astype(float)
        self.rates = np.array([prior.terms, prior.bends, prior.bends]).T
        self.count = len(state.on)
        self.surrogate: Surrogate
        self.proposals: Proposals
        self.exact: Callable[[State], Array] | None = None
        self._excess: Array  # of the exact log-likelihood over the surrogate
        self.height: Array  # the log posterior of what is not integrated out
        self.boldness = {"groups": 0.25, "weights": 0.7}
        self.tuning = False

    def confirm_with(self, exact: Callable[[State], Array]) -> None:
        self.exact = exact
        self._excess = exact(self.state) - self.surrogate.value(self.state.links, self.state.weights)

    def sweep(self) -> None:
        visited = np.flatnonzero(self.random.random(len(self.space.groups)) < self.proposals.visits)
        if self.exact:
            size = max(1, round(self.boldness["groups"] * len(visited)))
            for part in np.array_split(self.random.permutation(visited), min(6, -(-len(visited) // size)) or 1):
                self._confirm(self._update_groups(part[:size]), "groups")
        else:
            self.state = self._update_groups(visited)
        self._integrated_moves()

    def _confirm(self, proposed: State, kind: str | None = None) -> np.ndarray:
        assert self.exact
        excess = self.exact(proposed) - self.surrogate.value(proposed.links, proposed.weights)
        accepted = self._accepts(excess - self._excess)
        self.state, self._excess = choose(accepted, proposed, self.state), np.where(accepted, excess, self._excess)
        if kind and self.tuning:
            self.boldness[kind] = min(1.0, self.boldness[kind] * np.exp(0.5 * (accepted.mean() - 0.45)))
        return accepted

    def _accepts(self, log_ratio: Array) -> np.ndarray:
        return np.asarray(-self.random.standard_exponential(self.count) < log_ratio)

    def _update_groups(self, visited: np.ndarray) -> State:
        """Gibbs: each group in or out, with its weights, given all the others."""
        state, surrogate, random = self.state, self.surrogate, self.random
        on, weights, quadratic = state.on.copy(), state.weights.copy(), surrogate.at(state.links)
        moved = surrogate.spread(quadratic)[..., :-1] * weights
        slopes = np.ascontiguousarray(quadratic.slopes.transpose(2, 1, 0))
        counts, slab = (on @ self.membership).T.copy(), state.width**-2.0
        thresholds = random.logistic(size=(len(visited), self.count))
        for number, threshold in zip(visited.tolist(), thresholds):
            group = self.space.groups[number]
            span, own = group.span, slopes[group.stage]
            weights[:, span] = moved[..., span] = 0
            others = moved @ surrogate.gram[:, span, :-1].swapaxes(1, 2)
            pull = quadratic.pull[:, span] - np.einsum("kc,kcs->cs", own, others)
            precision = ((own * own).T @ surrogate.gram[:, span, span].reshape(len(own), -1)).reshape(-1, group.size, group.size)
            evidence, drawn = _conditional(precision, slab, pull, random.standard_normal(pull.shape))
            if group.family != ALWAYS:
                rest = counts[group.family] - on[:, number]
                odds = (self.rates[0, group.family] + rest) / (self.rates[1, group.family] + self.space.sizes[group.family] - 1 - rest)
                on[:, number] = included = evidence + np.log(odds) > threshold
                counts[group.family] = rest + included
                drawn *= included[:, None]
            weights[:, span] = drawn
            moved[..., span] = own[:, :, None] * drawn
        return replace(state, on=on, weights=weights)

    def _log_prior(self, state: State) -> Array:
        """Of all that is not integrated out, up to a constant."""
        prior, counts = self.space.prior, state.on @ self.membership
        total = betaln(self.rates[0] + counts, self.rates[1] + self.space.sizes - counts).sum(1)
        slab = np.log(prior.link_inclusion / prior.link_sd / np.sqrt(2 * np.pi)) - 0.5 * (state.links / prior.link_sd) ** 2
        total += np.where(state.links != 0, slab, np.log(max(1 - prior.link_inclusion, 1e-300))).sum(1)
        if self.is_large.any():
            held = state.on[:, self.group_of[self.is_large]].sum(1)
            total -= held * np.log(state.width) + 0.5 * (state.weights[:, self.is_large] ** 2).sum(1) / state.width**2
        low, high = prior.slab_range
        return np.where((state.width >= low) & (state.width <= high), total, -np.inf)

    def _included(self, on: np.ndarray) -> Included:
        return Included(self.surrogate, self.space.design.spans, on[:, self.group_of] & ~self.is_large)

    def _integrate(self, state: State, included: Included) -> Integral:
        precision = np.ones((self.count, len(self.group_of) + 1))
        precision[:, :-1] = np.where(self.is_intercept, self.space.prior.intercept_sd**-2.0, state.width[:, None] ** -2.0)
        held = np.pad(state.weights * self.is_large, ((0, 0), (0, 1))) if self.is_large.any() else None
        return included.integrate(self.surrogate.at(state.links), precision, held)

    def _with_weights(self, state: State, included: Included, integral: Integral, shocks: Array) -> State:
        weights = np.pad(state.weights * self.is_large, ((0, 0), (0, 1)))
        weights[included.chains, included.slots] = integral.weights(shocks)
        return replace(state, weights=weights[:, :-1])

    def _integrated_moves(self) -> None:
        """Metropolis with the small groups' weights integrated out, which lets links move along the ridge."""
        included = self._included(self.state.on)
        integral = self._integrate(self.state, included)
        self.height = integral.log_value + self._log_prior(self.state)
        if self.exact:
            shocks = integral.shocks(np.pad(self.state.weights, ((0, 0), (0, 1)))[included.chains, included.slots])
            shocks += self.random.standard_normal(shocks.shape) * (included.slots == len(self.group_of))
        for move in self.proposals.moves(self.is_large):
            proposed, correction = move(self.state)
            rival = self._integrate(proposed, included)
            height = rival.log_value + self._log_prior(proposed)
            accepted = self._accepts(height - self.height + correction)
            if self.exact:
                accepted &= self._confirm(choose(accepted, self._with_weights(proposed, included, rival, shocks), self.state))
                integral = choose(accepted, rival, integral)
            else:
                self.state = choose(accepted, proposed, self.state)
            self.height = np.where(accepted, height, self.height)
        if self.exact:
            for _ in range(2):
                step = self.boldness["weights"]
                fresh = np.sqrt(1 - step**2) * shocks + step * self.random.standard_normal(shocks.shape)
                accepted = self._confirm(self._with_weights(self.state, included, integral, fresh), "weights")
                shocks = np.where(accepted[:, None], fresh, shocks)
            return
        for move in self.proposals.switches():
            proposed, correction = move(self.state)
            height = self._integrate(proposed, self._included(proposed.on)).log_value + self._log_prior(proposed)
            accepted = self._accepts(height - self.height + correction)
            self.state, self.height = choose(accepted, proposed, self.state), np.where(accepted, height, self.height)
        included = self._included(self.state.on)
        shocks = self.random.standard_normal(included.slots.shape)
        self.state = self._with_weights(self.state, included, self._integrate(self.state, included), shocks)


def _conditional(precision: Array, slab: Array, pull: Array, shocks: Array) -> tuple[Array, Array]:
    """The log Bayes factor for including a group, and a draw of its weights if it is in."""
    size = pull.shape[1]
    if size == 1:
        root = np.sqrt(precision[:, 0, 0] + slab)
        mean = pull[:, 0] / root
        return 0.5 * (mean * mean + np.log(slab / root**2)), ((mean + shocks[:, 0]) / root)[:, None]
    matrix = np.zeros((len(pull), size + 1, size + 1))
    matrix[:, :size, :size] = precision
    integral = Integral.of(matrix, pull, slab[:, None])
    return integral.log_value, integral.weights(shocks)
