"""The entry point: command registration and error handling."""

import atexit
import gc
import io
import os
import re
import signal
import sys
from functools import partial
from typing import Annotated

import typer

from longfold import __version__
from longfold.cli.commands.audit import audit
from longfold.cli.commands.cache import cache
from longfold.cli.commands.compare import compare
from longfold.cli.commands.embed import embed
from longfold.cli.commands.evaluate import evaluate
from longfold.cli.commands.explain import explain
from longfold.cli.commands.export import export
from longfold.cli.commands.locate import locate
from longfold.cli.commands.predict import predict
from longfold.cli.commands.recipes import recipes
from longfold.cli.commands.serve import serve
from longfold.cli.commands.suggest import suggest
from longfold.cli.commands.train import train
from longfold.cli.flags import get_flags_by_parameter, replace_parameters_with_flags
from longfold.errors import InputError
from longfold.reporting.terminal import attach_terminal
from longfold.system.progress import log

INPUT_ERROR_STATUS = 2
COMMANDS = (
    train,
    predict,
    evaluate,
    explain,
    locate,
    embed,
    suggest,
    audit,
    compare,
    export,
    serve,
    recipes,
    cache,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"longfold {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Classify documents of any length, and see the evidence."""


def _expand_home(argument: str) -> str:
    """Expand `~/` where shells do not: in a quoted pattern, in `--output=~/x`, and on Windows."""
    match = re.fullmatch(r"(--[\w-]+=|-\w|)(~[\w.-]*[/\\].*)", argument)
    return match[1] + os.path.expanduser(match[2]) if match else argument  # noqa: PTH111


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and raise `SystemExit` with its status."""
    arguments = list(map(_expand_home, sys.argv[1:] if arguments is None else arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    group = typer.main.get_group(app)
    subcommand = group.commands.get(arguments[0] if arguments else "")
    flags = get_flags_by_parameter(subcommand.params if subcommand else [])
    with attach_terminal(partial(replace_parameters_with_flags, flags=flags)):
        try:
            group.main(arguments, prog_name="longfold")
        except InputError as error:
            log.error(f"Error: {error}")
        except MemoryError:
            log.error("Error: there is not enough memory. Try fewer or shorter documents at once.")
        except OSError as error:
            path_prefix = f"{error.filename}: " if error.filename else ""
            log.error(f"Error: {path_prefix}{error.strerror or error}.")
    sys.exit(INPUT_ERROR_STATUS)


def _skip_final_collection() -> None:
    # Triton, which PyTorch imports, prints a leak report if its objects are not collected.
    if "triton" not in sys.modules:
        gc.freeze()


def run_program() -> None:
    """Call `main` with settings that affect the whole process."""
    # Imports create many long-lived objects, and scanning them would dominate a short command.
    gc.set_threshold(5000)
    atexit.register(_skip_final_collection)
    # The default handler skips `finally` blocks, which delete temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    main()
