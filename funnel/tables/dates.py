"""Dates in the usual spellings, with day and month told apart by the whole column."""

from funnel.errors import DataError
from funnel.tables import cells, sql
from funnel.tables.table import Table

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ORDERS = {"dmy": "%d-%m-{year}", "mdy": "%m-%d-{year}", "ymd": "{year}-%m-%d"}
_CLOCK = r"[ t,]+(\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)? ?([ap]m)?.*$"


def _readings(table: Table, column: str) -> dict[str, str]:
    """SQL for the column's day under each order. Spellings that leave no doubt read the same under all."""
    day = f"regexp_replace(lower({cells.trimmed(table, column)}), {sql.text(_CLOCK)}, '')"
    day = f"regexp_replace({day}, '({'|'.join(_MONTHS)})[a-z]*|(\\d)(?:st|nd|rd|th)', '\\1\\2', 'g')"
    day = f"regexp_replace(regexp_replace({day}, '[-/., ]+', '-', 'g'), '^(\\d{{4}})(\\d\\d)(\\d\\d)$', '\\1-\\2-\\3')"
    readings = {}
    for order, pattern in _ORDERS.items():
        short = sql.texts([pattern.format(year="%y"), "%d-%b-%y", "%b-%d-%y"])
        long = sql.texts([_ORDERS["dmy" if order == "ymd" else order].format(year="%Y"), "%d-%b-%Y", "%b-%d-%Y"])
        readings[order] = (
            f"CASE WHEN {day} SIMILAR TO '\\d{{4}}-.*' THEN try_strptime({day}, ['%Y-%m-%d', '%Y-%b-%d']) "
            f"WHEN {day} SIMILAR TO '.*-\\d\\d' THEN try_strptime({day}, [{short}]) "
            f"WHEN {day} SIMILAR TO '.*-\\d{{4}}' AND {order != 'ymd'} THEN try_strptime({day}, [{long}]) END"
        )
    return readings


def _possible(table: Table, column: str) -> tuple[list[str], bool]:
    """The orders under which every cell is a date, and whether they disagree on any."""
    readings = _readings(table, column)
    distinct = f"(SELECT DISTINCT {sql.name(column)} FROM {table.source} WHERE NOT {cells.is_gap(table, column)})"
    tallies = ", ".join(f"count(*) - count({order}), bit_xor(hash({order}, cell))" for order in readings)
    days = ", ".join(f"{reading} AS {order}" for order, reading in readings.items())
    found = table.rows(f"SELECT {tallies} FROM (SELECT {sql.name(column)} AS cell, {days} FROM {distinct})")[0]
    digests = {order: digest for order, failed, digest in zip(readings, found[::2], found[1::2]) if not failed}
    if len(digests) > 1:
        digests.pop("ymd", None)  # a short year comes first only when nothing else fits, or when asked
    return list(digests), len(set(digests.values())) > 1


def timestamp(table: Table, column: str) -> str:
    """SQL for the column as a TIMESTAMP, NULL where empty."""
    if table.storage(column) == "date":
        return f"CAST({sql.name(column)} AS TIMESTAMP)"
    cell, gap, readings = table.text(column), cells.is_gap(table, column), _readings(table, column)
    iso = f"CASE WHEN {cell} LIKE '____-__-__%' THEN try_cast({cell} AS TIMESTAMP) END"
    if not table.rows(f"SELECT 1 FROM {table.source} WHERE {iso} IS NULL AND NOT {gap} LIMIT 1"):
        return iso
    orders, disagree = _possible(table, column)
    if table.date_order and (table.date_order in orders or disagree or not orders):
        orders, disagree = [table.date_order], False
    if disagree:
        found = cells.inspect(table, [other for other in table.columns if table.storage(other) == "text"])
        for other in (name for name, one in found.items() if one.kind == "date"):
            orders = [order for order in orders if order in (_possible(table, other)[0] or orders)]
        if len(orders) != 1:
            example = table.example(f"{readings['dmy']} <> {readings['mdy']}", cell)
            raise DataError(
                f"Column '{column}' has {example}, which could start with the day or the month. "
                "Say which with --date-order dmy or --date-order mdy."
            )
    failures = {order: f"NOT {gap} AND {readings[order]} IS NULL" for order in orders[:1] or readings}
    counts = table.rows(
        f"SELECT {', '.join(f'count(*) FILTER ({one})' for one in failures.values())} FROM {table.source}"
    )[0]
    failed, order = min(zip(counts, failures))
    if failed:
        raise DataError(
            f"Column '{column}' should hold dates of one style, but has {table.example(failures[order], cell)}. "
            "Correct it, or check --date-order."
        )
    clock = f"trim(regexp_replace(regexp_extract(lower({cell}), {sql.text(_CLOCK)}), {sql.text(_CLOCK)}, '\\1 \\2'))"
    moment = f"try_strptime({clock}, ['%H:%M', '%H:%M:%S', '%I:%M %p', '%I:%M:%S %p'])"
    return f"({readings[order]} + coalesce({moment} - TIMESTAMP '1900-01-01', INTERVAL 0 DAY))"
