"""The documented input limits. Each is far above real use, and turns a crash into an error."""

import zipfile
from pathlib import Path
from typing import IO

from longfold.errors import InputError

MAX_CLASSES = 100_000
MAX_DENSE_CLASSES = 10_000  # for operations that hold a score for every document and class
MAX_DOCUMENT_BYTES = 256 << 20  # of text, or of one line of a file
MAX_DOCUMENT_FILE_BYTES = 1 << 30  # A PDF may be mostly images.
MAX_OFFICE_XML_BYTES = 1 << 30  # of a decompressed .docx or .xlsx
MAX_HTML_DEPTH = 10_000  # open block elements; browsers flatten those beyond 512
MAX_SHEET_CELLS = 1 << 25  # from A1 to the last non-empty row and column
MAX_COMPRESSION_RATIO = 200  # beyond the first MAX_DOCUMENT_BYTES; real text has about 5


def make_size_error(subject: str, max_bytes: int) -> InputError:
    return InputError(
        f"{subject} is over the limit of {max_bytes >> 20:,} MiB. Split it into parts."
    )


def check_dense_classes(class_count: int, operation: str) -> None:
    if class_count > MAX_DENSE_CLASSES:
        raise InputError(
            f"There are {class_count:,} classes. "
            f"The limit is {MAX_DENSE_CLASSES:,} for {operation}."
        )


def get_parse_timeout(file_size: int) -> float:
    """Return the seconds allowed for parsing a file of `file_size` bytes."""
    return 30 + 5 * file_size / (1 << 20)


def check_office_file(file: Path | IO[bytes]) -> None:
    """Check the decompressed size in the archive's directory, without decompressing it."""
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_OFFICE_XML_BYTES:
            name = file.name if isinstance(file, Path) else "it"
            raise make_size_error(f"{name}, expanded,", MAX_OFFICE_XML_BYTES)
