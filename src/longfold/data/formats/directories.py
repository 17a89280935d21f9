"""Document files as a table, with a row for each."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from longfold.data.documents.extracted import ExtractedText
from longfold.data.documents.extraction import extract_text, needs_parsing
from longfold.data.documents.parser_pool import DocumentFile, ParserPool
from longfold.data.documents.plain import find_encoding
from longfold.data.tables import FILES_FORMAT, Batch, Table, batch_rows
from longfold.errors import InputError, require_extra
from longfold.ragged import lengths_to_offsets, split_into_batches
from longfold.system.progress import log
from longfold.system.threads import parallel_map

PAGE_STARTS_COLUMN = "page_starts"
_COLUMNS = ["path", "label", "text", "problem", PAGE_STARTS_COLUMN]
_SYSTEM_FILE = re.compile(
    r"(\.|~\$).*|thumbs\.db|desktop\.ini|__macosx|\$recycle\.bin|icon\r|system volume information",
    re.IGNORECASE | re.DOTALL,
)
_BATCH_BYTES = 1 << 19  # for each request to a parser process
_MAX_BATCH_FILES = 32


def is_visible(name: str) -> bool:
    return not _SYSTEM_FILE.fullmatch(name)


def _raise_error(error: OSError) -> None:
    raise error


def walk_directory(directory: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory and its visible files, sorted. Symbolic links are followed once."""
    for parent, children, names in os.walk(directory, onerror=_raise_error, followlinks=True):
        current = Path(parent)
        ancestors = {path.resolve() for path in (current, *current.parents)}
        visible = filter(is_visible, children)
        children[:] = sorted(
            name for name in visible if (current / name).resolve() not in ancestors
        )
        yield current, sorted(filter(is_visible, names))


def _extract_files(paths: Sequence[Path], encoding: str) -> Iterator[ExtractedText]:
    if not any(map(needs_parsing, paths)):
        yield from (extract_text(path, encoding) for path in paths)
        return
    files = [DocumentFile(path, path.stat().st_size if path.exists() else 0) for path in paths]
    offsets = lengths_to_offsets([file.size for file in files])
    slices = split_into_batches(offsets, _BATCH_BYTES, _BATCH_BYTES // _MAX_BATCH_FILES)
    pool = ParserPool(encoding)
    # The pool is closed first, so that no thread is left waiting for its worker.
    with (
        closing(parallel_map(pool.extract_batch, [files[rows] for rows in slices])) as batches,
        closing(pool),
    ):
        yield from chain.from_iterable(batches)


def open_document_files(name: str, labels: dict[Path, str], encoding: str) -> Table:
    """Return a table of the files in `labels`, which has each one's label or an empty string."""
    if not find_encoding(encoding):
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.")
    columns = [column for column in _COLUMNS if column != "label" or any(labels.values())]

    def iter_rows() -> Iterator[tuple[list[Any], int]]:
        with require_extra("documents"):
            for path, result in zip(labels, _extract_files(list(labels), encoding), strict=True):
                printable = str(path).encode(errors="backslashreplace").decode()
                if result.problem:
                    log.warning(f"{printable}: {result.problem}.")
                row = [printable, labels[path], result.text, result.problem, result.page_starts]
                yield row, len(result.text or "")

    def iter_batches() -> Iterator[Batch]:
        for batch in batch_rows(iter_rows(), _COLUMNS):
            yield {column: batch[column] for column in columns}

    return Table(name, columns, iter_batches, has_schema=False, format=FILES_FORMAT)
