"""Reading and explaining a file that was uploaded to the page."""

import json
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from fastapi import Request

from longfold.data.documents.extracted import ExtractedText
from longfold.data.documents.extraction import READER_MODULES
from longfold.data.documents.parser_pool import DocumentFile, ParserPool
from longfold.errors import InputError, require_extra
from longfold.model.model import Model
from longfold.reporting.document_view import build_document_view
from longfold.system.progress import log

_MISSING_READER_PROBLEM = "this server cannot read such files; paste its text instead"

type Upload = tuple[DocumentFile, str | None]  # with the class to explain, if one is selected


def get_readable_suffixes() -> list[str]:
    has_pdf_reader = find_spec("pypdfium2") is not None
    return [suffix for suffix in READER_MODULES if suffix and (suffix != ".pdf" or has_pdf_reader)]


def parse_upload(request: Request, body: bytearray) -> Upload:
    name = request.headers.get("x-file-name", "document")
    label = request.headers.get("x-label")
    return DocumentFile(Path(unquote(name)), len(body), bytes(body)), label and unquote(label)


def explain_upload(model: Model, pool: ParserPool, uploads: list[Upload]) -> list[bytes]:
    """Return the page's view of the one file in `uploads`, as JSON."""
    ((file, label),) = uploads
    try:
        with require_extra("documents"):
            (extracted,) = pool.extract_batch([file])
    except InputError as error:  # Only the server's operator can install the extra.
        log.warning(f"A file could not be read. {error}")
        extracted = ExtractedText(None, _MISSING_READER_PROBLEM)
    view = build_document_view(model, file.path, extracted.text, label, extracted.problem)
    return [json.dumps(view).encode()]
