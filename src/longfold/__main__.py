"""The `longfold` program, and `python -m longfold`, which `accelerate launch -m longfold` runs."""

import sys


def launch_cli() -> None:
    try:  # Ctrl-C may arrive during the import.
        from longfold.cli.app import run_program

        run_program()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    launch_cli()
