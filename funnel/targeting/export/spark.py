"""Scoring a Spark frame where it lies."""

from typing import Any

from funnel.errors import OptionError, find, refuse
from funnel.stages.model import Model
from funnel.tables.options import Assignments, Names, as_list
from funnel.targeting.export import dialects
from funnel.targeting.export.query import Export
from funnel.targeting.ranking import Depth

_PLACE = "__funnel_place"


def score_spark(
    model: Model,
    frame: Any,
    top: int | str | None,
    no_rank: bool,
    given: str | None,
    goal: str | None,
    set: Assignments,
    id: Names,
    columns: Names,
    **others: Any,
) -> Any:
    """A frame that is not yet computed. One with no id keeps all its columns."""
    from pyspark.sql import Window, functions

    refuse("is not available for a Spark frame. Use Spark's own methods on the result", **others)
    if no_rank:
        refuse("needs a ranking, so it cannot go with --no-rank", top=top)
    export = Export(model, given, goal, set)
    ids = as_list(id) or [name for name in model.id if name.casefold() in map(str.casefold, frame.columns)]
    carried = as_list(columns) or ([] if ids else frame.columns)
    wanted = dict.fromkeys([*ids, *carried, *(column.name for column in export.columns)])
    actual = {name: find(name, frame.columns, "column") for name in wanted}
    if not no_rank and (clashes := [name for name in (*ids, *carried) if name.casefold() in ("rank", "decile")]):
        raise OptionError(f"The column '{clashes[0]}' has the name of one that scoring adds. Rename it.")

    def column(name: str) -> Any:
        return functions.col("`" + name.replace("`", "``") + "`")

    named = frame.select(
        *(column(own).alias(name) for name, own in actual.items()),
        functions.monotonically_increasing_id().alias(_PLACE),
    )
    query = dialects.translate(export.query(ids, [*carried, *[_PLACE] * (not no_rank)]), _PLACE, "spark")
    query = (
        query.replace("{", "{{")
        .replace("}", "}}")
        .replace(f"FROM `{_PLACE}` AS funnel_source", "FROM {frame} AS funnel_source", 1)
    )
    scores = frame.sparkSession.sql(query, frame=named)
    if no_rank:
        return scores
    depth, order = Depth() if top is None else Depth.of(top), [functions.desc("score"), column(_PLACE)]
    listed = scores.orderBy(*order).limit(depth.count) if depth.count else scores
    total, rank = functions.col(f"{_PLACE}_total"), functions.row_number().over(Window.orderBy(*order))
    listed = listed.crossJoin(frame.agg(functions.count("*").alias(f"{_PLACE}_total"))).withColumn(
        "rank", rank.cast("long")
    )
    if depth.share:
        listed = listed.where((column("rank") - 1) * depth.share.denominator < total * depth.share.numerator)
    names = [name for name in scores.columns if name != _PLACE]
    names.insert(names.index("note"), "decile")
    names.insert(len(ids), "rank")
    listed = listed.withColumn("decile", functions.floor((column("rank") - 1) * 10 / total) + 1)
    return listed.select(*map(column, names)).orderBy("rank")
