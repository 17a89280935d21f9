"""MIME messages, both mail and web archives: the subject and every inline text part."""

import base64
import codecs
import email
import re
from dataclasses import dataclass, field
from email.errors import CloseBoundaryNotFoundDefect, HeaderParseError
from email.header import Header, decode_header
from email.message import Message
from typing import cast

from longfold.data.documents import html
from longfold.data.documents.extracted import ExtractedText, join_problems
from longfold.data.documents.plain import decode_text
from longfold.errors import InputError, format_values

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MARKUP_TYPES = {"text/html", "text/enriched", "application/xhtml+xml"}
_TEXT_TYPES = {"text/plain", "text/markdown", "text/csv", *_MARKUP_TYPES}
_IGNORED_TYPE = re.compile(r"font/|text/css|application/(x-)?(font|(pgp|pkcs7)-signature)")


@dataclass
class _MessageReader:
    """Returns the text of parts, and collects what it could not read."""

    encoding: str | None
    attachments: list[str] = field(default_factory=list)
    inline_images: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def _decode_bytes(self, content: bytes, charset: str | None) -> str:
        try:
            return decode_text(content, self.encoding, charset)
        except InputError as error:  # The other parts, and most of this one, are still readable.
            self.problems.append(f"in one of its parts, {error}")
            return content.decode(errors="replace")

    def _decode_header(self, value: str | Header, default_charset: str | None) -> str:
        try:
            chunks = decode_header(value)
        except HeaderParseError:
            chunks = [(str(value), None)]
        text = ""
        for chunk, charset in chunks:
            charset = default_charset if charset == "unknown-8bit" else charset
            text += chunk if isinstance(chunk, str) else self._decode_bytes(chunk, charset)
        return " ".join(text.split())

    def _read_text_part(self, part: Message) -> str:
        content = cast(bytes, part.get_payload(decode=True))
        charset = part.get_content_charset()
        if part.get_content_type() in _MARKUP_TYPES:
            charset = charset or html.find_declared_encoding(content)
            return html.extract_body_text(self._decode_bytes(content, charset))
        text = self._decode_bytes(content, charset).replace("\r\n", "\n")
        if str(part.get_param("delsp")).lower() == "yes":  # RFC 3676 folds lines within words.
            text = text.replace(" \n", "")
        return text.strip()

    def _read_multipart(self, part: Message) -> str:
        if not part.is_multipart():
            self.problems.append("its parts cannot be told apart")
            return self._read_text_part(part)
        children = cast(list[Message], part.get_payload())
        if part.get_content_subtype() == "alternative":
            # The last is the richest. The plain-text one is often empty, or only a link.
            for child in reversed(children):
                reader = _MessageReader(self.encoding)
                if text := reader._read_part(child):
                    self.attachments += reader.attachments
                    self.problems += reader.problems
                    return text
        if any(isinstance(defect, CloseBoundaryNotFoundDefect) for defect in part.defects):
            self.problems.append("it is cut short")
        return "\n".join(filter(None, map(self._read_part, children)))

    def _read_part(self, part: Message) -> str:
        mime_type = part.get_content_type()
        is_attached = part.get_content_disposition() == "attachment"
        if mime_type in ("message/rfc822", "message/global"):
            (message,) = cast(list[Message], part.get_payload())
            if str(part["content-transfer-encoding"]).strip().lower() == "base64":
                message = email.message_from_bytes(base64.b64decode(str(message.get_payload())))
            return self.read_message(message)
        if mime_type.startswith("multipart/"):
            return self._read_multipart(part)
        if mime_type in _TEXT_TYPES and not is_attached:
            return self._read_text_part(part)
        name = _MessageReader(self.encoding)._decode_header(part.get_filename() or mime_type, None)
        if mime_type.startswith("image/"):
            (self.attachments if is_attached else self.inline_images).append(name)
        elif not _IGNORED_TYPE.match(mime_type):
            self.attachments.append(name)
        return ""

    def read_message(self, message: Message) -> str:
        charset = next(filter(None, message.get_charsets()), None)
        subject = self._decode_header(message.get("subject", ""), charset)
        first_image = len(self.inline_images)
        if not (body := self._read_part(message)):  # Images beside text are mostly logos.
            self.attachments += self.inline_images[first_image:]
        del self.inline_images[first_image:]
        return "\n".join(filter(None, [subject, body]))


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    if content.startswith(_BYTE_ORDER_MARKS):  # An editor re-encoded it, headers included.
        content = decode_text(content, encoding).encode()
    reader = _MessageReader(encoding)
    text = reader.read_message(email.message_from_bytes(content.lstrip()))
    if reader.attachments:
        reader.problems.append(
            f"its attachments were not read: {format_values(reader.attachments)}"
        )
    return ExtractedText(text, join_problems(reader.problems))
