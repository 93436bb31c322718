"""A model bound to a table: DuckDB computes each stage's index, and NumPy turns indices into probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa

from funnel.errors import DataError, OptionError, fold, raise_together
from funnel.stages.model import Model
from funnel.stages.orthant import Orthant
from funnel.stages.quadrature import Array
from funnel.tables import columns, sql, typed
from funnel.tables.arrays import as_numpy
from funnel.tables.columns import Column, Number
from funnel.tables.table import Table
from funnel.tables.terms import Piece, inputs, to_sql
from funnel.targeting.changes import Scenario
from funnel.targeting.money import Amount

_FARTHEST = 1e3  # an index beyond this decides the stage as surely, and squares of it stay exact enough


class Chances:
    """Probabilities of passing, for one vector of parameters or a batch of them."""

    def __init__(self, model: Model, parameters: Array, rough: bool = False) -> None:
        self.model, self.parameters = model, parameters
        correlation = model.correlation_matrix(parameters)
        self.orthants = [Orthant(correlation[..., :size, :size], rough) for size in range(1, len(model.equations) + 1)]

    def passing(self, indices: Array, given: int | np.ndarray = 0) -> Array:
        """P(pass stage k and all before | passed the first `given`), shaped like `indices`: (stages, ..., rows)."""
        limits = list(np.clip(indices, -_FARTHEST, _FARTHEST))
        logs = np.zeros((len(limits) + 1, *indices.shape[1:]))
        if self.orthants[-1].independent:
            np.cumsum([self.orthants[0].log_probability([limit]) for limit in limits], 0, out=logs[1:])
        else:
            for size in range(max(1, int(np.min(given, initial=len(limits)))), len(limits) + 1):
                np.minimum(self.orthants[size - 1].log_probability(limits[:size]), logs[size - 1], out=logs[size])
        if np.any(given):
            logs -= np.take_along_axis(logs, np.broadcast_to(given, logs[:1].shape), 0)
        return np.exp(np.minimum(logs[1:], 0))

    def indices(self, pieces: Sequence[Array]) -> Array:
        """From each stage's pieces, shaped (pieces, rows), to (stages, ..., rows)."""
        own = [self.parameters[..., span] for span in self.model.spans]
        return np.stack([one[..., :1] + one[..., 1:] @ x for one, x in zip(own, pieces)])


@dataclass(frozen=True)
class Inputs:
    """One scenario's arrays for one batch of rows."""

    indices: Array  # (stages, rows)
    amounts: Array  # (amounts, rows)
    pieces: list[Array]  # for each stage, where they were asked for


def needed_columns(model: Model, stages: int) -> list[Column]:
    keys = {key for equation in model.equations[:stages] for piece in equation.pieces for key in inputs(piece.expression)}
    return [column for column in model.columns if column.key in keys]


def require_known(model: Model, stages: int, given: int) -> None:
    """Refuse a forecast that needs a column before it has a value."""
    for column in needed_columns(model, stages):
        if column.known_after > given:
            stage = model.stages[column.known_after - 1]
            raise OptionError(
                f"The model uses '{column.name}', which is known only once '{stage}' is passed. Score those who have "
                f"passed it, with --given {stage}, or stop at that stage, with --goal {stage}."
            )


class Forecast:
    """The first `stages` equations of a model on a table. Covariates in `unread` are set, so need not be there."""

    def __init__(
        self, model: Model, table: Table, stages: int, amounts: Sequence[Amount] = (), unread: frozenset[str] = frozenset()
    ) -> None:
        self.model, self.table, self.stages, self.amounts = model, table, stages, amounts
        self.columns = [column for column in needed_columns(model, stages) if column.name not in unread]
        self.readings = columns.read_columns(table, self.columns)
        present = {fold(column): column for column in table.columns}
        names = list(({fold(name): name for name in unread} | present).values())
        self.mentioned = list(dict.fromkeys(name for one in amounts for name in typed.mentioned(names, one.expression, one.option)))
        own = typed.values(table, [name for name in self.mentioned if fold(name) in present], strict=True)
        self.typed = {f"t:{fold(name)}": value for name, value in own.items()}
        self.chances = Chances(model, np.array(model.point))

    def source(self, carried: Mapping[str, str], numbered: bool = False) -> str:
        """The table's rows under the names that terms and amounts read, with further columns."""
        return columns.select(self.table.numbered if numbered else self.table.source, {**carried, **self.readings, **self.typed})

    def piece_sql(self, piece: Piece, scenario: Scenario, stage: int) -> str:
        value = to_sql(piece.expression, scenario.changed if stage >= scenario.at else None)
        return f"coalesce({value}, {sql.number(piece.mean)})"

    def index_sql(self, stage: int, scenario: Scenario) -> str:
        intercept, *slopes = self.model.point[self.model.spans[stage]]
        pieces = self.model.equations[stage].pieces
        parts = [f"{sql.number(slope)} * {self.piece_sql(piece, scenario, stage)}" for slope, piece in zip(slopes, pieces) if slope]
        return sql.balanced("+", [sql.number(intercept), *parts])

    @cached_property
    def note_sql(self) -> str:
        """What the model had to take at its training average in a row."""
        notes = []
        for column in self.columns:
            if isinstance(column, Number) and column.fill is not None:
                continue
            cause = "empty" if isinstance(column, Number) else "unseen level"
            notes.append((f"{sql.name(column.key)} IS NULL", sql.text(f"{column.name}: {cause}")))
        if not notes:
            return "NULL::VARCHAR"
        listing = ", ".join(f"CASE WHEN {unknown} THEN {note} END" for unknown, note in notes)
        return f"CASE WHEN {sql.balanced('OR', [unknown for unknown, _ in notes])} THEN concat_ws('; ', {listing}) END"

    def stream(
        self, source: str, scenarios: Sequence[Scenario], extra: Sequence[str] = (), pieces: bool = False
    ) -> Iterator[tuple[list[pa.Array], list[Inputs]]]:
        """Batch by batch and in order: the `extra` columns, and each scenario's inputs."""
        selected = list(extra)
        for number, scenario in enumerate(scenarios):
            source = self._with_amounts(source, scenario, number)
            selected += [self.index_sql(stage, scenario) for stage in range(self.stages)]
            selected += [f"__funnel_amount_{number}_{i}" for i in range(len(self.amounts))]
            for stage, equation in enumerate(self.model.equations[: self.stages * pieces]):
                selected += [self.piece_sql(piece, scenario, stage) for piece in equation.pieces]
        query = f"SELECT {', '.join(f'{one} AS __funnel_{i}' for i, one in enumerate(selected))} FROM {source}"
        sizes = [self.stages, len(self.amounts), *(len(one.pieces) for one in self.model.equations[: self.stages * pieces])]
        for batch in self.table.batches(query, len(selected)):
            values = np.stack([as_numpy(column) for column in batch.columns[len(extra) :]])
            found = []
            for own, scenario in zip(np.split(values, len(scenarios)), scenarios):
                indices, amounts, *by_stage = np.split(own, np.cumsum(sizes)[:-1])
                if not (np.isfinite(indices).all() and np.isfinite(amounts).all()):
                    self._fail(amounts, scenario)
                found.append(Inputs(indices, amounts, by_stage))
            yield batch.columns[: len(extra)], found

    def _with_amounts(self, source: str, scenario: Scenario, number: int) -> str:
        if not self.amounts:
            return source
        own = {name: scenario.changed.get(key, sql.name(key)) for name in self.mentioned for key in [f"t:{fold(name)}"]}
        dropped = f" EXCLUDE ({', '.join(map(sql.name, own))})" if own else ""
        named = f"(SELECT *, {sql.aliased(own)} FROM {source})" if own else source
        computed = [f"CAST(({one.expression}\n) AS DOUBLE) AS __funnel_amount_{number}_{i}" for i, one in enumerate(self.amounts)]
        for amount, value in zip(self.amounts, computed):
            try:
                self.table.connection.sql(f"SELECT *, {value} FROM {named}")
            except (duckdb.BinderException, duckdb.CatalogException) as error:
                typed.explain(self.table, error, f"{amount.option} {amount.expression}")
        return f"(SELECT *{dropped}, {', '.join(computed)} FROM {named})"

    def _fail(self, amounts: Array, scenario: Scenario) -> None:
        for amount, values in zip(self.amounts, amounts):
            if not np.isfinite(values).all():
                raise DataError(
                    f"{amount.option} {amount.expression} is empty or infinite for some rows. Give those a figure, as in "
                    f"coalesce({amount.expression}, 0), or leave them out with --where."
                )
        pieces = [piece for equation in self.model.equations[: self.stages] for piece in equation.pieces]
        read = [piece for piece in pieces if set(inputs(piece.expression)) <= set(self.readings)]
        raise_together(columns.not_finite(self.table, self.readings, read))
        changed = [piece.name for piece in pieces if set(inputs(piece.expression)) & set(scenario.changed)]
        raise DataError(f"After the change, one of the terms {', '.join(changed[:8])} is infinite or undefined. Choose other levels.")
