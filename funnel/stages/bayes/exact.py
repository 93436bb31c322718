"""Markov chains on the exact posterior: each of the surrogate's moves is confirmed against the likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from funnel.stages.bayes.chains import Chains
from funnel.stages.bayes.collapsed import Included, Integral
from funnel.stages.bayes.proposals import Proposals
from funnel.stages.bayes.state import State, choose
from funnel.stages.quadrature import Array

# Where outcomes are nearly separated the posterior's tails are far heavier than the surrogate's, and a chain out there
# would refuse every move back. Every third sweep therefore proposes from a flattened surrogate.
_POWERS = (1.0, 1.0, 0.1, 1.0, 1.0, 0.005)


class ExactChains(Chains):
    def __init__(self, chains: Chains, likelihood: Callable[[State], Array]) -> None:
        super().__init__(chains.space, chains.state, chains.random)
        self.proposals: Proposals = chains.proposals
        self.surrogates = {power: chains.surrogate.tempered(power) for power in _POWERS}
        self.likelihood, self.values = likelihood, likelihood(self.state)
        self.steps: dict[tuple[float, int], float] = {}
        self.sweeps, self.tuning = 0, True

    def sweep(self) -> None:
        self.power = _POWERS[self.sweeps % len(_POWERS)]
        self.surrogate, self.sweeps = self.surrogates[self.power], self.sweeps + 1
        super().sweep()

    def _adopt(self, proposed: State) -> np.ndarray:
        """Delayed acceptance: the surrogate has had its say, and what it misses decides."""
        old, values = self.state, self.values.copy()
        moved = (proposed.weights != old.weights).any(1) | (proposed.links != old.links).any(1)
        if moved.any():
            values[moved] = self.likelihood(proposed.take(moved))
        expected = self.surrogate.value(proposed.links, proposed.weights) - self.surrogate.value(old.links, old.weights)
        accepted = self._accepts(values - self.values - expected)
        self.state, self.values = choose(accepted, proposed, old), np.where(accepted, values, self.values)
        return accepted

    def _move_groups(self, visited: np.ndarray) -> None:
        """In batches, since moving many groups at once invites a refusal. Random order makes each reversible."""
        batches = int(np.clip(20_000 // self.space.design.rows, 4, 24)) if self.power == 1 else 2
        order = self.random.permutation(visited)
        for part in np.array_split(order, batches)[: len(order)]:
            self._adopt(self._update_groups(part[: self.random.integers(1, 9) if self.power == 1 else 1]))

    def _shocks(self, included: Included, integral: Integral) -> Array:
        return integral.shocks(included.read(self.state.weights))

    def _follow(self, proposed: State, included: Included, old: Integral, new: Integral) -> State:
        """The weights keep their standardised distance from the mean."""
        return replace(proposed, weights=included.write(new.weights(self._shocks(included, old))))

    def _redraw(self, stage: int, included: Included, integral: Integral) -> None:
        """Only partly, by Crank-Nicolson steps."""
        for _ in range(2):
            step = self.steps.setdefault((self.power, stage), 0.5 * np.sqrt(self.power))
            shocks = np.sqrt(1 - step**2) * self._shocks(included, integral) + step * self.random.standard_normal(
                included.slots.shape
            )
            accepted = self._adopt(replace(self.state, weights=included.write(integral.weights(shocks))))
            if self.tuning:
                self.steps[self.power, stage] = min(1.0, step * np.exp(1.5 * (accepted.mean() - 0.45)))
