"""The `funnel` command."""

import gc
import signal
import sys
from importlib import import_module

import typer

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
app = typer.Typer(
    help="Fit a marketing funnel, and decide whom to contact. Start with `funnel demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command(_name)(import_module(f"funnel.cli.{_name}").command)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"funnel {version('funnel-kit')}")
        raise typer.Exit


@app.callback()
def _root(version: bool = typer.Option(False, "--version", help="Show the version.", callback=_version)) -> None:
    pass


def _stop(number: int, _: object) -> None:
    """Unwind, so that transactions roll back and partial files go."""
    _stopped_by.append(number)
    say("Stopped. Nothing half-written is kept.")
    sys.exit(128 + number)


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    signal.signal(signal.SIGTERM, _stop)
    try:
        app(prog_name="funnel")
    except FunnelError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except RuntimeError as error:
        if "Query interrupted" not in str(error):  # what DuckDB makes of a signal that comes during a query
            raise
        sys.exit(128 + (_stopped_by or [signal.SIGINT])[0])
    finally:
        gc.freeze()  # nor is there any worth collecting at exit
