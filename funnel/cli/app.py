"""The `funnel` command."""

import gc
import signal
import sys
from importlib import import_module

import click

from funnel.cli.messages import say
from funnel.errors import FunnelError

COMMANDS = (
    "demo",
    "check",
    "fit",
    "screen",
    "show",
    "score",
    "sql",
    "evaluate",
    "compare",
    "overlap",
    "target",
    "influence",
    "report",
    "simulate",
    "replicate",
)

_stopped_by: list[int] = []


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet


@click.group(
    cls=_Commands,
    commands=[import_module(f"funnel.cli.{name}").command for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="funnel-kit", message="funnel %(version)s", help="Show the version.")
def app() -> None:
    """Fit a marketing funnel, and decide whom to contact. Start with `funnel demo`."""


def _stop(number: int, _: object) -> None:
    """Unwind, so that transactions roll back and partial files go."""
    _stopped_by.append(number)
    say("Stopped. Nothing half-written is kept.")
    sys.exit(128 + number)


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app(prog_name="funnel")
    except FunnelError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except RuntimeError as error:
        if "Query interrupted" not in str(error):  # what DuckDB makes of a signal that comes during a query
            raise
        sys.exit(128 + _stopped_by[0])
    finally:
        gc.freeze()  # nor is there any worth collecting at exit
