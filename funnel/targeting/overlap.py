"""`funnel.overlap`: whether lists agree."""

import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from funnel.errors import DataError, OptionError, fold, listed, refuse
from funnel.results import Result, Section
from funnel.tables import cells, sql, typed
from funnel.tables.columns import key_sql
from funnel.tables.options import Names, Source, as_list
from funnel.tables.sources import open_table
from funnel.tables.table import ROW, Table
from funnel.tables.writing import as_frame
from funnel.targeting.ranking import Depth

_KEYS = ("gain", "expected_profit", "score")
_OVERLAP = ["list", "other", "top", "rows", "shared", "overlap", "chance", "rank_correlation"]


@dataclass(frozen=True, repr=False)
class Overlap(Result):
    overlap: pl.DataFrame  # list, other, top, rows, shared, overlap, chance, rank_correlation
    differences: pl.DataFrame  # given `data`: list, other, top, covariate, only_list, only_other, difference
    notes: tuple[str, ...]

    def sections(self) -> list[Section]:
        largest = (
            self.differences.group_by("list", "other", "top", maintain_order=True).head(8)
            if len(self.differences)
            else None
        )
        return [
            Section("overlap", "Overlap", self.overlap, self.notes, main=True),
            Section(
                "differences",
                "Those on only one list: means, and their difference in standard deviations",
                self.differences,
                shown=largest,
            ),
        ]


def overlap(
    *lists: Any, top: Any = None, id: Names = None, order: str | None = None, data: Any = None, **source: Unpack[Source]
) -> Overlap:
    """The overlap of two or more lists or scored tables at each depth in `top`, such as [1000, "10%"].

    The lists may also come as one list, or as a dict by name. `data` is the table that they were drawn from, and the
    source options apply to it; without it, to each list. In a database, `lists` may name tables as "FILE:TABLE".
    """
    given: Any = lists[0] if len(lists) == 1 and isinstance(lists[0], Mapping | list | tuple) else lists
    if not isinstance(given, Mapping):
        names = [str(one) if isinstance(one, str | os.PathLike) else f"list {i}" for i, one in enumerate(given, 1)]
        given = {
            name if names.count(name) == 1 else f"{name} ({i})": one
            for i, (name, one) in enumerate(zip(names, given), 1)
        }
    if len(given) < 2:
        raise OptionError("overlap takes two or more lists.")
    depths, notes = {str(one): Depth.of(one) for one in as_list(top) or ["10%", "25%", "50%"]}, list[str]()
    with ExitStack() as stack:
        tables = {name: stack.enter_context(_open(one, source if data is None else {})) for name, one in given.items()}
        first = next(iter(tables.values()))
        ids = as_list(id) or _ids(first)
        worths = {name: _worth(name, table, order, notes) for name, table in tables.items()}
        frames = _keyed(tables, worths, ids, loose=False)
        if data is not None or len({(len(frame), frame["key"].bitwise_xor()) for frame in frames.values()}) > 1:
            loose = _keyed(tables, worths, ids, loose=True)  # one file may have lost its ids' zeros or letter case
            is_loose = all(frame["key"].n_unique() == len(frame) for frame in loose.values())
            frames = loose if is_loose else frames
        everyone = None if data is None else _covariates(stack.enter_context(open_table(data, **source)), ids, is_loose)
    return compare_lists(frames, depths, everyone, notes)


def _open(source: Any, options: Source) -> Any:
    if isinstance(source, str) and not os.path.exists(source) and os.path.isfile(source.rpartition(":")[0]):
        refuse("cannot go with FILE:TABLE", table=options.get("table"))
        return open_table(source.rpartition(":")[0], **options | {"table": source.rpartition(":")[2]})
    return open_table(source, **options)


def _ids(table: Table) -> list[str]:
    """As `funnel score` writes them: the columns before the rank and score. Otherwise the first."""
    names = [fold(column) for column in table.columns]
    if any(name.startswith("p_") for name in names) and "score" in names:
        return (
            table.columns[: min(names.index(name) for name in ("rank", "score") if name in names)] or table.columns[:1]
        )
    return [next((column for column in table.columns if fold(column) not in ("rank", *_KEYS)), table.columns[0])]


def _worth(name: str, table: Table, order: str | None, notes: list[str]) -> str:
    """SQL for what the list is ranked by, highest first."""
    present = table.resolve([*_KEYS, "rank"], [])
    if order is None and not present:
        notes.append(f"{name} has no rank or score, so its rows count in their order; --order COL names a score.")
        return f"-{ROW}"
    column = table.column(order) if order else next(iter(present.values()))
    value = cells.number(table, column)
    if table.rows(f"SELECT 1 FROM {table.source} WHERE {value} IS NULL LIMIT 1"):
        raise DataError(f"In {name}, '{column}' has {table.example(f'{value} IS NULL', table.text(column))}.")
    return f"-{value}" if fold(column) == "rank" else value


def _key(table: Table, ids: Sequence[str], loose: bool) -> str:
    if list(ids) == ["row"] and not table.resolve(ids, []):
        return f"hash(CAST({ROW} AS VARCHAR))"
    columns = [table.column(name) for name in ids]
    return f"hash({', '.join(key_sql(table, column) if loose else table.text(column) for column in columns)})"


def _keyed(
    tables: Mapping[str, Table], worths: Mapping[str, str], ids: Sequence[str], loose: bool
) -> dict[str, pl.DataFrame]:
    frames = {}
    for name, table in tables.items():
        key, source = _key(table, ids, loose), table.numbered if ROW in worths[name] or ids == ["row"] else table.source
        frames[name] = frame = as_frame(
            table.batches(f"SELECT {key} AS key, CAST({worths[name]} AS DOUBLE) AS worth FROM {source}")
        )
        if frame.is_empty():
            raise DataError(f"{name} has no rows.")
        if not loose and frame["key"].n_unique() < len(frame):
            repeated = f"{key} IN (SELECT {key} FROM {table.numbered} GROUP BY 1 HAVING count(*) > 1)"
            example = table.example(repeated, table.text(table.column(ids[0])))
            raise DataError(
                f"{name} has duplicate keys in {listed(ids)}: {example}. Name the whole key, with --id for each column."
            )
    return frames


def _covariates(table: Table, ids: Sequence[str], loose: bool) -> pl.DataFrame:
    """Each row's key, its numbers, and an indicator for each level of its small categories."""
    others = [column for column in table.columns if fold(column) not in map(fold, ids)]
    values, selected = typed.values(table, others), {"__funnel_key": _key(table, ids, loose)}
    for column, found in cells.inspect(table, others).items():
        cell = table.text(column)
        if found.kind == "number" and (table.storage(column) == "number" or values[column] != sql.name(column)):
            selected[column] = f"nullif(CAST({values[column]} AS DOUBLE), 'nan')"
        elif found.kind in ("text", "boolean", "code"):
            levels = table.rows(
                f"SELECT min(trim({cell})) FROM {table.source} WHERE {cell} IS NOT NULL GROUP BY "
                f"lower(trim({cell})) ORDER BY 1 LIMIT 21"
            )
            for (level,) in levels if len(levels) <= 20 else []:
                selected[f"{column}[{level}]"] = (
                    f"CAST(coalesce(lower(trim({cell})) = lower({sql.text(level)}), false) AS DOUBLE)"
                )
    return as_frame(table.batches(f"SELECT {sql.aliased(selected)} FROM {table.numbered}", len(selected)))


def compare_lists(
    frames: Mapping[str, pl.DataFrame], depths: Mapping[str, Depth], everyone: pl.DataFrame | None, notes: list[str]
) -> Overlap:
    """Each frame has a unique `key` and a `worth`. Rows tied at a cut count as partly in, whatever their order."""
    rows, differences = [], []
    for (name, one), (other_name, other) in itertools.combinations(frames.items(), 2):
        both = one.join(other, on="key", maintain_order="left")
        if both.is_empty():
            notes.append(f"{name} and {other_name} share no id. Check --id.")
        elif len(both) < max(len(one), len(other)):
            advice = (
                ""
                if everyone is not None
                else " If they were cut from a larger table, give it as --data for the chance overlap."
            )
            notes.append(
                f"{name} has {len(one) - len(both):,} ids that {other_name} lacks, and it "
                f"{len(other) - len(both):,}; rank correlation is among the {len(both):,} on both.{advice}"
            )
        spearman = (
            both.select(pl.corr("worth", "worth_right", method="spearman").fill_nan(None)).item()
            if len(both) > 1
            else None
        )
        for label, depth in depths.items():
            shortest = min(len(one), len(other))
            size = min(shortest, depth.rows(shortest if everyone is None else len(everyone)))
            if (depth.count or 0) > size or (everyone is not None and size < depth.rows(len(everyone))):
                notes.append(f"At the top {label}, a list has only {size:,} rows, so that is the depth.")
            inside = [
                _membership(frame["worth"].to_numpy(), size, f"the top {label} of {own}", notes)
                for own, frame in ((name, one), (other_name, other))
            ]
            shared = both.select(
                pl.min_horizontal(inside[0](pl.col("worth")), inside[1](pl.col("worth_right"))).sum()
            ).item()
            chance = size * len(both) / len(one) / len(other) if everyone is None else size / len(everyone)
            rows.append((name, other_name, label, size, round(shared), shared / size, chance, spearman))
            if everyone is not None:
                tops = [frame.filter(own(pl.col("worth")) >= 0.5)["key"] for own, frame in zip(inside, (one, other))]
                differences += [(name, other_name, label, *row) for row in _differences(everyone, *tops)]
    names = ["list", "other", "top", "covariate", "only_list", "only_other", "difference"]
    frame = pl.DataFrame(rows, _OVERLAP, schema_overrides={"rank_correlation": pl.Float64}, orient="row")
    return Overlap(frame, pl.DataFrame(differences, names, orient="row"), tuple(dict.fromkeys(notes)))


def _membership(worth: np.ndarray, size: int, what: str, notes: list[str]) -> Any:
    """A function from a row's worth to the part of it that is on the list."""
    cut = np.partition(worth, -size)[-size]
    above, tied = int((worth > cut).sum()), int((worth == cut).sum())
    if above + tied > size:
        notes.append(f"{tied:,} rows tie for the last {size - above:,} places in {what}, and each counts in part.")
    return lambda own: pl.when(own > cut).then(1.0).when(own == cut).then((size - above) / tied).otherwise(0.0)


def _differences(everyone: pl.DataFrame, one: pl.Series, other: pl.Series) -> list[tuple[str, float, float, float]]:
    in_one, in_other = (everyone["__funnel_key"].is_in(keys.implode()) for keys in (one, other))
    if len(one) and not in_one.any():
        raise DataError("--data has none of the lists' ids. Check --id.")
    values = everyone.drop("__funnel_key")
    if not values.width:
        return []
    means = [values.filter(rows).mean().row(0) for rows in (in_one & ~in_other, in_other & ~in_one)]
    found = [
        (name, first, second, (first - second) / spread)
        for name, first, second, spread in zip(values.columns, *means, values.std().row(0))
        if first is not None and second is not None and spread
    ]
    return sorted(found, key=lambda row: -abs(row[3]))
