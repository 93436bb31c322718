"""The covariates that raise or lower each score most, against a customer with the training average of each term."""

import numpy as np
import pyarrow as pa

from funnel.stages.derivatives import Derivatives
from funnel.stages.quadrature import Array
from funnel.tables import sql
from funnel.tables.arrays import as_arrow
from funnel.tables.terms import inputs
from funnel.targeting.changes import Scenario
from funnel.targeting.forecast import Chances, Forecast


class Reasons:
    """A covariate's line, bend and gap count as one reason, weighed by the slope of the log score in each index."""

    def __init__(self, forecast: Forecast, scenario: Scenario, goal: int, count: int) -> None:
        model = forecast.model
        parts: dict[tuple[str, int], list[str]] = {}
        for stage, equation in enumerate(model.equations[: goal + 1]):
            for slope, piece in zip(model.point[model.spans[stage]][1:], equation.pieces):
                if slope:
                    name = ":".join(dict.fromkeys(key[2:] for key in inputs(piece.expression)))
                    centred = f"({forecast.piece_sql(piece, scenario, stage)} - {sql.number(piece.mean)})"
                    parts.setdefault((name, stage), []).append(f"{sql.number(slope)} * {centred}")
        self.names = list(dict.fromkeys(name for name, _ in parts))
        self.cells = [(self.names.index(name), stage) for name, stage in parts]
        self.selected = [sql.balanced("+", own) for own in parts.values()]
        self.goal, self.count = goal, count
        self.orthants = Chances(model, np.array(model.point), rough=True).orthants
        labels = [f"{name} {way}" for name in self.names for way in ("lowers", "raises")]
        query = f"SELECT unnest([{sql.texts(labels)}]::VARCHAR[] || [NULL])"
        self.labels = next(forecast.table.batches(query)).column(0)

    def _slopes(self, indices: Array, stages: int) -> Array:
        slopes = np.zeros((self.goal + 1, indices.shape[1]))
        limits, whole = list(np.clip(indices[:stages], -30, 30)), self.orthants[stages - 1]
        if whole.independent:
            slopes[:stages] = [Derivatives(self.orthants[0], [limit]).first((0,)) for limit in limits]
        else:
            row = Derivatives(whole, limits)
            slopes[:stages] = [row.first((stage,)) for stage in range(stages)]
        return slopes

    def columns(self, parts: list[Array], indices: Array, given: int | np.ndarray) -> dict[str, pa.Array]:
        slopes = self._slopes(indices, self.goal + 1)
        for passed in np.unique(given):
            if passed:
                slopes -= self._slopes(indices, passed) * (given == passed)
        effects = np.zeros((len(self.names) + 1, indices.shape[1]))
        for (name, stage), part in zip(self.cells, parts):
            effects[name] += slopes[stage] * part
        effects = np.ascontiguousarray(effects.T)
        sizes, rows, found = np.abs(effects), np.arange(len(effects)), {}
        for number in range(1, self.count + 1):
            largest = sizes.argmax(1)
            label = np.where(sizes[rows, largest] > 1e-9, 2 * largest + (effects[rows, largest] > 0), len(self.labels) - 1)
            found[f"reason_{number}"] = self.labels.take(as_arrow(label))
            sizes[rows, largest] = 0
        return found
