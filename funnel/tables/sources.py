"""Opening whatever the user gave as data."""

import glob
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import duckdb
import pyarrow as pa

from funnel.errors import DataError, OptionError, find, fold, listed, refuse
from funnel.tables import database, delimited, resources, sql, typed
from funnel.tables.database import Connection, Stream, reported, unique_name
from funnel.tables.options import Source, part
from funnel.tables.queries import named_tables, read_query, tables_behind
from funnel.tables.table import Table

_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".duckdb", ".ddb", ".db"], "database"),
}
_SIGNATURES = {b"PAR1": ".parquet", b"{": ".jsonl", b"[{": ".json", b"\x1f\x8b": ".csv.gz", b"PK\x03": ".xlsx"}
_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd"), "uneven": ("pad",)}


@contextmanager
def open_table(data: Any, writable: bool = False, **options: Unpack[Source]) -> Iterator[Table]:
    """The data as a Table. While it is open, DuckDB's errors are reported as DataError."""
    if isinstance(data, Table):  # one step of a call that has opened it
        yield data
        return
    for option, value in part(options, Source, Source).items():
        if option in _CHOICES and value not in (None, *_CHOICES[option]):
            raise OptionError(f"--{option.replace('_', '-')} takes {' or '.join(map(repr, _CHOICES[option]))}.")
    limits = resources.limited(options.get("threads"), options.get("memory_limit"))
    with limits, _unpiped(data) as saved, _opened(saved, writable, options) as table:
        yield table


@contextmanager
def _unpiped(data: Any) -> Iterator[Any]:
    """A table is read more than once, so what comes through a pipe is kept in a temporary file."""
    if not isinstance(data, str | os.PathLike) or not (str(data) == "-" or Path(data).is_fifo()):
        yield data
        return
    with tempfile.TemporaryDirectory(prefix="funnel-") as folder:
        with (
            reported("read the pipe"),
            open(sys.stdin.fileno() if str(data) == "-" else data, "rb", closefd=str(data) != "-") as pipe,
        ):
            head = pipe.read(4)
            if not head:
                raise DataError("Nothing came through the pipe, not even a header.")
            path = Path(
                folder,
                "stdin" + next((ending for start, ending in _SIGNATURES.items() if head.startswith(start)), ".csv"),
            )
            with path.open("wb") as file:
                file.write(head)
                shutil.copyfileobj(pipe, file)
        yield path


@contextmanager
def _opened(data: Any, writable: bool, options: Source) -> Iterator[Table]:
    query, parameters = read_query(options)
    files = _files(data) if isinstance(data, str | os.PathLike) else ()
    formats = {file_format(file) for file in files}
    if "workbook" not in formats:
        refuse("applies only to a workbook", sheet=options.get("sheet"))
    if "text" not in formats:
        refuse("applies only to a CSV file", uneven=options.get("uneven"))
    inputs = (*files, *([Path(path)] if (path := options.get("sql")) else []))
    with reported(f"read {data if files else 'the data'}"), ExitStack() as stack:
        if isinstance(data, Connection):
            connection = stack.enter_context(_borrowed(data))
        elif "database" in formats:
            if len(files) > 1:
                raise OptionError(f"{data} matches several files. Name one database.")
            connection = stack.enter_context(database.connect(files[0], writable))
        else:
            connection = stack.enter_context(database.scratch())
            refuse("applies only to a DuckDB database", table=options.get("table"))
        in_database = isinstance(data, Connection) or "database" in formats
        table = Table(connection, "", None, options.get("decimal"), options.get("date_order"), inputs, in_database)
        if in_database:
            table.source = "" if query else _stored_table(connection, options.get("table"))
            if writable:
                table.stored_tables = tables_behind(table, query or f"FROM {table.source}")
        elif files:
            _load_files(table, files, options)
        elif data is not None:
            table.source = _frame(connection, data)
        elif not query:
            raise OptionError("There are no data. Name a file, or give --query or --sql.")
        if query:
            table = _queried(table, query, parameters)
        if where := options.get("where"):
            table = filtered(table, where)
        yield table


def file_format(path: Path) -> str:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "text")


def _files(data: str | os.PathLike[str]) -> tuple[Path, ...]:
    path = Path(data).expanduser()
    if path.is_dir():
        raise DataError(f"{path} is a folder. Name a file, or several as in '{path / '*.csv'}'.")
    files = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not files:
        raise DataError(f"There is no file {data}.")
    return tuple(files)


@contextmanager
def _borrowed(connection: Connection) -> Iterator[Connection]:
    """The user's own connection, left without the temporary tables that were made in it."""
    listing = "SELECT table_name FROM duckdb_tables() WHERE temporary AND table_name SIMILAR TO 'funnel_[0-9a-f]{12}'"
    before = set(connection.sql(listing).fetchall())
    try:
        with database.within_limits(connection, given_only=True):
            yield connection
    finally:
        with suppress(duckdb.Error):  # an aborted transaction drops them itself
            for (name,) in set(connection.sql(listing).fetchall()) - before:
                connection.execute(f"DROP TABLE {name}")


def _stored_table(connection: Connection, wanted: str | None) -> str:
    rows = connection.sql("SELECT table_schema, table_name, table_catalog FROM information_schema.tables").fetchall()
    names: dict[str, list[str]] = {}
    for schema, name, catalog in rows:
        names[f"{catalog}.{schema}.{name}"] = [catalog, schema, name]
        names[f"{catalog}.{name}"] = [catalog, name]
        names[f"{schema}.{name}"] = [schema, name]
    names |= {name: [name] for _, name, _ in rows}
    if wanted is None and len(rows) != 1:
        raise OptionError(f"Choose a table with --table. The database has: {listed(row[1] for row in rows) or 'none'}.")
    shown = [key for key in names if wanted is None or key.count(".") == wanted.count(".")]
    return ".".join(map(sql.name, names[find(wanted, shown, "table") if wanted else rows[0][1]]))


def _frame(connection: Connection, data: Any) -> str:
    name = unique_name()
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "lazy"):
        import polars as pl

        data = data.collect() if isinstance(data, pl.LazyFrame) else data
        if pl.Null in data.dtypes:  # DuckDB cannot read Polars' columns of no type
            data = data.with_columns(pl.col(pl.Null).cast(pl.String))
    if library == "pandas":
        # A named index is data, often the id.
        connection.register(name, data.reset_index() if set(data.index.names) - {None, *data.columns} else data)
    elif library == "polars" or isinstance(data, pa.Table | pa.RecordBatch):
        connection.register(name, Stream(data))
    elif hasattr(data, "__arrow_c_stream__"):
        # A relation or reader may give other rows, or none, when it is read again.
        connection.register(
            f"{name}_once", Stream(data) if isinstance(data, pa.RecordBatchReader) else Stream(pa.table(data))
        )
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM {name}_once")
    else:
        raise DataError(
            f"A {type(data).__name__} is not a table. Give a path, a Polars or pandas frame, an Arrow table, "
            "or a DuckDB relation or connection."
        )
    return name


def _load_files(table: Table, files: tuple[Path, ...], options: Source) -> None:
    parts = []
    for file in files:
        kind, path = file_format(file), sql.text(glob.escape(str(file)))
        if kind == "parquet":
            parts.append(f"read_parquet({path})")
        elif kind == "json":
            parts.append(_json_lines(table.connection, path))
        elif kind == "workbook":
            from funnel.tables import workbook

            parts.append(workbook.load(table.connection, file, options.get("sheet")))
        else:
            source, table.separator = delimited.load(table.connection, file, options.get("uneven"))
            parts.append(source)
    table.source = parts[0]
    if len(parts) > 1:
        tables = [Table(table.connection, source) for source in parts]
        for file, other in zip(files, tables):
            if odd := {*map(fold, other.columns)} ^ {*map(fold, tables[0].columns)}:
                raise DataError(f"{file} and {files[0]} differ in their columns: {listed(sorted(odd))}.")
        selects = [
            f"SELECT {', '.join(sql.name(one.column(name)) for name in tables[0].columns)} FROM {one.source}"
            for one in tables
        ]
        table.source = sql.balanced("UNION ALL", selects)


def _json_lines(connection: Connection, path: str) -> str:
    """JSON's own numbers and booleans keep their type. Its strings stay text, whatever they look like."""
    sniffed = f"FROM read_json({path}, sample_size = -1, map_inference_threshold = -1)"
    found = connection.sql(sniffed)
    kinds = {
        name: str(kind) if str(kind) in ("BIGINT", "DOUBLE", "BOOLEAN") else "VARCHAR"
        for name, kind in zip(found.columns, found.types)
    }
    if floats := [name for name, kind in kinds.items() if kind == "DOUBLE"]:  # an id too long for BIGINT looks like one
        long = connection.sql(
            f"SELECT {', '.join(f'max(abs({sql.name(name)})) > 9e15' for name in floats)} {sniffed}"
        ).fetchall()[0]
        kinds |= dict.fromkeys(itertools.compress(floats, long), "VARCHAR")
    types = ", ".join(f"{sql.text(name)}: '{kind}'" for name, kind in kinds.items())
    stored = unique_name()
    connection.execute(f"CREATE TEMP TABLE {stored} AS FROM read_json({path}, columns = {{{types}}})")
    return stored


def _queried(table: Table, query: str, parameters: dict[str, Any]) -> Table:
    """Run the query once. It sees the data as `data`, and a CSV file that it names is read as any other would be."""
    views = {"data": typed.view(table)} if table.source else {}
    files = list(table.files)
    for name in sorted(named_tables(table, query)):
        if re.search(r"\.(csv|tsv|txt|xlsx|jsonl|parquet)(\.gz)?$", name, re.IGNORECASE) and glob.glob(name):
            files += (found := _files(name))
            if file_format(found[0]) != "parquet":
                _load_files(loaded := replace(table, cells={}), found, {})
                views[name] = typed.view(loaded)
    if table.files and table.source:
        views.setdefault(table.files[0].name.partition(".")[0], views["data"])
    stored = unique_name()
    with ExitStack() as stack:
        for name, view in views.items():
            table.connection.execute(f"CREATE TEMP VIEW {sql.name(name)} AS {view}")
            stack.callback(table.connection.execute, f"DROP VIEW temp.{sql.name(name)}")
        with reported("run the query"):
            table.connection.execute(f"CREATE TEMP TABLE {stored} AS {query}", parameters or None)
    return replace(table, source=stored, cells={}, files=tuple(files))


def filtered(table: Table, condition: str, option: str = "--where") -> Table:
    query = typed.filtered(table, condition, option)
    if re.search(r"random|uuid", condition, re.IGNORECASE):  # every pass must see the same rows
        table.connection.execute(f"CREATE TEMP TABLE {(stored := unique_name())} AS {query}")
        return replace(table, source=stored, cells={})
    return replace(table, source=f"({query})", cells={})
