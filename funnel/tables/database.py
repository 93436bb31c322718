"""DuckDB connections, and DuckDB's errors as ours."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from funnel.errors import DataError
from funnel.tables import resources
from funnel.tables.resources import Resources

Connection = duckdb.DuckDBPyConnection


def _spill_folder() -> str:
    return str(Path(tempfile.gettempdir(), f"funnel-{os.getpid()}-{os.urandom(6).hex()}"))


@cache
def _scratch_database(process: int, limits: Resources) -> Connection:
    """Kept for the next call, because opening a database takes longer than a small fit."""
    return duckdb.connect(config={"temp_directory": _spill_folder(), **_settings(limits)})


def _settings(limits: Resources) -> dict[str, Any]:
    """Two databases may be at work at once: the user's, and the scratch one that sorts."""
    return {"threads": limits.cores, "memory_limit": f"{limits.share(0.45, 500_000_000 * max(4, limits.cores))}B"}


def scratch() -> Connection:
    """A connection to no file, with temporary tables of its own."""
    return _tuned(_scratch_database(os.getpid(), resources.current()).cursor())


@contextmanager
def connect(path: str | Path, writable: bool) -> Iterator[Connection]:
    try:
        connection = duckdb.connect(str(path), read_only=not writable)
    except duckdb.ConnectionException:
        if writable:
            raise
        # This process, perhaps a notebook, already holds the file for writing, and DuckDB allows one mode at a time.
        connection = duckdb.connect(str(path))
    except duckdb.IOException as error:
        if "lock" not in str(error):
            raise
        holder = re.search(r"PID \d+", str(error))
        raise DataError(
            f"{path} is locked by another program{f' ({holder[0]})' if holder else ''}, and is left as it was. "
            "Close that program, or run again when it has finished."
        ) from error
    with connection, within_limits(_tuned(connection)):
        yield connection


@contextmanager
def within_limits(connection: Connection, given_only: bool = False) -> Iterator[None]:
    """The settings belong to the whole database, which the user's own connections may share, so they are put back."""
    limits = resources.current()
    given = {"threads": limits.threads, "memory_limit": limits.memory}
    settings = {name: value for name, value in _settings(limits).items() if given[name] or not given_only}
    before = {name: _setting(connection, name) for name in settings}
    for name, value in settings.items():
        connection.execute(f"SET {name} = '{value}'")
    try:
        yield
    finally:
        for name, value in before.items():
            with suppress(duckdb.Error):
                connection.execute(f"RESET {name}")  # a size reads back rounded, so a default is restored whole
                if _setting(connection, name) != value:
                    connection.execute(f"SET {name} = '{value}'")


def _setting(connection: Connection, name: str) -> Any:
    return connection.execute(f"SELECT current_setting('{name}')").fetchall()[0][0]


def _tuned(connection: Connection) -> Connection:
    connection.execute("SET enable_progress_bar = false")
    if resources.current().memory is None:  # DuckDB then reads on while Python loads or computes
        connection.execute("SET streaming_buffer_size = '128MB'")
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
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        raise
    except (duckdb.Error, OSError) as error:
        cause = re.split(r"\n\s*\n?LINE \d+:", str(error))[0].strip()
        if isinstance(error, duckdb.OutOfMemoryException):
            cause = f"{cause.splitlines()[0]}. Give a higher --memory-limit, or fewer --threads."
        raise DataError(f"Could not {doing}: {cause[:600]}") from error


def has_table(connection: Connection, quoted: str) -> bool:
    try:
        connection.sql(f"FROM {quoted}")
    except duckdb.CatalogException:
        return False
    return True
