"""Reading a model's columns from a table that funnel has not seen, in SQL that any engine has."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from funnel.tables import cells, rules, sql
from funnel.tables.columns import MISSING, Category, Number, Rulebook, level_key, meaning
from funnel.tables.terms import Match
from funnel.targeting.export.layers import Layers


def source(name: str) -> str:
    return f"funnel_source.{sql.name(name)}"


def _tidied(name: str) -> str:
    return f"lower(trim(regexp_replace(coalesce(CAST({source(name)} AS VARCHAR), ''), '[\\s\u00a0]+', ' ', 'g')))"


def _spellings(texts: Iterable[str]) -> list[str]:
    """As `_tidied` may give them. Whether `lower` knows letters beyond ASCII depends on the database's locale."""
    found: dict[str, None] = {}
    for text in texts:
        variants = (text, text.upper(), text.lower(), text.title(), text.casefold())
        found |= dict.fromkeys(
            [sql.text(text.lower())] if text.isascii() else [f"lower({sql.text(one)})" for one in variants]
        )
    return list(found)


def number(column: Number, layers: Layers) -> str:
    """A flag may be stored as a boolean or as yes and no, which not every engine casts to a number."""
    value = f"CAST({source(column.name)} AS DOUBLE)"
    if column.whole and 0 <= column.low <= column.high <= 1:
        word = layers.let(f"lower(trim(CAST({source(column.name)} AS VARCHAR)))", 0)
        sides = " ".join(
            f"WHEN {word} IN ({sql.texts(own)}) THEN {one}"
            for own, one in ((cells.NO, "0e0"), (cells.YES, "1e0"), (cells.GAPS, "NULL"))
        )
        return layers.let(f"CASE {sides} ELSE CAST({word} AS DOUBLE) END")
    return layers.let(f"nullif({value}, CAST('NaN' AS DOUBLE))", 0)


def category(column: Category, layers: Layers) -> str:
    """A level's code. Only a cell that is not spelt as in training pays for being tidied."""
    labels = [one for one in column.levels + column.rare if one != MISSING]
    codes = {
        one: code
        for one, code in column.codes([*labels, *cells.YES, *cells.NO, *cells.GAPS]).items()
        if code is not None
    }
    spelt: dict[int, list[str]] = {}
    for text, code in codes.items():
        spelt.setdefault(code, []).append(str(text))
    numbers = {str(meant): codes[one] for one in labels if isinstance(meant := meaning(level_key(one), False), Decimal)}
    numbers |= {one: codes[one] for one in "01" if one in codes}
    cell = f"CAST({source(column.name)} AS VARCHAR)"
    exact = _cases(cell, {sql.text(one): codes[one] for one in labels})
    word = layers.let(f"CASE WHEN {exact} IS NULL THEN {_tidied(column.name)} END", 0)
    loose = " ".join(f"WHEN {word} IN ({', '.join(_spellings(own))}) THEN {code}" for code, own in spelt.items())
    if numbers:
        by_value = _cases(
            f"CAST({word} AS DOUBLE)", {sql.number(float(one)): code for one, code in numbers.items() if len(one) < 16}
        )
        loose += f" WHEN regexp_matches({word}, '^-?[0-9]{{1,15}}([.][0-9]{{1,30}})?$') THEN {by_value}"
    return layers.let(f"coalesce({layers.let(exact, 0)}, CASE {loose} END)")


def _cases(value: str, results: Mapping[str, int]) -> str:
    cases = " ".join(f"WHEN {one} THEN {result}" for one, result in results.items())
    return f"CASE {value} {cases} END" if cases else "CAST(NULL AS INTEGER)"


def customer(book: Rulebook, names: Sequence[str], layers: Layers) -> str:
    """The customer's place in the book, from 1. As in `key_sql`, the zeros that pad a number don't count."""
    word, table = layers.let(f"lower(trim(CAST({source(book.name)} AS VARCHAR)))", 0), f"funnel_customers_{book.number}"
    digits = f"regexp_replace(regexp_replace({word}, '[.]0+$', ''), '^0+', '')"
    key = layers.let(f"CASE WHEN regexp_matches({word}, '^[0-9]+([.]0+)?$') THEN '0' || {digits} ELSE {word} END")
    rows = [
        f"({sql.text(one)}, {place})"
        for place, (own, name) in enumerate(zip(book.customers, names), 1)
        for one in dict.fromkeys(
            ["0" + own.lstrip("0")] if own.isdecimal() else [own] if own.isascii() else [own, name, own.upper()]
        )
    ]
    listed = (
        f"{table} AS (SELECT lower(spelt) AS spelt, min(place) AS place FROM (VALUES {', '.join(rows)}) AS "
        "t(spelt, place) GROUP BY lower(spelt))"
    )
    return layers.join(f"{table}.place", [listed], f"LEFT JOIN {table} ON {table}.spelt = {key}")


def customers_match(match: Match, book: Rulebook, place: str, aspects: Sequence[str], layers: Layers) -> str:
    """As `rules.listed_sql`, but by a join, and once for each customer and profile. Place 0 is the market's."""
    words, name = range(rules.word_count(len(aspects))), f"funnel_rules_{book.number}"
    low, high = (
        [layers.let(one) for one in rules.profile_words(aspects, unknown)] for unknown in (0, int(match.link == "any"))
    )
    owner = layers.let(f"coalesce({place}, 0)")
    keys = list(dict.fromkeys([owner, *low, *high]))
    clauses = [
        (at, number, vote.share, clause)
        for at, rule in enumerate((match.rule, *book.rules))
        for number, vote in enumerate(rule)
        for clause in vote.clauses or [rules.Clause((), 0, 0.0)]
    ]
    rows = ", ".join(
        f"({at}, {number}, {share!r}, {one.least}, {one.weight!r}, {', '.join(map(str, rules.masks(one, len(words))))})"
        for at, number, share, one in clauses
    )

    def vote(profile: Sequence[str]) -> str:
        shared = [f"({profile[word]} & bits{word})" for word in words]
        holds = " AND ".join(f"{shared[word]} = bits{word}" for word in words)
        if any(one.least != len(one.aspects) for *_, one in clauses):
            holds = " + ".join(f"bit_count({one})" for one in shared) + " >= needs"
        return "CAST(part AS DOUBLE) * " + rules.linked(
            f"sum(CASE WHEN {holds} THEN CAST(weight AS DOUBLE) ELSE 0e0 END)", match.link
        )

    listed, renamed = ", ".join(keys), ", ".join(f"{one} AS {name}_{one}" for one in keys)
    tables = [
        f"{name}_votes AS (SELECT {listed}, {vote(low)} AS low, "
        f"{vote(high)} AS high FROM (SELECT DISTINCT {listed} FROM PREVIOUS ) AS seen "
        f"JOIN (VALUES {rows}) AS t(place, vote, part, needs, weight, "
        f"{', '.join(f'bits{word}' for word in words)}) ON place = {owner} "
        f"GROUP BY {listed}, vote, part)",
        f"{name} AS (SELECT {renamed}, sum(low) + sum(high - low) * {sql.number(match.average)} AS matched FROM "
        f"{name}_votes GROUP BY {listed})",
    ]
    return layers.join(
        f"{name}.matched", tables, f"JOIN {name} ON {' AND '.join(f'{name}_{one} = {one}' for one in keys)}"
    )
