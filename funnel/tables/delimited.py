"""CSV and its relatives, loaded with every cell as text, so that nothing is guessed from a sample."""

import csv
import glob
import gzip
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import duckdb

from funnel.errors import DataError
from funnel.tables import layout, sql
from funnel.tables.database import Connection, Stream, unique_name

_SEPARATORS = "\t;|,"
_HEAD_BYTES = 1 << 18


def load(connection: Connection, path: Path, uneven: str | None) -> tuple[str, str]:
    """Load the file into a temporary table. Returns what follows FROM, and the separator."""
    csv.field_size_limit(1 << 27)
    stored = unique_name()
    try:
        header, separator = _load_regular(connection, path, stored) or _load_by_rows(connection, path, stored, uneven)
    except (EOFError, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is damaged: {error}") from error
    return layout.tidy(connection, stored, header), separator


def _open(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


def _head(text: str) -> tuple[str, list[list[str]]]:
    """The separator that splits the first rows most evenly, and those rows."""

    def split(separator: str) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        return list(itertools.islice(reader, layout.HEAD_ROWS))

    def evenness(separator: str) -> tuple[bool, int]:
        rows = splits[separator]
        length, count = layout.usual_length(rows)
        if length == 1:
            return False, count
        return not layout.is_numbers(rows[layout.header_position(rows)]), count

    splits = {separator: split(separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=evenness)
    return best, splits[best]


def _load_regular(connection: Connection, path: Path, stored: str) -> tuple[list[str], str] | None:
    """DuckDB's parallel reader takes a file that is a plain rectangle of UTF-8, and says so when it is not."""
    with _open(path) as file:
        head = file.read(_HEAD_BYTES) + file.readline()
    if b"\0" in head:
        return None
    separator, rows = _head(head.decode("utf-8-sig", errors="replace"))
    header = rows[0] if layout.header_position(rows) == 0 else None
    if header is None or "\ufffd" in "".join(header):
        return None
    cells = ", ".join(f"c{i}" for i in range(len(header)))
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(header)))
    try:
        connection.execute(
            f"CREATE TEMP TABLE {stored} AS FROM read_csv({sql.text(glob.escape(str(path)))}, auto_detect = false, "
            f"header = true, columns = {{{types}}}, delim = {sql.text(separator)}, quote = '\"', escape = '\"', "
            f"strict_mode = true, hive_partitioning = false) "
            f"WHERE CASE WHEN coalesce({cells}) >= '!' THEN true ELSE trim(concat({cells})) <> '' END"
        )
    except duckdb.InvalidInputException:
        return None
    return header, separator


def _load_by_rows(connection: Connection, path: Path, stored: str, uneven: str | None) -> tuple[list[str], str]:
    import polars as pl
    from charset_normalizer import from_fp

    with _open(path) as file:
        decoded = from_fp(file, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    separator, head = _head(text[:_HEAD_BYTES])
    position = layout.header_position(head)
    header = head[position]
    rows = _even_rows(text, separator, position, header, path, uneven)
    names = [f"c{i}" for i in range(len(header))]
    connection.execute(f"CREATE TEMP TABLE {stored} ({', '.join(f'{name} VARCHAR' for name in names)})")
    while chunk := list(itertools.islice(rows, 50_000)):
        frame = pl.DataFrame(dict(zip(names, zip(*chunk)))).select(pl.all().replace("", None))
        connection.register(f"{stored}_chunk", Stream(frame))
        connection.execute(f"INSERT INTO {stored} FROM {stored}_chunk")
    return header, separator


def _even_rows(
    text: str, separator: str, position: int, header: list[str], path: Path, uneven: str | None
) -> Iterator[list[str]]:
    """The rows below the header that aren't blank, each as long as the header."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    named = max(i for i, title in enumerate(header) if title.strip()) + 1
    line = 0
    try:
        for row in itertools.islice(reader, position + 1, None):
            line = reader.line_num
            if not "".join(row).strip():
                continue
            if len(row) == len(header):
                yield row
            elif layout.filled(row[len(header) :]):
                raise DataError(
                    f"{path}, line {line:,}: the row has {len(row)} cells, but the header ends with column {named}, "
                    f"'{header[named - 1]}'. Put quotes around any value that holds a {separator!r}."
                )
            elif len(row) < named and uneven != "pad":
                raise DataError(
                    f"{path}, line {line:,}: the row has {len(row)} cells and ends before the column "
                    f"'{header[len(row)]}'; the header has {named}. If its last cells are just empty, use --uneven pad."
                )
            else:
                yield (row + [""] * len(header))[: len(header)]
    except csv.Error as error:
        raise DataError(
            f"{path}, from line {max(line, position + 1) + 1:,}: a quote is not closed ({error})."
        ) from error
