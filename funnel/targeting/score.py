"""`funnel.score`: whom to contact."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from funnel.errors import SUMMARY, OptionError, log, refuse
from funnel.stages.model import Model
from funnel.stages.model_file import as_model
from funnel.stages.threads import single_blas
from funnel.tables import sql
from funnel.tables.arrays import as_numpy
from funnel.tables.columns import NO_RULE
from funnel.tables.options import (
    Assignments,
    LabelledOptions,
    Names,
    OutcomeOptions,
    Source,
    as_list,
    part,
    whole_number,
)
from funnel.tables.sources import open_table
from funnel.tables.table import Table
from funnel.tables.writing import Destination, as_frame
from funnel.targeting.audience import Suppression, id_columns, observed
from funnel.targeting.changes import Covariate, Scenario, parse_changes
from funnel.targeting.forecast import Forecast, needed_columns, require_known
from funnel.targeting.money import equation_position, parse_amounts, stages_needed
from funnel.targeting.ranking import Depth, ranked
from funnel.targeting.reasons import Reasons
from funnel.targeting.scorer import Scorer

if TYPE_CHECKING:
    import polars as pl


def score(
    model: Model | str | Path,
    data: Any = None,
    *,
    top: int | str | None = None,
    no_rank: bool = False,
    given: str | None = None,
    goal: str | None = None,
    open: bool = False,
    id: Names = None,
    columns: Names = None,
    by: str | None = None,
    suppress: Any = None,
    value: Assignments | float = None,
    cost: Assignments | float = None,
    budget: float | None = None,
    set: Assignments = None,
    best: str | None = None,
    versus: Assignments = None,
    reasons: int | None = None,
    intervals: bool = False,
    output: str | Path | None = None,
    into: str | None = None,
    database: str | Path | None = None,
    replace: bool = False,
    **options: Unpack[LabelledOptions],
) -> "pl.DataFrame | None":
    """Score every row and rank the best first. The options are those of `funnel score`.

    With `output` or `into` the list is streamed there, and nothing is returned.
    """
    model_files = [Path(model)] if isinstance(model, str | os.PathLike) else []
    model, destination = as_model(model), Destination(output, into, database, replace)
    outcome_options: OutcomeOptions = part(options, OutcomeOptions, LabelledOptions)
    if no_rank:
        refuse("needs a ranking, so it cannot go with --no-rank", top=top, by=by, budget=budget)
    if open:
        refuse("cannot go with --open, which takes each row's stages from the table", given=given)
    else:
        refuse("applies only with --open", **outcome_options)
    depth = Depth() if top is None else Depth.of(top)
    passed, last = stage_range(model, given, goal)
    amounts = parse_amounts(model, last, value, cost)
    if budget is not None and not (
        isinstance(budget, Real) and budget >= 0 and any(one.option == "--cost" for one in amounts)
    ):
        raise OptionError("--budget takes an amount of zero or more, and needs --cost.")
    offers, levels, baseline = _offers(model, set, best, versus, already_made=open or bool(passed))

    blas = single_blas() if intervals else nullcontext()  # nothing else here multiplies matrices
    with open_table(data, destination.writes_to(data), **part(options, Source, LabelledOptions)) as table, blas:
        ids, progress = id_columns(model, table, id), None
        if open:
            progress, passed = _pipeline(model, table, outcome_options, last)
        needed = stages_needed(last, amounts)
        require_known(model, needed, passed)
        unread = frozenset.intersection(*(one.absolute for one in [*offers, *([baseline] if baseline else [])]))
        forecast = Forecast(model, table, _reachable(model, table, needed, passed, unread), amounts, unread)
        lists = suppress if isinstance(suppress, list | tuple) else [suppress] * (suppress is not None)
        suppression = Suppression(lists, table, ids) if lists else None
        destination.check(table, [*model_files, *(suppression.files if suppression else [])])
        count = 0 if reasons is None else whole_number(reasons, "--reasons", 1)
        scorer = Scorer(
            forecast,
            last,
            passed,
            progress,
            ids,
            _carried(table, ids, [*as_list(by), *as_list(columns)]),
            by,
            offers,
            (levels[0], next(table.batches(f"SELECT unnest([{levels[1]}])")).column(0)) if levels else None,
            baseline,
            intervals,
            Reasons(forecast, last, count) if count else None,
            suppression,
            None if by else depth.count,
        )
        everyone, listed = _Totals(), _Totals()
        batches = everyone.add(scorer.batches(), "Scored {:,} rows")
        if not no_rank:
            batches = ranked(batches, scorer.key, ids or ["row"], depth, budget)
        batches = map(scorer.finish, listed.add(batches, "Listed {:,} rows"))
        frame = None if destination else as_frame(batches)
        if destination:
            destination.write(batches, table, ids)
    _close(scorer, everyone, listed)
    return frame


def stage_range(model: Model, given: str | None, goal: str | None) -> tuple[int, int]:
    """How many stages are given as passed, and the goal's position among the equations."""
    last = len(model.equations) - 1 if goal is None else equation_position(model, goal, "--goal")
    passed = 0 if given is None else equation_position(model, given, "--given") + 1
    if passed > last:
        raise OptionError(f"--given {given} must come before the goal, '{model.equations[last].stage}'.")
    return passed, last


def _offers(
    model: Model, settings: Assignments, best: str | None, versus: Assignments, already_made: bool
) -> tuple[list[Scenario], tuple[str, str] | None, Scenario | None]:
    """The scenarios to choose among, the chosen covariate with its levels in SQL, and the baseline."""
    fixed = parse_changes(model, as_list(settings), "--set")
    offers, levels = [fixed], None
    if best is not None:
        name, _, text = best.partition("=")
        covariate = Covariate.of(model, name)
        if covariate.name in fixed.absolute:
            raise OptionError(f"Give {covariate.name} to --set or to --best, not both.")
        choices = covariate.offers(text)
        offers = [fixed | covariate.set_to(level) for level in choices]
        levels = (
            covariate.name,
            ", ".join(sql.text(one) if isinstance(one, str) else sql.number(one) for one in choices),
        )
    if model.offer and not already_made and model.offer not in offers[0].absolute:
        raise OptionError(
            f"'{model.offer}' is an offer, and scoring it as it was would rank the last campaign's choices. "
            f"Say which offer is meant, with --set {model.offer}=LEVEL, or let --best {model.offer} choose."
        )
    return offers, levels, fixed | parse_changes(model, as_list(versus), "--versus") if versus else None


def _pipeline(model: Model, table: Table, options: OutcomeOptions, goal: int) -> tuple[str, int]:
    """SQL for each row's progress, and the fewest stages that an open row has passed."""
    if model.kind == "collapsed":
        raise OptionError(
            "--open needs a model of each stage, which a collapsed model is not. Fit with --kind dependent."
        )
    outcomes = observed(model, table, options, live=True)
    waiting = {stage: count for stage in range(goal + 1) if (count := outcomes.count(stage)[2])}
    log.warning(
        f"{sum(waiting.values()):,.0f} of {outcomes.rows:,} rows are still in the funnel; the others are not scored."
    )
    return outcomes.progress, min(waiting, default=goal)


def _reachable(model: Model, table: Table, needed: int, passed: int, unread: frozenset[str]) -> int:
    """Stages past the goal are scored too, as far as their columns are at hand."""
    present = unread | set(table.resolve([column.name for column in model.columns], []))
    for stages in range(len(model.equations), needed, -1):
        if all(one.known_after <= passed and one.name in present for one in needed_columns(model, stages)):
            return stages
    return needed


def _carried(table: Table, ids: list[str], names: list[str]) -> list[str]:
    unique = {table.column(name): name for name in table.split_names(names)}
    return [name for column, name in unique.items() if column not in map(table.column, ids)]


@dataclass
class _Totals:
    rows: int = 0
    losses: int = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, batches: Iterable[pa.RecordBatch], progress: str) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self.rows += len(batch)
            for column in batch.schema:
                if column.type == pa.float64() and (
                    column.name.startswith("p_") or column.name in ("expected_profit", "gain")
                ):
                    values = as_numpy(batch.column(column.name))
                    self.sums[column.name] = self.sums.get(column.name, 0.0) + values.sum()
                    self.losses += int((values < 0).sum()) if column.name == "expected_profit" else 0
            log.info(progress.format(self.rows))
            yield batch


def _close(scorer: Scorer, everyone: _Totals, listed: _Totals) -> None:
    for note, count in scorer.notes.most_common():
        average = "market's" if note.endswith(NO_RULE) else "training"
        log.warning(
            f"{note} in {count:,} of {scorer.rows:,} rows, scored at the {average} average; see the note column."
        )
    if scorer.suppression:
        log.warning(f"--suppress matched {scorer.suppression.matched:,} rows, which are left out.")
    names = {
        f"p_{equation.stage}": f"to pass {equation.stage}"
        for equation in scorer.forecast.model.equations[scorer.given :]
    }
    names |= {"expected_profit": "profit"} if scorer.forecast.amounts else {}
    names |= {"gain": "gain over the baseline"} if scorer.baseline else {}
    lines = [f"Listed {listed.rows:,} of {everyone.rows:,} rows."]
    for name in (name for name in names if name in listed.sums and listed.rows):
        at_random = everyone.sums[name] * listed.rows / everyone.rows
        against = f", against {at_random:,.1f} on a random list" if listed.rows < everyone.rows else ""
        lines.append(f"  Expected {names[name]}: {listed.sums[name]:,.1f}{against}")
    if listed.losses and scorer.forecast.amounts:
        lines.append(f"  {listed.losses:,} of the listed rows are expected to lose money.")
    log.log(SUMMARY, "\n".join(lines))
