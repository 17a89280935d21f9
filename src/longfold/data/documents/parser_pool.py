"""Parsing documents in subprocesses, so that a crash or a hang affects only its own file.

The pools of the standard library and joblib break when a worker dies, and cannot stop one that
hangs. Pebble's can, but takes three times as long, and cannot start inside a Dask worker.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from longfold.data.documents.extracted import ExtractedText
from longfold.data.documents.extraction import extract_text, needs_parsing
from longfold.system import limits

_WORKER_SCRIPT = f"from {__name__} import run_worker; run_worker()"
_BATCH_TIMEOUT_FRACTION = 0.2  # A batch that times out is retried file by file, so it gets less.


class DocumentFile(NamedTuple):
    path: Path
    size: int
    content: bytes | None = None  # for a file that is not on disk


def run_worker() -> None:
    """Answer pickled batches from standard input until the parent closes it."""
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's prints would corrupt results.
    while True:
        files, encoding, timeout = pickle.load(sys.stdin.buffer)
        # This timer needs no GIL, so it also ends a hang in native code.
        faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            pickle.dump([extract_text(f.path, encoding, f.content) for f in files], results)
        except ModuleNotFoundError as error:
            pickle.dump(error, results)
        faulthandler.cancel_dump_traceback_later()
        results.flush()


def _stop_worker(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


class ParserPool:
    """One worker process for each thread that calls `extract_batch`, started on demand."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._lock = threading.Lock()
        self._is_closed = False
        self._workers: dict[int, subprocess.Popen[bytes]] = {}

    def _get_worker(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The parser pool is closed.")
            worker = self._workers.get(threading.get_ident())
            if worker is None or worker.poll() is not None:
                worker = self._workers[threading.get_ident()] = subprocess.Popen(
                    [sys.executable, "-P", "-c", _WORKER_SCRIPT],  # -P: no imports from the data.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,  # The parent handles Ctrl-C, and stops its workers.
                )
            return worker

    def extract_batch(self, files: Sequence[DocumentFile]) -> list[ExtractedText]:
        """Return each file's text. If the worker dies, retry the files one by one."""
        if not any(needs_parsing(file.path) for file in files):
            return [extract_text(file.path, self._encoding, file.content) for file in files]
        timeout = limits.get_parse_timeout(max(file.size for file in files))
        timeout *= _BATCH_TIMEOUT_FRACTION if len(files) > 1 else 1
        worker = self._get_worker()
        start_time = time.monotonic()
        assert worker.stdin and worker.stdout  # noqa: PT018
        try:
            pickle.dump((files, self._encoding, timeout), worker.stdin)
            worker.stdin.flush()
            result: list[ExtractedText] | ModuleNotFoundError = pickle.load(worker.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            _stop_worker(worker)
            if len(files) > 1:
                return [self.extract_batch([file])[0] for file in files]
            problem = "its parser crashed, or ran out of memory"
            if time.monotonic() - start_time >= timeout:
                problem = f"its parser was stopped after {timeout:,.0f} seconds, which is the limit"
            return [ExtractedText(None, problem)]
        if isinstance(result, ModuleNotFoundError):
            raise result
        return result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers.values():
                _stop_worker(worker)
