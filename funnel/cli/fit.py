from typing import Any

from funnel.cli.messages import say_saved
from funnel.cli.options import FORMAT, METHOD, OUTCOMES, SEED, SOURCE, TRAINING, Data, one, switch, with_options
from funnel.cli.printing import print_call

OWN = {
    "output": one("FILE", "Save the model as JSON.", "--output", "-o"),
    "kind": one("dependent|independent|collapsed", "Which model. Default: dependent."),
    **METHOD,
    "robust": switch("--robust", "Sandwich standard errors, with --method ml."),
    "cluster": one("COL", "Standard errors clustered by this column, with --method ml."),
    "sweeps": one("N", "The length of the chain, with --method saturated. Default: 10,000.", kind=int),
}


@with_options(TRAINING, OWN, SEED, OUTCOMES, SOURCE, FORMAT)
def command(data: Data = None, **options: Any) -> None:
    """Fit a model of the funnel."""
    print_call("fit", data, omit=("notices",), **options)
    say_saved(options.get("output"))
