"""From a model's terms to probabilities of passing."""

from collections.abc import Mapping

import numpy as np

from funnel.stages.model import Model
from funnel.stages.orthant import TAIL, Orthant, is_worth_compiling
from funnel.stages.quadrature import Array

FARTHEST = 1e3  # an index beyond this decides the stage as surely, and squares of it stay exact enough
_CHUNK = 32_768


class Chances:
    """For the first `stages` equations, under the model's point estimate or under each of its draws."""

    def __init__(self, model: Model, stages: int, draws: bool = False, rough: bool = False, fine: bool = False) -> None:
        self.parameters = np.array(model.parameter_draws if draws else model.point)
        self.spans = model.spans[:stages]
        correlation = model.correlation_matrix(self.parameters)
        self.orthants = [Orthant(correlation[..., :size, :size], rough or draws, fine) for size in range(1, stages + 1)]

    def expect(self, rows: int) -> None:
        """Use the compiled loops, if that pays on so many rows. A row counts once for each draw."""
        last = self.orthants[-1]
        if not last.independent and is_worth_compiling(rows, last.size):
            self.orthants = [Orthant(one.correlation, one.rough, one.fine, compiled=True) for one in self.orthants]

    def indices(self, pieces: Mapping[int, Array], rows: int, intercepts: bool = True) -> Array:
        """(stages, [draws,] rows), from the pieces by the position of their coefficient.

        At an intercept's position stands a whole index, where DuckDB has summed it.
        """
        if self.spans[0].start in pieces:
            return np.array([pieces[span.start] for span in self.spans])
        indices = np.zeros((len(self.spans), *self.parameters.shape[:-1], rows))
        for index, span in zip(indices, self.spans):
            index += self.parameters[..., span.start, None] * intercepts
            own = [position for position in range(span.start + 1, span.stop) if position in pieces]
            if self.parameters.ndim == 1:  # not BLAS, whose rounding depends on a row's place, and would break ties
                for position in own:
                    index += self.parameters[position] * pieces[position]
            elif own:
                index += self.parameters[:, own] @ np.stack([pieces[position] for position in own])
        return indices

    def passing(self, indices: Array, given: int | np.ndarray = 0) -> Array:
        """P(pass stage k and all before | passed the first `given`)."""
        if np.any(given) or self.orthants[-1].independent:
            return passing_chances(self.logs(indices), given)
        limits, chances = list(indices.clip(-FARTHEST, FARTHEST)), np.empty_like(indices)
        for stage, orthant in enumerate(self.orthants[: len(limits)]):
            np.minimum(orthant.probability(limits[: stage + 1]), chances[stage - 1] if stage else 1, out=chances[stage])
        if len(tail := np.flatnonzero(np.atleast_2d(chances[-1] < TAIL).any(0))):
            chances[..., tail] = passing_chances(self.logs(indices[..., tail]))
        return chances

    def logs(self, indices: Array) -> Array:
        """The log probability of passing the first 0, 1, 2, ... stages."""
        logs = np.zeros((len(indices) + 1, *indices.shape[1:]))
        for start in range(0, indices.shape[-1], _CHUNK):
            limits, own = (
                list(indices[..., start : start + _CHUNK].clip(-FARTHEST, FARTHEST)),
                logs[..., start : start + _CHUNK],
            )
            for size, orthant in enumerate(self.orthants[: len(limits)], 1):
                if self.orthants[-1].independent:
                    own[size] = own[size - 1] + self.orthants[0].log_probability([limits[size - 1]])
                else:
                    np.minimum(orthant.log_probability(limits[:size]), own[size - 1], out=own[size])
        return logs


def passing_chances(logs: Array, given: int | np.ndarray = 0) -> Array:
    """From `Chances.logs`, P(pass stage k and all before | passed the first `given`)."""
    if np.any(given):
        return np.exp(np.minimum(logs[1:] - np.take_along_axis(logs, np.broadcast_to(given, logs[:1].shape), 0), 0))
    return np.exp(logs[1:])
