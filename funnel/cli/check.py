from typing import Any

from funnel.cli.messages import call
from funnel.cli.options import FORMAT, OUTCOMES, SOURCE, TRAINING, Data, with_options
from funnel.cli.printing import print_result
from funnel.errors import raise_together


@with_options(TRAINING, OUTCOMES, SOURCE, FORMAT)
def command(data: Data = None, **options: Any) -> None:
    """Show the counts, each column's role, and all problems."""
    style = options.pop("format", None)
    result = call("check", data, **options)
    print_result(result, style)
    raise_together(result.problems)
