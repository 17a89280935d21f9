"""Training checkpoints, from which a run resumes after a kill or Ctrl-C."""

import io
import pickle
import signal
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch

from longfold.errors import InputError
from longfold.system.atomic import atomic_write


class CheckpointLocation(Protocol):
    @property
    def resume(self) -> bool: ...
    def get_path(self, stage: str) -> Path: ...


class Checkpoint:
    """The saved state of one stage of a run. If `location` is None, nothing is saved."""

    def __init__(self, location: CheckpointLocation | None, stage: str) -> None:
        self._path = location.get_path(stage) if location else None
        self._resume = bool(location and location.resume)

    def load(self) -> dict[str, Any] | None:
        if not (self._path and self._resume and self._path.exists()):
            return None
        try:
            with zipfile.ZipFile(self._path) as archive:
                if archive.testzip():  # PyTorch writes checksums, but does not verify them.
                    raise zipfile.BadZipFile
            state: dict[str, Any] = torch.load(self._path, "cpu", weights_only=True)
        except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
            raise InputError(f"{self._path} is damaged. Train again without `resume`.") from None
        return state

    def save(self, state: dict[str, Any]) -> None:
        if self._path:
            # If `torch.save` wrote the file, a full disk would be a `RuntimeError`, not `OSError`.
            torch.save(state, buffer := io.BytesIO())
            with atomic_write(self._path) as temporary_path:
                temporary_path.write_bytes(buffer.getbuffer())


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Delay the first Ctrl-C until the block ends, so that the current step can be saved."""
    interrupted = threading.Event()
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not has_default_handler or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def record_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
