"""`longfold cache`."""

from typing import Annotated

from typer import Option

from longfold.reporting.terminal import print_line


def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False) -> None:
    """Show or clear the pretrained encoders' cache."""
    from longfold.system.cache import clear_cache, get_path, get_size_limit

    if clear:
        clear_cache()
    path = get_path()
    size = path.stat().st_size if path.exists() else 0
    print_line(f"{path}: {size / 1e9:.2f} of {get_size_limit() / 1e9:g} GB")
