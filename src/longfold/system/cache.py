"""A size-bounded LRU cache on disk, whose keys are content digests.

It is one SQLite file, so processes can share it and a kill loses at most the last write. If it
cannot be read or written, work continues without it.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import batched
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_64_digest

from longfold.errors import InputError
from longfold.system.paths import expand_path
from longfold.system.progress import log

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, used REAL, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""
_SELECT_SIZE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DELETE_OLDEST = (
    "DELETE FROM entries WHERE rowid = (SELECT rowid FROM entries ORDER BY used LIMIT 1)"
)
_CHECKSUM_BYTES = 8  # before each value
_KEYS_PER_QUERY = 10_000  # SQLite allows 32,766 parameters.
_is_disabled = ContextVar("is_cache_disabled", default=False)


def get_path() -> Path:
    directory = os.environ.get("LONGFOLD_CACHE") or user_cache_path("longfold")
    return expand_path(directory) / "cache.sqlite"


def get_size_limit() -> int:
    """Return the maximum size in bytes, which is 0 if the cache is disabled."""
    gigabytes = "0" if _is_disabled.get() else os.environ.get("LONGFOLD_CACHE_GB") or "4"
    if not gigabytes.replace(".", "", 1).isdecimal():
        raise InputError(f"LONGFOLD_CACHE_GB is {gigabytes!r}; set a number, or 0 for no cache.")
    return int(float(gigabytes) * 1e9)


@contextmanager
def disable_cache() -> Iterator[None]:
    """Disable the cache in the current thread."""
    token = _is_disabled.set(True)
    try:
        yield
    finally:
        _is_disabled.reset(token)


def clear_cache() -> None:
    for suffix in ("", "-journal"):
        Path(f"{get_path()}{suffix}").unlink(missing_ok=True)


@cache
def _warn_once(path: Path, cause: str) -> None:
    log.warning(f"Continuing without the cache at {path} ({cause}). Try `longfold cache --clear`.")


def _run_transaction(operation: Callable[[sqlite3.Connection], None]) -> None:
    """Run `operation` unless the cache is disabled. A failure is only a warning."""
    if not get_size_limit():
        return
    path = get_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # Vectors reveal much about their texts.
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.executescript(_SCHEMA)
            operation(database)
    except (sqlite3.Error, OSError) as cause:
        _warn_once(path, str(cause))


def _get_size(database: sqlite3.Connection) -> int:
    return int(database.execute(_SELECT_SIZE).fetchone()[0])


def read_entries(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the values of those `keys` that are cached and intact."""
    entries: dict[bytes, bytes] = {}

    def select_entries(database: sqlite3.Connection) -> None:
        for batch in batched(keys, _KEYS_PER_QUERY):
            query = f"SELECT key, value FROM entries WHERE key IN ({','.join('?' * len(batch))})"
            for key, stored in database.execute(query, batch):
                value = stored[_CHECKSUM_BYTES:]
                if stored[:_CHECKSUM_BYTES] == xxh3_64_digest(value):
                    entries[key] = value
        if _get_size(database) > get_size_limit() / 2:  # An update rewrites the whole row.
            accesses = [(time.time(), key) for key in entries]
            database.executemany("UPDATE entries SET used = ? WHERE key = ?", accesses)

    _run_transaction(select_entries)
    return entries


def write_entries(entries: Mapping[bytes, bytes]) -> None:
    """Store `entries`, then evict the least recently used until the size is within the limit."""

    def insert_entries(database: sqlite3.Connection) -> None:
        rows = ((key, time.time(), xxh3_64_digest(value) + value) for key, value in entries.items())
        database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
        while _get_size(database) > get_size_limit() and database.execute(_DELETE_OLDEST).rowcount:
            pass

    _run_transaction(insert_entries)
