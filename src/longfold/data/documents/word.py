"""Word files, read from their XML, since libraries omit text boxes, notes and embedded parts.

Elements are matched by local name, which Transitional and Strict files share.
"""

import io
import posixpath
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from longfold.data.documents import html, mail, plain
from longfold.data.documents.extracted import ExtractedText, join_problems, normalize_lines
from longfold.errors import InputError, format_values
from longfold.system import limits

_CHARACTERS = {"br": "\n", "cr": "\n", "tab": " ", "ptab": " ", "sym": " ", "noBreakHyphen": "-"}
# Formatting, tracked deletions and moves, and ruby annotations.
_SKIPPED = {"pPr", "rPr", "tblPr", "tcPr", "sectPr", "del", "moveFrom", "rt"}
# The elements that embed another part, and the attribute that holds its relationship id.
_EMBEDS = {"altChunk": "id", "OLEObject": "id", "objectEmbed": "id", "chart": "id", "relIds": "dm"}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


@cache
def _get_local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _get_attribute(element: Element | None, name: str = "val") -> str | None:
    items = [] if element is None else element.items()
    return next((value for key, value in items if _get_local_name(key) == name), None)


def _get_toggle(element: Element | None) -> bool | None:
    """Return an on/off property, or None if it is inherited."""
    return None if element is None else _get_attribute(element) not in ("0", "false", "off")


class _PackageReader:
    """Reads the parts of one file, and collects what it could not read."""

    def __init__(self, archive: ZipFile, encoding: str | None) -> None:
        self._archive = archive
        self._encoding = encoding
        self._members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        self._hidden_styles: set[str | None] = set()
        self.unread_parts: list[str] = []
        self.problems: list[str | None] = []

    def _read_bytes(self, part: str) -> bytes:
        return self._archive.read(self._members[part.lower()])

    def _parse_part(self, part: str) -> Element:
        return fromstring(self._read_bytes(part))

    def _iter_relationships(self, part: str) -> Iterator[tuple[str, str, str]]:
        """Yield the id, type and target of each of a part's relationships."""
        directory, name = posixpath.split(part)
        path = posixpath.join(directory, "_rels", f"{name}.rels")
        for element in self._parse_part(path) if path.lower() in self._members else ():
            target = posixpath.join("/", directory, unquote(element.attrib["Target"]))
            kind = posixpath.basename(element.attrib["Type"])
            yield element.attrib["Id"], kind, posixpath.normpath(target).lstrip("/")

    def _find_related(self, part: str, kind: str) -> list[str]:
        targets = (target for _, type_, target in self._iter_relationships(part) if type_ == kind)
        return [target for target in targets if target.lower() in self._members]

    def _resolve_id(self, part: str, relationship_id: str | None) -> str:
        relationships = self._iter_relationships(part)
        return next((target for id_, _, target in relationships if id_ == relationship_id), "")

    def _load_hidden_styles(self, main_part: str) -> None:
        for content in map(self._read_bytes, self._find_related(main_part, "styles")):
            # The styles are often many times the size of the text, and seldom hide any.
            for style in fromstring(content) if b"vanish" in content else ():
                is_hidden = _get_toggle(style.find("{*}rPr/{*}vanish"))
                parent = _get_attribute(style.find("{*}basedOn"))
                if is_hidden or (is_hidden is None and parent in self._hidden_styles):
                    self._hidden_styles.add(_get_attribute(style, "styleId") or "")

    def _is_hidden(self, run: Element, inherited: bool) -> bool:
        if not len(run) or _get_local_name(run[0].tag) != "rPr":
            return inherited
        properties = {_get_local_name(child.tag): child for child in run[0]}
        if "vanish" in properties:
            return bool(_get_toggle(properties["vanish"]))
        return inherited or _get_attribute(properties.get("rStyle")) in self._hidden_styles

    def _read_embedded(self, part: str) -> str:
        suffix = posixpath.splitext(part)[1].lower()
        if part.lower() in self._members:
            if suffix == ".xml":  # a chart or a diagram
                return self._read_element(self._parse_part(part), part)
            if read := _EMBEDDED_READERS.get(suffix):
                extracted = read(self._read_bytes(part), self._encoding)
                self.problems.append(extracted.problem)
                return extracted.text or ""
        self.unread_parts.append(posixpath.basename(part))
        return ""

    def _read_element(self, element: Element, part: str, hidden: bool = False) -> str:
        """Return the visible text. `hidden` is whether the paragraph's style hides its runs."""
        name = _get_local_name(element.tag)
        if name == "t":
            return element.text or ""
        if name in _SKIPPED or (name == "r" and self._is_hidden(element, hidden)):
            return ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name in _EMBEDS and (relationship_id := _get_attribute(element, _EMBEDS[name])):
            return f"\n{self._read_embedded(self._resolve_id(part, relationship_id))}\n"
        if name == "control":  # Its value is in a proprietary binary format.
            self.problems.append("its ActiveX form fields were not read")
        if name == "ddList":  # a drop-down form field
            entries = [_get_attribute(entry) for entry in element.findall("{*}listEntry")]
            index = int(_get_attribute(element.find("{*}result")) or 0)
            return "".join(filter(None, entries[index : index + 1]))
        if name == "p" and self._hidden_styles:
            hidden = _get_attribute(element.find("{*}pPr/{*}pStyle")) in self._hidden_styles
        texts = (self._read_element(child, part, hidden) for child in element)
        if name == "AlternateContent":  # the same content, for newer and for older programs
            return next(filter(str.strip, texts), "")
        return f"\n{''.join(texts)}\n" if name == "p" else "".join(texts)

    def _read_lines(self, parts: list[str]) -> list[str]:
        texts = [self._read_element(self._parse_part(part), part) for part in parts]
        return normalize_lines("\n".join(texts).split("\n"))

    def _read_margin(self, main_part: str, document: Element, kind: str) -> list[str]:
        """Return the distinct lines of the enabled parts of `kind`: header or footer."""
        if not self._find_related(main_part, kind):
            return []
        settings = map(self._parse_part, self._find_related(main_part, "settings"))
        is_enabled = {
            "first": any(map(_get_toggle, document.iterfind(".//{*}sectPr/{*}titlePg"))),
            "even": any(_get_toggle(root.find("{*}evenAndOddHeaders")) for root in settings),
        }
        parts = [
            self._resolve_id(main_part, _get_attribute(reference, "id"))
            for reference in document.iterfind(f".//{{*}}{kind}Reference")
            if is_enabled.get(_get_attribute(reference, "type") or "", True)
        ]
        return list(dict.fromkeys(self._read_lines(parts)))

    def read_text(self) -> str:
        main_part = next(iter(self._find_related("", "officeDocument")), "")
        document = self._parse_part(main_part) if main_part else None
        if document is None or _get_local_name(document.tag) != "document":
            raise InputError("it is not a Word file, though it is named as one")
        self._load_hidden_styles(main_part)
        lines = self._read_margin(main_part, document, "header")
        lines += normalize_lines(self._read_element(document, main_part).split("\n"))
        for kind in ("footnotes", "endnotes", "comments"):
            lines += self._read_lines(self._find_related(main_part, kind))
        return "\n".join(lines + self._read_margin(main_part, document, "footer"))


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    if content.startswith(_OLE_SIGNATURE):
        raise InputError("it has a password, or is an old .doc file; save it as a plain .docx")
    limits.check_office_file(io.BytesIO(content))
    with ZipFile(io.BytesIO(content)) as archive:
        reader = _PackageReader(archive, encoding)
        text = reader.read_text()
    if names := reader.unread_parts:
        reader.problems.append(f"its embedded files were not read: {format_values(names)}")
    return ExtractedText(text, join_problems(reader.problems))


_EMBEDDED_READERS = {
    ".docx": read_document,
    ".txt": plain.read_document,
    **dict.fromkeys([".htm", ".html", ".xhtml"], html.read_document),
    **dict.fromkeys([".mht", ".mhtml"], mail.read_document),
}
