"""Logging and progress bars. Progress is not shown unless a display is installed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

log = logging.getLogger("longfold")


class ProgressCallback(Protocol):
    def __call__(self, amount: float = 1, note: str = "") -> None: ...


type ProgressDisplay = Callable[[str, float | None], AbstractContextManager[ProgressCallback]]


@contextmanager
def _null_display(title: str, total: float | None) -> Iterator[ProgressCallback]:
    yield lambda amount=1, note="": None


_display: ContextVar[ProgressDisplay] = ContextVar("display", default=_null_display)


@contextmanager
def use_display(display: ProgressDisplay) -> Iterator[None]:
    previous = _display.set(display)
    try:
        yield
    finally:
        _display.reset(previous)


def hide_progress() -> AbstractContextManager[None]:
    return use_display(_null_display)


@contextmanager
def track_progress(
    title: str, total: float | None = None, hide_nested: bool = False
) -> Iterator[ProgressCallback]:
    """Open a progress bar of `total` steps, and yield the callback that advances it."""
    with _display.get()(title, total) as advance, hide_progress() if hide_nested else nullcontext():
        yield advance
