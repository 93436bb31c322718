"""How a model reads each of its columns, and the SQL that does so for one particular table."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from funnel.errors import DataError, OptionError, fold, raise_together
from funnel.tables import cells, rules, sql
from funnel.tables.table import ROW, Table
from funnel.tables.terms import Piece, inputs, to_sql

MISSING, OTHER = "(missing)", "(other)"
NO_RULE = "no rule yet"


class Number(Struct, frozen=True, tag="number", forbid_unknown_fields=True, omit_defaults=True):
    name: str
    low: float
    high: float
    fill: float | None = None  # the median, where training had gaps
    whole: bool = False  # training had only whole numbers
    percent: bool = False  # training wrote it with a percent sign
    known_after: int = 0  # how many stages a customer passes before it has a value

    @property
    def key(self) -> str:
        return f"n:{self.name}"


class Category(Struct, frozen=True, tag="category", forbid_unknown_fields=True, omit_defaults=True):
    """A level's code is its position. The rare levels share the code after the last."""

    name: str
    levels: tuple[str, ...]
    rare: tuple[str, ...] = ()
    known_after: int = 0

    @property
    def key(self) -> str:
        return f"c:{self.name}"

    @property
    def choices(self) -> list[str]:
        """The levels that someone could choose."""
        return [level for level in self.levels if level != MISSING]

    def codes(self, spellings: Iterable[str | None]) -> dict[str | None, int | None]:
        """The code of each spelling, or None for a level that training did not have."""
        exact = {level_key(level): min(code, len(self.levels)) for code, level in enumerate(self.levels + self.rare)}
        found = {spelling: exact.get(level_key(spelling)) for spelling in spellings}
        if None in found.values():
            # Another file may type the same levels as numbers or booleans: 01 as 1, yes as true.
            is_boolean = all(key in (*cells.YES, *cells.NO, MISSING) for key in exact)
            meanings = Counter(meaning(key, is_boolean) for key in exact)
            loose = {meant: code for key, code in exact.items() if meanings[meant := meaning(key, is_boolean)] == 1}
            found |= {
                one: loose.get(meaning(level_key(one), is_boolean)) for one, code in found.items() if code is None
            }
        return found


class Rulebook(Struct, frozen=True, tag="rulebook", forbid_unknown_fields=True, omit_defaults=True):
    """The column that names customers, read as each one's screening rule. It is NULL for a customer who has none."""

    name: str
    number: int  # tells a model's rulebooks apart
    aspects: int
    customers: tuple[str, ...]  # as `key_sql` spells them
    rules: tuple[rules.Rule, ...]
    known_after: int = 0

    @property
    def key(self) -> str:
        return f"{self.number}:{self.name}"

    def position_sql(self, table: Table) -> str:
        """The customer's place in the book, from 1."""
        key = key_sql(table, table.column(self.name))
        return f"(enum_code(try_cast({key} AS ENUM({sql.texts(self.customers)})))::BIGINT + 1)"


Column = Number | Category | Rulebook


def unknown_note(column: Column) -> str | None:
    """What a row's note says where the column reads as NULL."""
    if isinstance(column, Number):
        return f"{column.name}: empty" if column.fill is None else None
    return f"{column.name}: {'unseen level' if isinstance(column, Category) else NO_RULE}"


def level_label(spelling: str | None) -> str:
    label = " ".join((spelling or "").split())
    if label.lower() in cells.GAPS:
        return MISSING
    return label[:-2] if label.endswith(".0") and label[:-2].lstrip("-").isdigit() else label


def level_key(spelling: str | None) -> str:
    return fold(level_label(spelling))


def level_sql(table: Table, column: str) -> str:
    """A column that names groups, alike in any letter case, and NULL where empty."""
    if table.storage(column) != "text":
        return sql.name(column)
    return f"nullif(lower({cells.trimmed(table, column)}), '')"


def key_sql(table: Table, column: str) -> str:
    """An id as two files would agree on it: in any letter case, and with or without the zeros a spreadsheet drops."""
    if table.storage(column) == "number":
        return f"regexp_replace({table.text(column)}, '\\.0+$', '')"
    return f"regexp_replace(lower({cells.trimmed(table, column)}), '^0*(\\d+)(?:\\.0)?$|^''([-=+@].*)', '\\1\\2')"


def meaning(key: str, is_boolean: bool) -> object:
    if is_boolean and key in cells.YES + cells.NO:
        return Decimal(key in cells.YES)
    if key in ("true", "false"):
        return Decimal(key == "true")
    return Decimal(key.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", key, re.ASCII) else key


def level_order(label: str) -> tuple[int, Decimal, str]:
    """Numbers by size, then words, then the gap."""
    meant = meaning(fold(label), False)
    return (0, meant, label) if isinstance(meant, Decimal) else (1 + (label == MISSING), Decimal(0), fold(label))


def code_sql(cell: str, codes: Mapping[str | None, int | None]) -> str:
    """A category's code, by one hash lookup of the cell's exact spelling."""
    known = {spelling: code for spelling, code in codes.items() if spelling is not None and code is not None}
    lookup = "NULL::INTEGER"
    if known:
        position = f"enum_code(try_cast({cell} AS ENUM({sql.texts(known)})))"
        lookup = f"CAST('[{','.join(map(str, known.values()))}]' AS INTEGER[])[{position}::BIGINT + 1]"
    return lookup if codes.get(None) is None else f"CASE WHEN {cell} IS NULL THEN {codes[None]} ELSE {lookup} END"


def read_columns(table: Table, columns: Sequence[Column]) -> dict[str, str]:
    """SQL for each of a model's columns in this table, under the name that terms read it by."""
    problems: list[str] = []
    actual = table.resolve([column.name for column in columns], problems)
    cells.inspect(table, [actual[one.name] for one in columns if isinstance(one, Number) and one.name in actual])
    readings = {}
    for column in (one for one in columns if one.name in actual):
        try:
            if isinstance(column, Number):
                readings[column.key] = _number_sql(table, actual[column.name], column)
            elif isinstance(column, Rulebook):
                readings[column.key] = f"{rules.stored_sql(column.rules, column.aspects)}[{column.position_sql(table)}]"
            else:
                cell = table.text(actual[column.name])
                spellings = [row[0] for row in table.rows(f"SELECT DISTINCT {cell} FROM {table.source}")]
                readings[column.key] = code_sql(cell, column.codes(spellings))
        except (DataError, OptionError) as error:
            problems.append(str(error))
    raise_together(problems)
    return readings


def _number_sql(table: Table, name: str, column: Number) -> str:
    """Where only one of the two files has percent signs, 5% may be 5 or 0.05. The training range tells which."""
    value = cells.number(table, name, (column.low, column.high))
    if table.cells[name].percent == column.percent:
        return value
    largest, distinct = table.rows(f"SELECT max(abs({value})), approx_count_distinct({value}) FROM {table.source}")[0]
    trained = max(abs(column.low), abs(column.high))
    if not largest:
        return value
    if column.percent:
        fractions = largest <= min(1, trained / 30) and (largest < column.low or distinct >= 10)
        return f"({value} * 1e2)" if fractions else value
    return f"({value} / 1e2)" if trained <= 1 or largest > 10 * trained else value


def select(source: str, readings: Mapping[str, str], carried: Sequence[str] = ()) -> str:
    """What follows FROM, for a query over terms."""
    selected = [*carried, *(f"{value} AS {sql.name(key)}" for key, value in readings.items())]
    return f"(SELECT {', '.join(selected) or '1'} FROM {source})"


def not_finite(table: Table, readings: Mapping[str, str], pieces: Sequence[Piece], among: str = "true") -> list[str]:
    """A problem for each of the first few `pieces` that are infinite or undefined in some row."""
    source = select(f"(FROM {table.numbered} WHERE {among})", readings, [ROW])
    problems: dict[tuple[str, ...], str] = {}
    for start in range(0, len(pieces), 50):
        chunk = pieces[start : start + 50]
        tests = [f"FILTER (NOT abs({to_sql(piece.expression)}) < 1e150)" for piece in chunk]
        found = table.rows(
            f"SELECT {', '.join(f'[count(*) {test}, min({ROW}) {test}]' for test in tests)} FROM {source}"
        )
        for piece, (count, row) in zip(chunk, found[0]):
            keys = tuple(key for key in inputs(piece.expression) if key.startswith("n:"))
            if count and keys not in problems and len(problems) < 5:
                values = table.rows(f"SELECT {', '.join(map(sql.name, keys))} FROM {source} WHERE {ROW} = {row}")[0]
                cause = " and ".join(f"column '{key[2:]}' is {value}" for key, value in zip(keys, values))
                advice = (
                    "Use log1p, or leave" if "log(" in piece.name and 0 in values else "Correct the values, or leave"
                )
                problems[keys] = (
                    f"The term {piece.name} is infinite, undefined or too large in {count:,} rows: "
                    f"in row {row:,}, {cause}. "
                    f"{advice} those rows out with --where."
                )
    return list(problems.values())
