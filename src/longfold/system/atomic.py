"""Atomic file writes."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from longfold.errors import InputError

PARTIAL_SUFFIX = ".longfold-partial"
_DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def check_writable(directory: Path) -> None:
    """Raise `InputError` unless `directory` is writable or can be created."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise InputError(f"{ancestor} is a file, where a directory is needed. Choose another name.")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"The directory {ancestor} cannot be written to. Choose another.")


def check_replaceable(target: Path) -> None:
    """Raise the `InputError` that `atomic_write(target)` would, before a long computation."""
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a file; name a file to write.")
    check_writable(target.resolve().parent)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename it to `target` if the block succeeds."""
    check_replaceable(target)
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        temporary_path.touch()
        if target.exists():
            temporary_path.chmod(target.stat().st_mode | 0o600)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:  # The error of a failed write has no file name.
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
