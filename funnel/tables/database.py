"""DuckDB connections, and DuckDB's errors as ours."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from funnel.errors import DataError

Connection = duckdb.DuckDBPyConnection


@cache
def _scratch_database(process: int) -> Connection:
    """One for each process, because opening a database takes longer than a small fit."""
    spill = Path(tempfile.gettempdir(), f"funnel-{process}-{os.urandom(6).hex()}")
    return duckdb.connect(config={"temp_directory": str(spill)})


def scratch() -> Connection:
    """A connection to no file, with temporary tables of its own."""
    return _quiet(_scratch_database(os.getpid()).cursor())


def connect(path: str | Path, writable: bool) -> Connection:
    try:
        return _quiet(duckdb.connect(str(path), read_only=not writable))
    except duckdb.ConnectionException:
        if writable:
            raise
        # This process, perhaps a notebook, already holds the file for writing, and DuckDB allows one mode at a time.
        return _quiet(duckdb.connect(str(path)))


def _quiet(connection: Connection) -> Connection:
    connection.execute("SET enable_progress_bar = false")
    return connection


def unique_name() -> str:
    return f"funnel_{os.urandom(6).hex()}"


class Stream:
    """Shows DuckDB only the Arrow stream of a frame, which spares it importing pandas to inspect the frame."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__()


@contextmanager
def reported(doing: str) -> Iterator[None]:
    """Turn the errors of DuckDB and of the file system into a DataError that says what was being done."""
    try:
        yield
    except (duckdb.Error, OSError) as error:
        cause = re.split(r"\n\s*\n?LINE \d+:", str(error))[0].strip()
        raise DataError(f"Could not {doing}: {cause[:600]}") from error


def has_table(connection: Connection, quoted: str) -> bool:
    try:
        connection.sql(f"FROM {quoted}")
    except duckdb.CatalogException:
        return False
    return True
