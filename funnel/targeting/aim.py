"""What a score is of: between which stages, and under which offers."""

from funnel.errors import OptionError
from funnel.stages.model import Model
from funnel.tables import sql
from funnel.tables.options import Assignments, as_list
from funnel.targeting.changes import Covariate, Scenario, parse_changes
from funnel.targeting.money import equation_position


def stage_range(model: Model, given: str | None, goal: str | None) -> tuple[int, int]:
    """How many stages are given as passed, and the goal's position among the equations."""
    last = len(model.equations) - 1 if goal is None else equation_position(model, goal, "--goal")
    passed = 0 if given is None else equation_position(model, given, "--given") + 1
    if passed > last:
        raise OptionError(f"--given {given} must come before the goal, '{model.equations[last].stage}'.")
    return passed, last


def parse_offers(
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
