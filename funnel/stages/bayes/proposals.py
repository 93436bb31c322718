"""Metropolis proposals, shaped by an earlier run. Each returns the new state and the log Hastings correction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from funnel.stages.bayes.prior import ALWAYS, Space
from funnel.stages.bayes.state import State
from funnel.stages.bayes.surrogate import Surrogate
from funnel.stages.quadrature import Array

Move = Callable[[State], tuple[State, Array | float]]


class Proposals:
    def __init__(self, space: Space, surrogate: Surrogate, history: State, random: np.random.Generator) -> None:
        self.space, self.history, self.random = space, history, random
        groups, inclusion = space.groups, history.on.mean(0)
        doubt = np.minimum(inclusion, 1 - inclusion)
        is_large = np.array([group.is_large for group in groups])
        is_free = np.array([group.family != ALWAYS for group in groups])
        self.visits = np.where(is_large, 0.5, is_free * np.clip(15 * doubt, 0.1, 1))

        # A group that another can stand in for moves only when both are integrated out, or are swapped.
        self.switchable = np.flatnonzero(is_free & ~is_large)
        gram = surrogate.gram.sum(0)[:-1, :-1]
        starts = [group.span.start for group in groups]
        for stage, span in enumerate(space.design.spans):
            own = surrogate.gram[stage, span, span]
            gram[span], gram[span, span] = 0, own - np.outer(own[0], own[0]) / max(own[0, 0], 1e-12)
        unit = 1 / np.sqrt(gram.diagonal().clip(1e-9))
        alike = np.maximum.reduceat(np.maximum.reduceat((gram * np.outer(unit, unit)) ** 2, starts, 0), starts, 1)
        alike = (alike * (1 - np.eye(len(groups))))[np.ix_(self.switchable, self.switchable)].clip(0, 1)
        self.partners = np.cumsum(alike**2 + 1e-9, 1)
        self.overlap = alike.max(1, initial=0) ** 2
        self.urges = np.cumsum((doubt[self.switchable] + 0.01 + 0.2 * self.overlap * inclusion[self.switchable]) * (0.1 + self.overlap))

        links = history.links
        self.spike = (links == 0).mean(0).clip(0.1, 0.7) * (space.prior.link_inclusion < 1)
        present = np.maximum((links != 0).sum(0), 1)
        self.centre = links.sum(0) / present
        spread = np.sqrt((np.where(links != 0, links - self.centre, 0) ** 2).sum(0) / present)
        self.spread = np.where(present > 10, spread.clip(1e-4), 0.1 * space.prior.link_sd)

    def moves(self, is_large: np.ndarray) -> Iterator[Move]:
        """Of the links and the slab's width."""
        count = len(self.spike)
        for link in self.random.permutation(count)[:6]:
            yield partial(self._redraw_link, link)
        yield from [self._walk_links] * min(count, 2)
        if len(set(self.space.prior.slab_range)) > 1:
            yield partial(self._walk_width, is_large & (self.random.random() < 0.6))

    def switches(self) -> Iterator[Move]:
        """Of inclusions."""
        yield from [self._switch] * (min(4, 1 + int(self.overlap.sum() / 2)) if len(self.switchable) else 0)

    def _redraw_link(self, link: int, state: State) -> tuple[State, Array]:
        """From the spike, or a heavy-tailed fit to the link's earlier draws, or its prior."""
        count, centre, spread, wide = len(state), self.centre[link], self.spread[link], self.space.prior.link_sd
        drawn = np.where(self.random.random(count) < 0.85, centre + spread * self.random.standard_t(4, count), self.random.normal(0, wide, count))
        links = state.links.copy()
        links[:, link] = drawn * (self.random.random(count) >= self.spike[link])

        def log_density(values: Array) -> Array:
            slab = 0.85 * 0.375 / spread * (1 + ((values - centre) / spread) ** 2 / 4) ** -2.5
            slab += 0.15 * np.exp(-0.5 * (values / wide) ** 2) / (wide * np.sqrt(2 * np.pi))
            return np.log(np.where(values == 0, max(self.spike[link], 1e-300), (1 - self.spike[link]) * slab))

        return replace(state, links=links), log_density(state.links[:, link]) - log_density(links[:, link])

    def _walk_links(self, state: State) -> tuple[State, float]:
        """The links that are in, by the difference of two earlier draws, at a random scale."""
        count = len(state)
        one, other = self.history.links[self.random.integers(len(self.history), size=(2, count))]
        step = one - other + 0.3 * self.spread * self.random.standard_normal(one.shape)
        step *= np.exp(self.random.normal(-0.4, 0.9, (count, 1)))
        return replace(state, links=state.links + step * (state.links != 0)), 0.0

    def _walk_width(self, carried: np.ndarray, state: State) -> tuple[State, Array]:
        """The `carried` weights stretch with the slab, or many small ones would pin its width."""
        step = self.random.normal(0, 0.45, len(state)) * self.random.choice([0.3, 1, 1], len(state))
        weights = np.where(carried, state.weights * np.exp(step)[:, None], state.weights) if carried.any() else state.weights
        return replace(state, width=state.width * np.exp(step), weights=weights), step * (state.weights[:, carried] != 0).sum(1)

    def _switch(self, state: State) -> tuple[State, float]:
        """Turn one group in or out, and sometimes a like one with it."""
        count, on = len(state), state.on.copy()
        first = np.searchsorted(self.urges, self.urges[-1] * self.random.random(count))
        partners = self.partners[first]
        second = (partners < partners[:, -1:] * self.random.random((count, 1))).sum(1)
        on[range(count), self.switchable[first]] ^= True
        on[range(count), self.switchable[second]] ^= (self.random.random(count) < 0.7 * self.overlap[first]) & (first != second)
        return replace(state, on=on), 0.0
