"""Scoring a table's rows in order, batch by batch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from funnel.errors import OptionError, fold
from funnel.stages.model import Screen
from funnel.stages.quadrature import Array
from funnel.stages.threads import in_order
from funnel.tables import sql
from funnel.tables.arrays import as_arrow, as_numpy
from funnel.tables.columns import NO_RULE, level_sql
from funnel.tables.table import ROW
from funnel.tables.terms import match_sql
from funnel.targeting import money
from funnel.targeting.audience import Suppression
from funnel.targeting.chances import Chances
from funnel.targeting.changes import Scenario
from funnel.targeting.forecast import Forecast, Inputs
from funnel.targeting.ranking import GROUP, SPEND
from funnel.targeting.reasons import Reasons


@dataclass
class Scorer:
    """Each row gets the best of `offers`: one scenario, unless --best chooses among the `levels` of a covariate."""

    forecast: Forecast
    goal: int
    given: int = 0
    progress: str | None = None  # SQL, for a live pipeline, where each row is given the stages it has passed
    ids: Sequence[str] = ()
    carried: Sequence[str] = ()
    by: str | None = None
    offers: Sequence[Scenario] = (Scenario(),)
    levels: tuple[str, pa.Array] | None = None
    baseline: Scenario | None = None
    intervals: bool = False
    reasons: Reasons | None = None
    suppression: Suppression | None = None
    most: int | None = None  # rows on the list, where that is known in advance
    notes: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    unseen: int = 0  # rows with a value that the model has not seen

    @property
    def key(self) -> str:
        """The column that a list is ranked by."""
        return "gain" if self.baseline else "expected_profit" if self.forecast.amounts else "score"

    @cached_property
    def _match(self) -> str | None:
        """SQL for whether each row matches, where the model is a screen and there is one offer."""
        model = self.forecast.model
        if isinstance(model, Screen) and len(self.offers) == 1:
            return match_sql(model.match, self.offers[0].changed)
        return None

    def _names(self) -> list[str]:
        """Every column that scoring may add. A carried column must not share a name with one."""
        stages = [f"p_{equation.stage}" for equation in self.forecast.model.equations]
        optional = {
            "row": not self.ids,
            "expected_profit": self.forecast.amounts,
            **dict.fromkeys(["gain", "baseline"], self.baseline),
            **dict.fromkeys(["lower", "upper"], self.intervals),
            "stages_passed": self.progress,
            "match": self._match,
            **dict.fromkeys(self.reasons.columns if self.reasons else [], True),
        }
        chosen = [self.levels[0]] if self.levels else []
        return ["rank", "score", "decile", "note", *stages, *chosen, *(name for name, used in optional.items() if used)]

    def batches(self) -> Iterator[pa.RecordBatch]:
        forecast, table = self.forecast, self.forecast.table
        taken = {*map(fold, self._names())}
        for name in (*self.ids, *self.carried):
            if fold(name) in taken:
                raise OptionError(f"The column '{name}' has the name of one that scoring adds. Rename it with --query.")
        kept = {name: sql.name(table.column(name)) for name in (*self.ids, *self.carried)}
        kept |= {"row": ROW} if not self.ids and table.is_filtered else {}
        kept |= {GROUP: level_sql(table, table.column(self.by))} if self.by else {}
        filters = [self.progress] * bool(self.progress) + (self.suppression.selected if self.suppression else [])
        carried = {f"__funnel_kept_{i}": str(value) for i, value in enumerate([*kept.values(), *filters])}
        scenarios = [*self.offers, *([self.baseline] if self.baseline else [])]
        draws = Chances(forecast.model, self.goal + 1, draws=True) if self.intervals else None
        computed = {"note": forecast.note_sql} | ({"match": self._match} if self._match else {})
        forecast.chances.expect(table.size * len(scenarios))
        if draws:
            draws.expect(min(table.size, self.most or table.size) * len(draws.parameters))
        summed = table.size > 1_000_000 and not (draws or self.reasons)
        stream = forecast.stream(
            forecast.source(carried),
            scenarios,
            [*carried, *computed.values()],
            forecast.in_draws if draws else None,
            summed,
        )

        def chunks() -> Iterator[tuple[dict[str, pa.Array], list[Inputs], int | np.ndarray]]:
            position = 0
            for arrays, inputs in stream:
                own = dict(zip(kept, arrays)) | dict(reversed(list(zip(computed, arrays[len(carried) :]))))
                notes = own["note"]
                if not self.ids and "row" not in own:
                    own["row"] = as_arrow(position + 1 + np.arange(len(notes)))
                position += len(notes)
                rows, given = self._audience(arrays[len(kept) : len(carried)], len(notes))
                if rows is not None:
                    own = {name: column.take(as_arrow(rows)) for name, column in own.items()}
                    inputs = [one.take(rows) for one in inputs]
                self._count(own["note"])
                yield own, inputs, given

        yield from in_order(lambda chunk: self._score(*chunk, draws), chunks())

    def finish(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch as the user gets it. Reasons travel as numbers until here, since text is slow to sort."""
        if self.reasons:
            for name in self.reasons.columns:
                batch = batch.set_column(
                    batch.schema.names.index(name), name, self.reasons.labels.take(batch.column(name))
                )
        return batch.drop_columns([name for name in (GROUP, SPEND) if name in batch.schema.names])

    def _audience(self, filters: list[pa.Array], size: int) -> tuple[np.ndarray | None, int | np.ndarray]:
        """The rows to score, if not all, and how many stages each has passed."""
        rows = None
        if self.progress:
            progress = as_numpy(filters.pop(0))
            rows = np.flatnonzero((progress % 2 == 0) & (progress <= 2 * self.goal))
        if self.suppression:
            rows = np.arange(size) if rows is None else rows
            rows = rows[self.suppression.allowed([digest.take(as_arrow(rows)) for digest in filters])]
        return rows, progress[rows].astype(np.int64) // 2 if self.progress else self.given

    def _count(self, notes: pa.Array) -> None:
        self.rows += len(notes)
        if notes.null_count < len(notes):
            for entry in notes.drop_null().value_counts().to_pylist():
                self.notes.update(own := dict.fromkeys(entry["values"].split("; "), entry["counts"]))
                self.unseen += entry["counts"] * any(not note.endswith(NO_RULE) for note in own)

    def _outcome(self, inputs: Inputs, given: int | np.ndarray) -> tuple[Array, Array, Array]:
        """What the list is ranked by, the expected cost, and the probabilities."""
        passing = self.forecast.chances.passing(self.forecast.indices(inputs), given)
        if not self.forecast.amounts:
            return passing[self.goal], passing[self.goal], passing
        return *money.expected(self.forecast.amounts, inputs.amounts, passing, given), passing

    def _score(
        self, own: dict[str, pa.Array], inputs: list[Inputs], given: int | np.ndarray, draws: Chances | None
    ) -> pa.RecordBatch:
        worth, spend, passing = self._outcome(inputs[0], given)
        choice = np.zeros(len(worth), np.int64)
        for number, other in enumerate(inputs[1 : len(self.offers)], 1):
            rival = self._outcome(other, given)
            better = rival[0] > worth
            worth, spend, passing = (np.where(better, new, old) for new, old in zip(rival, (worth, spend, passing)))
            choice[better] = number
        baseline = self._outcome(inputs[-1], given)[0] if self.baseline else 0.0
        figures: dict[str, np.ndarray] = {"score": passing[self.goal]}
        if draws:
            ends = np.zeros((2, len(worth)))
            for rows, some, passed in self._contenders(inputs, choice, worth - baseline, given, 256):
                chances = draws.passing(draws.indices(some.pieces, some.rows), passed)[-1]
                ends[:, rows] = np.quantile(chances, [0.025, 0.975], axis=0)
            figures["lower"], figures["upper"] = ends
        figures |= {f"p_{equation.stage}": chance for equation, chance in zip(self.forecast.model.equations, passing)}
        if self.forecast.amounts:
            figures |= {"expected_profit": worth, SPEND: spend}
        if self.baseline:
            figures |= {"baseline": np.asarray(baseline), "gain": worth - baseline}
        if self.progress:
            figures["stages_passed"] = np.asarray(given)
        columns = {name: own.pop(name) for name in self.ids or ["row"]}
        columns |= {name: as_arrow(values) for name, values in figures.items()}
        if self.levels:
            columns[self.levels[0]] = self.levels[1].take(as_arrow(choice))
        if self.reasons:
            labels = np.zeros((self.reasons.count, len(worth)), np.int32)
            for rows, some, passed in self._contenders(inputs, choice, worth - baseline, given, 16_384):
                labels[:, rows] = self.reasons.labels_of(some, passing[:, rows], passed)
            columns |= {name: as_arrow(one) for name, one in zip(self.reasons.columns, labels)}
        return pa.RecordBatch.from_pydict(columns | own)

    def _contenders(
        self, inputs: list[Inputs], choice: np.ndarray, key: Array, given: int | np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Inputs, int | np.ndarray]]:
        """In chunks, the rows that could make the list, each under its chosen offer. Only they need explaining."""
        floor = np.partition(key, -self.most)[-self.most] if self.most and self.most < len(key) else -np.inf
        for number in range(len(self.offers)):
            matching = np.flatnonzero((choice == number) & (key >= floor))
            for start in range(0, len(matching), size):
                rows = matching[start : start + size]
                yield rows, inputs[number].take(rows), given if isinstance(given, int) else given[rows]
