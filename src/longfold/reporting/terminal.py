"""Terminal output: results on standard output, log messages and progress on standard error."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from longfold.system.progress import ProgressCallback, log, use_display

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
PROGRESS_LOG_INTERVAL_SECONDS = 30

logged_warnings: list[str] = []
"""The warnings that the running command has printed, which its report repeats."""


def strip_control_characters(value: object) -> str:
    """Return `value` as a string that cannot move the cursor or change the terminal's state."""
    return _CONTROL_CHARACTERS.sub(" ", str(value))


def print_line(text: str = "") -> None:
    print(strip_control_characters(text))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], text_column: int = 0
) -> None:
    """Print a table. Column 0 and `text_column` are left-aligned, the others right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(
            Text(strip_control_characters(header)),
            justify="left" if index in (0, text_column) else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(strip_control_characters(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 120).print(table)


class _StderrHandler(logging.Handler):
    def __init__(self, rewrite_message: Callable[[str], str]) -> None:
        super().__init__()
        self._rewrite_message = rewrite_message

    def emit(self, record: logging.LogRecord) -> None:
        message = self._rewrite_message(record.getMessage())
        print(strip_control_characters(message), file=sys.stderr)
        if record.levelno == logging.WARNING:
            logged_warnings.append(message)


@contextmanager
def _show_progress_bar(title: str, total: float | None) -> Iterator[ProgressCallback]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn("{task.percentage:>3.0f}%", "{task.completed:,.0f}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task(strip_control_characters(title), total=total, note="")
        yield lambda amount=1, note="": bar.update(task_id, advance=amount, note=note)


@contextmanager
def _log_progress(title: str, total: float | None) -> Iterator[ProgressCallback]:
    """Log progress periodically, for when standard error is not a terminal."""
    start_time = last_log_time = time.monotonic()
    completed = 0.0

    def advance(amount: float = 1, note: str = "") -> None:
        nonlocal completed, last_log_time
        completed += amount
        if completed and time.monotonic() - last_log_time > PROGRESS_LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            status = f"{completed:,.0f}"
            if total:
                remaining_seconds = (last_log_time - start_time) * max(total / completed - 1, 0)
                remaining = timedelta(seconds=round(remaining_seconds))
                status = f"{completed / total:.0%}, {remaining} left"
            log.info(f"{title}: {status}  {note}".rstrip())

    yield advance


@contextmanager
def attach_terminal(rewrite_message: Callable[[str], str] = str) -> Iterator[None]:
    """Print the library's progress, and its log messages after `rewrite_message`."""
    handler = _StderrHandler(rewrite_message)
    previous_level = log.level
    logged_warnings.clear()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with use_display(_show_progress_bar if sys.stderr.isatty() else _log_progress):
            yield
    finally:
        log.setLevel(previous_level)
        log.removeHandler(handler)
