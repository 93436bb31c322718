from typing import Annotated, Any

import typer

from funnel.cli.options import FORMAT, SEED, one, switch, with_options
from funnel.cli.printing import print_call

Which = Annotated[
    str | None,
    typer.Argument(
        metavar="TABLE",
        help="W1.1 to W1.8, traces, W2.1, W3.1 to W3.4 or targets (Wachtel & Otter), or W1, W2 or W3 (Hauser et al.).",
        show_default=False,
    ),
]
OWN = {
    "quick": switch("--quick", "Two samples, and smaller ones."),
    "output": one("FILE", "Also write an HTML page, with the trace plots.", "--output", "-o"),
}


@with_options(OWN, SEED, FORMAT)
def command(table: Which = None, **options: Any) -> None:
    """Compute the papers' tables, beside the printed figures."""
    print_call("replicate", table, **options)
