"""Writing results to a file or a table, batch by batch."""

import gzip
import itertools
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from funnel.errors import OptionError, log, refuse
from funnel.tables import database, sql
from funnel.tables.database import Stream, reported
from funnel.tables.files import check_target, whole_file
from funnel.tables.storing import Storing
from funnel.tables.table import Table

if TYPE_CHECKING:
    import polars as pl

STDOUT = "-"
_ENDINGS = (".csv", ".csv.gz", ".tsv", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx")
_SHEET_ROWS = 1_048_575
# Text that a spreadsheet would run. A signed number, or a telephone number, is left alone.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^\s*[+\-][\d\s.,()/\-]*(?:[eE][+\-]?\d+)?%?$"
# An id must come out as it went in, so it is changed only if it could call a function or reach another program.
_PLAIN_ID = r"^[+\-@][\w\-.@]*$"


@dataclass(frozen=True)
class Destination:
    output: str | Path | None = None
    into: str | None = None
    database: str | Path | None = None
    replace: bool = False
    append: bool = False
    run_id: str | None = None
    allow_empty: bool = False
    stamps: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.into is None:
            refuse("needs --into TABLE", database=self.database, replace=self.replace, append=self.append)
            refuse("needs --into TABLE", run_id=self.run_id, allow_empty=self.allow_empty)
        elif self.replace and self.append:
            raise OptionError("Give --replace or --append, not both.")
        elif self.output is not None:
            raise OptionError("Give -o or --into, not both.")
        if self.output not in (None, STDOUT) and not str(self.output).lower().endswith(_ENDINGS):
            raise OptionError(
                f"-o takes its format from the ending, which is one of {', '.join(_ENDINGS)}: not {self.output}."
            )

    def __bool__(self) -> bool:
        return self.output is not None or self.into is not None

    def writes_to(self, data: Any) -> bool:
        """Whether the input's own database must be opened for writing."""
        if self.into is None or self.database is None:
            return self.into is not None
        return isinstance(data, str | Path) and Path(data).resolve() == Path(self.database).resolve()

    def check(self, table: Table | None, inputs: Iterable[Path] = ()) -> None:
        if self.output not in (None, STDOUT):
            check_target(Path(str(self.output)), [*inputs, *(table.files if table else ())])
        elif self.into is not None and self.database is None and not (table and table.is_database):
            raise OptionError("--into needs a database. The input is not one, so name it with --database FILE.")

    def write(self, batches: Iterable[pa.RecordBatch], table: Table | None = None, ids: Sequence[str] = ()) -> None:
        if self.output is None:
            self._write_table(iter(batches), table)
            return
        if self.output == STDOUT:
            write_text(batches, sys.stdout.buffer, "csv", ids)
            return
        name = str(self.output).lower()
        with whole_file(Path(self.output)) as path:
            if name.endswith(".parquet"):
                _write_parquet(iter(batches), path, ids)
            elif name.endswith(".xlsx"):
                _write_workbook(as_frame(batches), path)
            else:
                with gzip.open(path, "wb", 6) if name.endswith(".gz") else path.open("wb") as file:
                    write_text(batches, file, name.removesuffix(".gz").rpartition(".")[2], ids)  # type: ignore[arg-type]

    def _write_table(self, batches: Iterator[pa.RecordBatch], table: Table | None) -> None:
        assert self.into is not None
        storing = Storing(self.into, self.replace, self.append, self.run_id, self.allow_empty, self.stamps)
        own = table is not None and (self.database is None or any(self.writes_to(file) for file in table.files))
        with reported(f"write the table {self.into}"), ExitStack() as stack:
            if table and own:
                writer = stack.enter_context(table.connection.cursor())
                ((catalog, schema),) = table.rows("SELECT current_database(), current_schema()")
                writer.execute(f"USE {sql.name(catalog)}.{sql.name(schema)}")
            else:
                path = Path(str(self.database))
                path = path if path.exists() else stack.enter_context(whole_file(path))
                writer = stack.enter_context(database.connect(path, writable=True))
            if (
                table
                and own
                and self.into.rpartition(".")[2].casefold() in table.stored_tables
                and database.has_table(writer, storing.target)
            ):
                raise OptionError(f"The table {self.into} is an input, and is never overwritten. Choose another name.")
            storing.write(writer, batches)


def as_frame(batches: Iterable[pa.RecordBatch]) -> "pl.DataFrame":
    import polars as pl

    return pl.concat([pl.DataFrame(batch) for batch in batches])


def as_batches(frame: "pl.DataFrame") -> list[pa.RecordBatch]:
    table = frame.to_arrow()
    return table.to_batches() or [pa.RecordBatch.from_pylist([], schema=table.schema)]


def write_text(batches: Iterable[pa.RecordBatch], file: IO[bytes], kind: str, ids: Sequence[str] = ()) -> None:
    """`kind` is csv, tsv, json, or JSON Lines under either of its names."""
    if kind == "json":
        file.write(as_frame(batches).write_json().encode() + b"\n")
        return
    defused = 0
    with database.scratch() as connection, tempfile.TemporaryDirectory() as folder:
        part = Path(folder, "part")
        for number, batch in enumerate(batches):
            connection.register("batch", Stream(batch))
            selected, style = "*", "FORMAT json"
            if kind in ("csv", "tsv"):
                selected, count = _defused(Table(connection, "batch"), ids)
                defused += count
                style = f"FORMAT csv, HEADER {not number}, DELIMITER {sql.text(',' if kind == 'csv' else chr(9))}"
            connection.execute(f"COPY (SELECT {selected} FROM batch) TO {sql.text(str(part))} ({style})")
            file.write(part.read_bytes())
    file.flush()
    if defused:
        log.warning(
            f"{defused:,} cells start with an apostrophe, so that no spreadsheet runs them. "
            "Parquet and xlsx keep them as they are."
        )


def _defused(table: Table, ids: Sequence[str]) -> tuple[str, int]:
    """What to select so that no cell is a formula, and how many cells that changes."""
    risky = {}
    for column in (column for column in table.columns if table.storage(column) == "text"):
        harmless = f"{_HARMLESS}|{_PLAIN_ID}" if column in ids else _HARMLESS
        cell = table.text(column)
        risky[column] = (
            f"regexp_matches({cell}, {sql.text(_FORMULA)}) AND NOT regexp_matches({cell}, {sql.text(harmless)})"
        )
    tallies = ", ".join(f"count(*) FILTER ({condition})" for condition in risky.values())
    counts = dict(zip(risky, table.rows(f"SELECT {tallies} FROM batch")[0])) if risky else {}
    selected = {}
    for column in table.columns:
        cell = table.text(column)
        value = (
            f"CASE WHEN {risky[column]} THEN '''' || {cell} ELSE {cell} END" if counts.get(column) else sql.name(column)
        )
        selected["'" * bool(re.match(_FORMULA, column)) + column] = value
    return sql.aliased(selected), sum(counts.values())


def _write_parquet(batches: Iterator[pa.RecordBatch], path: Path, ids: Sequence[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(batches)
    numbers = [one.name for one in first.schema if pa.types.is_floating(one.type) or pa.types.is_integer(one.type)]
    repeated = [name for name in first.schema.names if name not in (*numbers, *ids)]
    # Probabilities don't compress.
    packing = {one.name: "none" if pa.types.is_floating(one.type) else "snappy" for one in first.schema}
    pages = {"data_page_size": 1 << 22, "write_batch_size": 1 << 14, "max_rows_per_page": 1 << 17}
    with ParquetWriter(path, first.schema, use_dictionary=repeated, compression=packing, **pages) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _write_workbook(frame: "pl.DataFrame", path: Path) -> None:
    import polars as pl
    from xlsxwriter import Workbook

    if len(frame) > _SHEET_ROWS:
        raise OptionError(
            f"A sheet holds {_SHEET_ROWS:,} rows, not {len(frame):,}. Use --top, or write CSV or Parquet."
        )
    # A spreadsheet keeps 15 digits of a number, so longer ids go in as text.
    exact = (column for column in frame if column.dtype.is_integer() or column.dtype.is_decimal())
    frame = frame.with_columns(
        column.cast(pl.String) for column in exact if (column.cast(pl.Float64).abs() >= 1e15).any()
    )
    settings = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
    }
    with Workbook(path, settings | {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # `write` would run {=...}
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(itertools.chain([frame.columns], frame.iter_rows())):
            sheet.write_row(number, 0, row)
