from typing import Annotated, Any

import typer

from funnel.cli.options import FORMAT, SEED, WRITING, one, with_options
from funnel.cli.printing import print_rows

OWN = {
    "rows": one("N", "How many rows. Default: 10,000.", kind=int),
    "rho": one("R", "The correlation of the two-stage design. Default: 0.5.", kind=float),
    "true_model": one("FILE", "Save the true model, which scores like a fitted one."),
}


@with_options(OWN, SEED, WRITING, FORMAT)
def command(
    design: Annotated[str, typer.Argument(help="two-stage, three-stage or three-stage-independent.")], **options: Any
) -> None:
    """Draw data from one of Wachtel & Otter's designs."""
    print_rows("simulate", design, **options)
