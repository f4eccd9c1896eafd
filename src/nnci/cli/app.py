"""The list of commands, and their common handling of errors and warnings."""

import atexit
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import nnci
from nnci.cli import native_logs
from nnci.cli.benchmark import benchmark, compare
from nnci.cli.demo import demo
from nnci.cli.estimate import estimate
from nnci.cli.features import features
from nnci.cli.info import info
from nnci.cli.match import match
from nnci.cli.options import SingleColumnCommand
from nnci.cli.predict import predict

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, estimate, predict, match, features, benchmark, compare, info):
    app.command(cls=SingleColumnCommand)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nnci {nnci.__version__}")
        raise typer.Exit


@app.callback()
def _run_overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Estimate treatment effects from observational data."""


def main() -> None:
    """Run the ``nnci`` program."""
    if sys.argv[1:2] in (["demo"], ["estimate"], ["benchmark"]):  # Only these load TensorFlow.
        native_logs.filter_tensorflow_logs()
        # Its import creates a million long-lived objects, which each collection would traverse.
        gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Skips the garbage collection at exit.
    run(sys.argv[1:])


def run(arguments: Sequence[str]) -> None:
    """Run one command and exit, printing a user error as one line without a traceback."""
    printed_messages: set[str] = set()

    def print_warning_once(message: Warning | str, *_: object, **__: object) -> None:
        # The table is validated twice: when it is read, and by the fit.
        if str(message) not in printed_messages:
            printed_messages.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning_once
        try:
            app(arguments, prog_name="nnci")
        except Exception as error:
            if os.environ.get("NNCI_TRACEBACK") or not _is_user_error(error):
                raise
            print(f"Error: {str(error) or 'Out of memory.'}", file=sys.stderr)
            sys.exit(1)


def _is_user_error(error: Exception) -> bool:
    if isinstance(error, RuntimeError):
        # A RuntimeError from any other module is a bug, and keeps its traceback.
        *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
        return frame.f_globals.get("__name__") == "nnci.networks.backend"
    return isinstance(
        error, ValueError | OSError | MemoryError | ModuleNotFoundError | FloatingPointError
    )
