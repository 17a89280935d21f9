"""Extracting the text of one document file, with the reader for its suffix."""

from importlib import import_module
from pathlib import Path
from stat import S_ISREG

from longfold.data.documents.extracted import ExtractedText, join_problems
from longfold.errors import InputError
from longfold.system import limits

READER_MODULES = {
    **dict.fromkeys(["", ".txt", ".md"], "plain"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    ".pdf": "pdf",
    **dict.fromkeys([".docx", ".docm"], "word"),
    **dict.fromkeys([".eml", ".mht", ".mhtml"], "mail"),
    **dict.fromkeys([".vtt", ".srt", ".sbv"], "captions"),
}
"""The module of this package that reads each suffix. It is imported on first use."""


def needs_parsing(path: Path) -> bool:
    return READER_MODULES.get(path.suffix.lower(), "plain") != "plain"


def _read_bytes(path: Path) -> bytes:
    max_bytes = limits.MAX_DOCUMENT_FILE_BYTES if needs_parsing(path) else limits.MAX_DOCUMENT_BYTES
    status = path.stat()
    if status.st_size > max_bytes:
        raise limits.make_size_error("it", max_bytes)
    if not S_ISREG(status.st_mode):
        raise InputError("it is not a regular file")
    return path.read_bytes()


def extract_text(path: Path, encoding: str | None, content: bytes | None = None) -> ExtractedText:
    """Read `content`, or else the file at `path`. An unreadable file is a result, not an error."""
    try:
        if (suffix := path.suffix.lower()) not in READER_MODULES:
            suffixes = ", ".join(filter(None, READER_MODULES))
            raise InputError(f"{suffix} files are not read; save it as one of {suffixes}")
        reader = import_module(f"longfold.data.documents.{READER_MODULES[suffix]}")
        if not (content := _read_bytes(path) if content is None else content):
            raise InputError("it is empty")
        extracted: ExtractedText = reader.read_document(content, encoding)
        if not extracted.text or extracted.text.isspace():
            return ExtractedText(None, join_problems(["it has no text", extracted.problem]))
        if len(extracted.text) > limits.MAX_DOCUMENT_BYTES:
            raise limits.make_size_error("its text", limits.MAX_DOCUMENT_BYTES)
        return extracted
    except ModuleNotFoundError:
        raise
    except OSError as error:
        return ExtractedText(None, f"it cannot be read: {error.strerror or error}")
    except InputError as error:
        return ExtractedText(None, str(error).removesuffix("."))
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        detail = str(error).partition("\n")[0].removesuffix(".") or type(error).__name__
        return ExtractedText(None, f"it is damaged, or is not a {suffix or 'text'} file: {detail}")
