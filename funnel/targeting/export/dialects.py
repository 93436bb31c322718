"""From DuckDB's SQL to another engine's, through sqlglot, mended where engines differ in more than spelling."""

import re
from collections.abc import Iterator
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect, NormalizationStrategy

from funnel.errors import OptionError, find
from funnel.tables import sql

DIALECTS = ("duckdb", "postgres", "spark", "databricks", "snowflake", "bigquery", "redshift", "trino", "athena")
TABLE = "funnel_input"
_TEMPLATE = re.compile(r"\{\{\s*(ref|source)\((\s*(['\"])[\w.-]+\3\s*,?)+\)\s*\}\}")
_PREDICATES = (exp.Predicate, exp.Connector, exp.Not)


def dialect_named(name: str) -> str:
    return find({"postgresql": "postgres", "pyspark": "spark"}.get(str(name).lower(), name), DIALECTS, "dialect")


def _parsed(text: str) -> Any:
    return sqlglot.parse_one(text, read="duckdb")


def _inside_out(tree: Any) -> Iterator[Any]:
    return reversed(list(tree.walk()))


def guarded(term: str, let: Any) -> tuple[str, list[str]]:
    """A term that raises no error in any engine, and the conditions under which it is undefined.

    `let` names a value, so that testing it before use doesn't compute it twice.
    """
    tree, undefined = exp.Paren(this=_parsed(term)), []

    def named(node: Any) -> str:
        return str(node.sql("duckdb") if not node.find(exp.Column) else let(node.sql("duckdb")))

    def unless(bad: str, value: str) -> Any:
        undefined.append(bad)
        return _parsed(f"CASE WHEN {bad} THEN NULL ELSE {value} END")

    for node in _inside_out(tree):
        if isinstance(node, exp.Cast) and isinstance(node.this.unnest(), _PREDICATES):
            test = node.this.sql("duckdb")
            node.replace(_parsed(f"CASE WHEN {test} THEN 1e0 WHEN NOT ({test}) THEN 0e0 END"))
        elif isinstance(node, exp.Ln):
            node.replace(unless(f"{(x := named(node.this))} <= 0", f"ln({x})"))
        elif isinstance(node, exp.Sqrt):
            node.replace(unless(f"{(x := named(node.this))} < 0", f"sqrt({x})"))
        elif isinstance(node, exp.Exp):
            node.replace(
                unless(f"{(x := named(node.this))} > 7e2", f"exp(least(greatest({x}, -6e2), 7e2)) + 0e0 * {x}")
            )
        elif isinstance(node, exp.Div) and node.expression.find(exp.Column):
            node.replace(unless(f"{(x := named(node.expression))} = 0", f"({node.this.sql('duckdb')}) / {x}"))
        elif isinstance(node, exp.Pow):
            x, y = named(node.this), named(node.expression)
            size = let(f"{y} * ln(nullif(abs({x}), 0e0))")
            bad = f"({size} > 7e2 OR {x} < 0 AND {y} <> floor({y}) OR {x} = 0 AND {y} < 0)"
            node.replace(unless(bad, f"CASE WHEN {size} < -6e2 THEN 0e0 ELSE power({x}, {y}) END"))
        elif isinstance(node, exp.Mul) and node.this.find(exp.Column) and node.expression.find(exp.Column):
            for side in (node.this, node.expression):  # rounds to zero what would underflow
                side.replace(_parsed(f"(({side.sql('duckdb')} + 1e-120) - 1e-120)"))
    return tree.sql("duckdb"), undefined


def translate(query: str, table: str, dialect: str) -> str:
    tree = _parsed(query)
    upper = Dialect.get_or_raise(dialect).normalization_strategy is NormalizationStrategy.UPPERCASE
    is_template = bool(_TEMPLATE.fullmatch(table))
    for node in tree.find_all(exp.Table):
        if node.name == TABLE and not is_template:
            parts = table.split(".")
            if len(parts) > 3 or not all(parts):
                raise OptionError(f"--table takes a name such as prospects or crm.prospects, not '{table}'.")
            for role, part in zip(("this", "db", "catalog"), reversed(parts)):
                node.set(role, exp.to_identifier(part, quoted=True))
    for node in _inside_out(tree):
        if isinstance(node, exp.Identifier) and node.quoted:
            if re.search(r"\$\{|\{[{%#]", node.name) and (
                is_template or ("${" in node.name and dialect in ("spark", "databricks"))
            ):
                raise OptionError(f"The name {node.name!r} would be taken for a template. Rename it.")
            if upper and re.fullmatch(r"[a-z_][a-z\d_]*", node.name):  # as it would be stored if typed without quotes
                node.set("this", node.name.upper())
        elif isinstance(node, exp.Literal):
            _mend_literal(node, dialect)
        elif dialect == "postgres" and isinstance(node, exp.BitwiseCount):
            node.set("this", exp.cast(node.this, exp.DataType.build("BIT(64)", "postgres")))
            node.replace(exp.Anonymous(this="BIT_COUNT", expressions=[node.this]))
        elif dialect == "postgres" and isinstance(node, exp.CTE):
            node.this.offset(0, copy=False)  # or the planner would copy each value into every place that uses it
    steps = ",\n".join(step.sql(dialect, copy=False) for step in tree.ctes)
    tree.set("with_", None)
    text = f"WITH\n{steps}\n{tree.sql(dialect, copy=False)}"
    return (
        text.replace(f" FROM {TABLE} AS funnel_source", f" FROM {table} AS funnel_source", 1) if is_template else text
    )


def _mend_literal(node: Any, dialect: str) -> None:
    if node.is_string:  # Spark fills in ${...} and dbt {{...}}, even inside quotes
        if len(parts := re.split(r"(?<=\$)(?=\{)|(?<=\{)(?=[{%#])", node.name)) > 1:
            node.replace(_parsed(sql.balanced("||", list(map(sql.text, parts)))))
    elif dialect in ("postgres", "redshift") and "e" in node.name and isinstance(node.parent, exp.If | exp.Case):
        node.replace(exp.cast(node.copy(), "double"))  # else it stays NUMERIC, which is slow
