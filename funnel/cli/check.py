from typing import Any

from funnel.cli.options import DATA, FORMAT, OUTCOMES, SOURCE, TRAINING, takes
from funnel.cli.printing import print_call
from funnel.errors import raise_together


@takes(DATA, TRAINING, OUTCOMES, SOURCE, FORMAT)
def command(data: str | None = None, **options: Any) -> None:
    """Show the counts, each column's role, and all problems."""
    raise_together(print_call("check", data, **options).problems)
