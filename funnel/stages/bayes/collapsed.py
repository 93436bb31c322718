"""The surrogate with the included coefficients integrated out, for all chains at once."""

from dataclasses import dataclass

import numpy as np

from funnel.stages.bayes.surrogate import Quadratic, Surrogate
from funnel.stages.quadrature import Array


class Included:
    """Each chain's included weights, in slots by stage that are padded to a common number."""

    def __init__(self, surrogate: Surrogate, spans: list[slice], chosen: np.ndarray) -> None:
        self.surrogate, self.chains = surrogate, np.arange(len(chosen))[:, None]
        padding, slots = chosen.shape[1], []
        for span in spans:
            own = chosen[:, span]
            counts = own.sum(1, keepdims=True)
            order = np.argsort(~own, axis=1, kind="stable")[:, : counts.max()]
            slots.append(np.where(np.arange(order.shape[1]) < counts, order + span.start, padding))
        self.slots = np.concatenate(slots, 1)
        ends = np.cumsum([own.shape[1] for own in slots]).tolist()
        self.spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
        flat = surrogate.gram.reshape(len(spans), -1)
        self.blocks = {}
        for stage, own in enumerate(slots):
            for earlier in range(0 if surrogate.polynomials else stage, stage + 1):
                cells = (own[:, :, None] * (padding + 1) + slots[earlier][:, None]).reshape(len(own), -1)
                self.blocks[stage, earlier] = flat[stage:].take(cells, 1).swapaxes(0, 1)

    def integrate(self, quadratic: Quadratic, precision: Array, held: Array | None) -> "Integral":
        """`precision` is the prior's, for each weight. `held` are weights that stay as they are, zero elsewhere."""
        count, size = self.slots.shape
        pull, level = quadratic.pull, quadratic.level
        if held is not None:
            spread, used = self.surrogate.spread(quadratic), np.flatnonzero(held.any(0))
            pushed = (spread * (spread[..., used] * held[:, used] @ self.surrogate.gram[:, used])).sum(0)
            level = level + ((pull - 0.5 * pushed) * held).sum(1)
            pull = pull - pushed
        matrix = np.zeros((count, size + 1, size + 1))
        for (stage, earlier), gram in self.blocks.items():
            slopes = quadratic.slopes[:, None, stage:, stage] * quadratic.slopes[:, None, stage:, earlier]
            target = matrix[:, self.spans[stage], self.spans[earlier]]
            target[:] = (slopes @ gram).reshape(target.shape)
        return Integral.of(matrix, pull[self.chains, self.slots], precision[self.chains, self.slots], level)


@dataclass(frozen=True)
class Integral:
    log_value: Array
    factor: Array  # of the posterior precision
    mean: Array  # factor' times the posterior mean

    @classmethod
    def of(cls, matrix: Array, pull: Array, precision: Array, level: Array | float = 0.0) -> "Integral":
        """∫ exp(level + pull'w - ½ w'Hw) N(w; 0, 1 / precision) dw, where H is the lower half of `matrix`.

        `matrix` has a spare last row. With the pull in it, the Cholesky factor's last row is the whitened mean.
        """
        count, size = pull.shape
        diagonal = matrix.reshape(count, -1)[:, :: size + 2]
        diagonal[:, :size] = diagonal[:, :size] * (1 + 1e-13) + precision
        diagonal[:, size] = 1e200
        matrix[:, size, :size] = pull
        factor = np.linalg.cholesky(matrix)
        mean, pivots = factor[:, size, :size], factor.diagonal(0, 1, 2)[:, :size]
        return cls(level + 0.5 * (mean**2 + np.log(precision / pivots**2)).sum(1), factor[:, :size, :size], mean)

    def weights(self, shocks: Array) -> Array:
        """The weights at these standard normal distances from the mean."""
        return np.linalg.solve(self.factor.swapaxes(1, 2), (self.mean + shocks)[..., None])[..., 0]

    def shocks(self, weights: Array) -> Array:
        return (weights[:, None] @ self.factor)[:, 0] - self.mean
