"""Pieces of SQL. Every name, text and number from a user or a model file passes through here."""

from collections.abc import Iterable, Mapping, Sequence


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def texts(values: Iterable[str]) -> str:
    return ", ".join(map(text, values))


def number(value: float) -> str:
    """Always with an exponent, or DuckDB would read a DECIMAL."""
    digits = repr(float(value))
    literal = digits if "e" in digits else digits + "e0"
    return f"({literal})" if literal.startswith("-") else literal


def balanced(operator: str, parts: Sequence[str]) -> str:
    """`a op b op ...` as a balanced tree, since expressions may nest only 1,000 deep."""
    if len(parts) <= 8:
        return "(" + f" {operator} ".join(parts) + ")"
    half = len(parts) // 2
    return f"({balanced(operator, parts[:half])} {operator} {balanced(operator, parts[half:])})"


def aliased(values: Mapping[str, str]) -> str:
    return ", ".join(f"{value} AS {name(alias)}" for alias, value in values.items())
