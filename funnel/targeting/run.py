"""One run of scoring: its counts, the guards on its feed, and what it leaves on record."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from funnel.errors import SUMMARY, DataError, listed, log
from funnel.stages.model import Model
from funnel.tables import sql
from funnel.tables.arrays import as_numpy
from funnel.tables.columns import NO_RULE
from funnel.tables.files import whole_file
from funnel.tables.storing import RUN_ID
from funnel.tables.table import Table
from funnel.targeting.scorer import Scorer

_LARGE_BATCH = 1_000
_MOST_UNSEEN = 0.1


@dataclass
class Totals:
    rows: int = 0
    losses: int = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, batches: Iterable[pa.RecordBatch], progress: str) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self.rows += len(batch)
            for column in batch.schema:
                if column.type == pa.float64() and (
                    column.name.startswith("p_") or column.name in ("expected_profit", "gain")
                ):
                    values = as_numpy(batch.column(column.name))
                    self.sums[column.name] = self.sums.get(column.name, 0.0) + float(values.sum())
                    self.losses += int((values < 0).sum()) if column.name == "expected_profit" else 0
            log.info(progress.format(self.rows))
            yield batch


@dataclass
class Run:
    model: Model
    run_id: str | None
    started: float = field(default_factory=time.time)
    everyone: Totals = field(default_factory=Totals)
    listed: Totals = field(default_factory=Totals)

    @property
    def moment(self) -> datetime:
        return datetime.fromtimestamp(self.started, UTC)

    def stamps(self) -> dict[str, str]:
        return {
            "model_fingerprint": sql.text(self.model.fingerprint),
            "scored_at": f"TIMESTAMP '{self.moment:%Y-%m-%d %H:%M:%S.%f}'",
            RUN_ID: "NULL::VARCHAR" if self.run_id is None else sql.text(self.run_id),
        }

    def tell(self, scorer: Scorer) -> None:
        everyone, chosen = self.everyone, self.listed
        for note, count in scorer.notes.most_common():
            average = "market's" if note.endswith(NO_RULE) else "training"
            log.warning(
                f"{note} in {count:,} of {scorer.rows:,} rows, scored at the {average} average; see the note column."
            )
        if scorer.suppression:
            log.warning(f"--suppress matched {scorer.suppression.matched:,} rows, which are left out.")
        names = {f"p_{one.stage}": f"to pass {one.stage}" for one in self.model.equations[scorer.given :]}
        names |= {"expected_profit": "profit"} if scorer.forecast.amounts else {}
        names |= {"gain": "gain over the baseline"} if scorer.baseline else {}
        lines = [f"Listed {chosen.rows:,} of {everyone.rows:,} rows."]
        for name in (name for name in names if name in chosen.sums and chosen.rows):
            at_random = everyone.sums[name] * chosen.rows / everyone.rows
            against = f", against {at_random:,.1f} on a random list" if chosen.rows < everyone.rows else ""
            lines.append(f"  Expected {names[name]}: {chosen.sums[name]:,.1f}{against}")
        if chosen.losses and scorer.forecast.amounts:
            lines.append(f"  {chosen.losses:,} of the listed rows are expected to lose money.")
        log.log(SUMMARY, "\n".join(lines))

    def save(self, scorer: Scorer, path: Path) -> None:
        counts = {
            "model_fingerprint": self.model.fingerprint,
            "scored_at": self.moment.isoformat(),
            RUN_ID: self.run_id,
            "seconds": round(time.time() - self.started, 3),
            "rows_scored": self.everyone.rows,
            "rows_listed": self.listed.rows,
            "rows_suppressed": scorer.suppression.matched if scorer.suppression else 0,
            "rows_unseen": scorer.unseen,
            "notes": dict(scorer.notes.most_common()),
            "expected": self.listed.sums,
        }
        with whole_file(path) as partial:
            partial.write_text(json.dumps(counts, indent=1) + "\n", encoding="utf-8")


def refuse_duplicates(table: Table, ids: Sequence[str]) -> None:
    columns = [table.column(name) for name in ids]
    key, shown = ", ".join(map(sql.name, columns)), ", ".join(f"coalesce({table.text(one)}, '')" for one in columns)
    repeated = f"SELECT {key} FROM {table.source} GROUP BY ALL HAVING count(*) > 1"
    count, example = table.rows(f"SELECT count(*), min(concat_ws(', ', {shown})) FROM ({repeated})")[0]
    if count:
        raise DataError(
            f"The feed has duplicate keys in {listed(ids)}: {count:,} come more than once, such as {example[:60]!r}. "
            "Nothing is written. Name the whole key, with --id for each column, or add --allow-duplicates."
        )


def refuse_unseen(batches: Iterable[pa.RecordBatch], scorer: Scorer) -> Iterator[pa.RecordBatch]:
    yield from batches
    if scorer.rows >= _LARGE_BATCH and scorer.unseen > _MOST_UNSEEN * scorer.rows:
        causes = listed(
            f"{note} in {count:,}" for note, count in scorer.notes.most_common() if not note.endswith(NO_RULE)
        )
        raise DataError(
            f"{scorer.unseen:,} of {scorer.rows:,} rows ({scorer.unseen / scorer.rows:.0%}) have values that "
            "the model has "
            f"not seen ({causes}). Nothing is written. Mend the feed, fit again, or add --allow-unseen."
        )
