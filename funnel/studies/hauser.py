"""One sample of each of Hauser et al.'s two simulations, as the cells of their tables."""

from typing import Any

import polars as pl

from funnel.stages.screen import screen
from funnel.studies.printed import PRINTED, RULES, SECOND_RULES
from funnel.studies.simulate import simulate
from funnel.studies.wachtel_otter import Cells, Study

_SURVEY: dict[str, Any] = {"outcome": "considered", "by": "customer", "features": ["f1", "f2", "f3", "f4"]}
# The learners whose kind of data each rule gives.
_OWN = {
    "compensatory": ["hb-additive"],
    "q-compensatory": ["mp-q-compensatory"],
    "subset-2": ["hb-subset 2"],
    "subset-3": ["hb-subset 3"],
    "conjunctive": ["hb-subset 4", "hb-conjunctive"],
    "disjunctive": ["hb-subset 1", "hb-disjunctive"],
}


def _tested(data: pl.DataFrame, column: str, quick: bool) -> dict[str, Any]:
    learner, _, number = column.partition(" ")
    options: dict[str, Any] = {"max_patterns" if learner == "lad" else "max_size": int(number)} if number else {}
    if learner == "docmp":  # a conjunction of sets of levels is one short pattern only if levels may be negated
        options = {"complexity": 1} if quick else {}
        training = data.filter(holdout=0)
        fits = {
            one: screen(training, **_SURVEY, learner=learner, negate=one, complexity=1, compare=True)
            for one in (False, True)
        }
        options["negate"] = max(fits, key=lambda one: fits[one].metrics["hit_rate"][0])  # type: ignore[union-attr]
    found = screen(data, **_SURVEY, learner=learner, compare=True, holdout="holdout = 1", **options)
    return found.metrics.row(0, named=True)  # type: ignore[union-attr]


def _simulation(study: Study, table: str, rules: tuple[str, ...], noise: float) -> Cells:
    """A quick run has only DOCMP, and each other learner on its own kind of data."""
    columns = [*dict.fromkeys(column for name, _, column in PRINTED if name == table), "hb-doc"]
    for number, rule in enumerate(rules):
        design = {
            "rule": rule,
            "customers": 25 if study.quick else 100,
            "noise": None if rule == "compensatory" else noise,
        }
        data = simulate("screening", holdout=32, seed=100 * study.seed + number + 50 * (table == "W2"), **design)  # type: ignore[arg-type]
        for column in (one for one in columns if not study.quick or one in ("docmp", *_OWN.get(rule, ()))):
            figures = _tested(data, column, study.quick)
            yield (table, rule, column), 100 * figures["hit_rate"]
            yield from [(("W3", rule, column), figures["kl_percentage"])] * (table == "W2")


def first_simulation(study: Study) -> Cells:
    return _simulation(study, "W1", RULES, 0.05)


def second_simulation(study: Study) -> Cells:
    return _simulation(study, "W2", SECOND_RULES, 0.01)
