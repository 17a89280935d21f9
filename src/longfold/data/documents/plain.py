"""Plain text, and the decoding that all document formats share."""

import codecs
from contextlib import suppress
from functools import lru_cache

import webencodings

from longfold.data.documents.extracted import ExtractedText
from longfold.errors import InputError


@lru_cache
def find_encoding(name: str) -> webencodings.Encoding | None:
    """Look up `name` as a WHATWG label, which is what mail uses, and then as a Python codec."""
    encoding = webencodings.lookup(name)
    if encoding and encoding.name != "replacement":
        return encoding
    with suppress(LookupError, ValueError):
        "".encode(name)  # This raises for a codec that is not for text, such as base64.
        return webencodings.Encoding(name, codecs.lookup(name))
    return None


def _check_not_binary(null_count: int, max_count: int = 2) -> None:
    if null_count > max_count:  # Some programs leave a stray NUL in text.
        raise InputError("it is not text, or is UTF-16 with no byte-order mark; save it as UTF-8")


def decode_text(content: bytes, encoding: str | None, declared: str | None = None) -> str:
    """Decode by the byte-order mark, as UTF-8, as the document has `declared`, or as `encoding`.

    `encoding` applies to a whole directory, so UTF-8 comes first: non-ASCII text in another
    encoding is almost never valid UTF-8. It is None where the user cannot set one.
    """
    names = [None if content.isascii() else "utf-8", declared, encoding or "utf-8"]
    for candidate in filter(None, map(find_encoding, filter(None, names))):
        try:
            text: str = webencodings.decode(content, candidate, errors="strict")[0]
        except UnicodeDecodeError as error:
            last_error = error
        else:
            _check_not_binary(text.count("\0"), 2 + len(text) // 50)
            return text
    is_utf16 = last_error.encoding.startswith("utf-16")
    if not is_utf16:
        _check_not_binary(content.count(0, 0, 8000))
    prefix = last_error.object[: last_error.start].decode(candidate.codec_info.name, "replace")
    line = len(f"{prefix}.".splitlines())
    if is_utf16 or content.startswith(codecs.BOM_UTF8):
        raise InputError(f"line {line:,} is damaged: it is not {last_error.encoding} like the rest")
    example = "mac-roman" if candidate.name == "windows-1252" else "cp1252"
    advice = f", or name its encoding with --encoding, such as {example}" if encoding else ""
    raise InputError(f"line {line:,} is not {encoding or 'utf-8'} text; save it as UTF-8{advice}")


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    return ExtractedText(decode_text(content, encoding))
