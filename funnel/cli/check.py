from typing import Any

from funnel.cli.options import FORMAT, OUTCOMES, SOURCE, TRAINING, Data, with_options
from funnel.cli.printing import print_call
from funnel.errors import raise_together


@with_options(TRAINING, OUTCOMES, SOURCE, FORMAT)
def command(data: Data = None, **options: Any) -> None:
    """Show the counts, each column's role, and all problems."""
    raise_together(print_call("check", data, **options).problems)
