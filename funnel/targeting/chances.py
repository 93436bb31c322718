"""From a model's terms to probabilities of passing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from funnel.stages.model import Model
from funnel.stages.orthant import TAIL, Orthant
from funnel.stages.quadrature import Array
from funnel.tables import resources

if TYPE_CHECKING:
    from funnel.targeting.vectorised import Program

_COMPILED_FROM = 3e8
_COMPILED_BYTES = 700_000_000  # under a tighter limit, Numba would take too much of it
FARTHEST = 1e3  # an index beyond this decides the stage as surely, and squares of it stay exact enough
_CHUNK = 32_768


class Chances:
    """For the first `stages` equations, under the model's point estimate or under each of its draws."""

    def __init__(self, model: Model, stages: int, draws: bool = False, rough: bool = False, fine: bool = False) -> None:
        self.parameters = np.array(model.parameter_draws if draws else model.point)
        self.spans = model.spans[:stages]
        correlation = model.correlation_matrix(self.parameters)
        self.orthants = [Orthant(correlation[..., :size, :size], rough or draws, fine) for size in range(1, stages + 1)]
        self.program: Program | None = None

    def expect(self, rows: int) -> None:
        """Load the compiled loop, if it saves more on this many rows than the half second that it takes."""
        size, has_room = len(self.orthants), resources.current().share(1, _COMPILED_BYTES) >= _COMPILED_BYTES
        if rows * 5.0**size > _COMPILED_FROM and has_room and not self.orthants[-1].independent and size <= 5:
            from funnel.targeting.vectorised import Program

            self.program = Program(self.orthants)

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
        if self.program is None or np.any(given):
            return passing_chances(self.logs(indices), given)
        chances = self.program.probabilities(indices)
        if len(tail := np.flatnonzero(chances[-1] < TAIL)):
            chances[:, tail] = passing_chances(self._planned_logs(indices[:, tail]))
        return chances

    def logs(self, indices: Array) -> Array:
        """The log probability of passing the first 0, 1, 2, ... stages."""
        if self.program is None:
            return self._planned_logs(indices)
        chances = self.program.probabilities(indices)
        logs, tail = np.log(np.vstack([np.ones(chances.shape[1]), chances.clip(TAIL)])), chances[-1] < TAIL
        logs[:, tail] = self._planned_logs(indices[:, tail])
        return logs

    def _planned_logs(self, indices: Array) -> Array:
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
