from typing import Any

from funnel.cli.options import FORMAT, SEED, Argument, one, switch, takes
from funnel.cli.printing import print_call

TABLE = Argument(
    "table",
    "W1.1 to W1.8, traces, W2.1, W3.1 to W3.4 or targets (Wachtel & Otter), or W1, W2 or W3 (Hauser et al.).",
    required=False,
)
OWN = {
    "quick": switch("Two samples, and smaller ones."),
    "output": one("FILE", "Also write an HTML page, with the trace plots.", "--output", "-o"),
}


@takes(TABLE, OWN, SEED, FORMAT)
def command(table: str | None = None, **options: Any) -> None:
    """Compute the papers' tables, beside the printed figures."""
    print_call("replicate", table, **options)
