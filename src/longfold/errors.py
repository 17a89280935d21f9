"""The exception for invalid input, and functions that build its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid data, options or model files. The message names the cause and the fix."""


def format_values(values: Iterable[object], max_count: int = 12) -> str:
    """Return the `repr` of the first `max_count` values, each truncated to 60 characters."""
    reprs = [repr(value) for value in values]
    head = ", ".join(text if len(text) <= 60 else text[:57] + "..." for text in reprs[:max_count])
    return head if len(reprs) <= max_count else f"{head} and {len(reprs) - max_count:,} more"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` to an `InputError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, from the {extra} extra: pip install 'longfold[{extra}]' "
            f"(in a checkout, pip install '.[{extra}]')."
        ) from None
