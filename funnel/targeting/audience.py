"""Which rows of a table a list is drawn from: those still in the funnel, and those not suppressed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from funnel.errors import DataError, OptionError, listed, log, raise_together
from funnel.stages.model import Model
from funnel.tables.arrays import as_numpy
from funnel.tables.columns import key_sql
from funnel.tables.options import Names, OutcomeOptions, as_list
from funnel.tables.outcomes import Outcomes, read_outcomes
from funnel.tables.sources import open_table
from funnel.tables.table import Table


def id_columns(model: Model, table: Table, given: Names) -> list[str]:
    """The model's ids unless others are given. A table with none of the model's has its rows numbered."""
    ids = as_list(given) or list(model.id)
    if not given and ids and not table.resolve(ids, []):
        log.warning(f"The table has no column {listed(ids)}, so the list numbers its rows. --id COL names another id.")
        return []
    problems: list[str] = []
    table.resolve(ids, problems)
    raise_together(problems)
    return list(dict.fromkeys(ids))


def observed(
    model: Model, table: Table, options: OutcomeOptions, weight: str | None = None, live: bool = False
) -> Outcomes:
    """The table's outcomes, read as the model's training outcomes were. In a `live` pipeline, empty means not yet."""
    problems: list[str] = []
    table.resolve(model.stages, problems)
    raise_together(problems)
    stages = [replace(stage, empty="open") if live else stage for stage in model.outcomes]
    if model.entered and table.resolve([model.entered], []):
        options = options | {"entered": options.get("entered") or model.entered}
    outcomes = read_outcomes(table, stages, options, problems, weight, list(table.resolve(model.id, [])), live)
    raise_together(problems)
    assert outcomes
    for notice in () if live else outcomes.notices:
        log.warning(notice)
    return outcomes


class Suppression:
    """Do-not-contact lists, matched on whichever of the ids each has."""

    def __init__(self, lists: Sequence[Any], table: Table, ids: Sequence[str]) -> None:
        if not ids:
            raise OptionError("--suppress needs an id to match on. Name it with --id COL.")
        self.selected: list[str] = []
        self.keys: list[np.ndarray] = []
        self.files: list[Any] = []
        self.matched = 0
        for data in lists:
            with open_table(data) as other:
                shared = list(other.resolve(ids, []))
                if not shared:
                    raise DataError(
                        f"The --suppress list needs a column {listed(ids)}, but has only {listed(other.columns)}."
                    )
                batches = other.batches(f"SELECT {_digest(other, shared)} FROM {other.source}")
                self.keys.append(np.unique(np.concatenate([as_numpy(batch.column(0)) for batch in batches])))
                self.files += other.files
            self.selected.append(_digest(table, shared))

    def allowed(self, digests: Sequence[Any]) -> np.ndarray:
        barred = np.zeros(len(digests[0]), bool)
        for keys, own in zip(self.keys, map(as_numpy, digests)):
            if len(keys):
                barred |= keys.take(np.searchsorted(keys, own), mode="clip") == own
        self.matched += int(barred.sum())
        return ~barred


def _digest(table: Table, ids: Sequence[str]) -> str:
    return f"CAST(hash({', '.join(key_sql(table, table.column(name)) for name in ids)}) >> 1 AS BIGINT)"
