"""The text of a PDF page's annotations: form values, text boxes and notes.

Flattening the page would omit checkboxes and notes, and separate each value from its question.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium
from pypdfium2 import PdfPage, PdfTextPage

_HIDDEN_FLAGS = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_CHECKABLE_TYPES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)


class _TextBox(NamedTuple):
    text: str
    left: float
    bottom: float  # The y-axis points up.
    right: float
    top: float


def boxes_overlap(first: tuple[float, ...], second: tuple[float, ...]) -> bool:
    """Return whether two boxes, each `(left, bottom, right, top)`, touch or intersect."""
    return all(
        first[axis] <= second[axis + 2] and second[axis] <= first[axis + 2] for axis in (0, 1)
    )


def _read_string(getter: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium getter twice: for the string's size, and then to fill a buffer."""
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0")


def _read_field(form: Any, field: Any) -> str:
    if not form:  # Merging files often drops the form dictionary, but keeps the values.
        is_button = _read_string(pdfium.FPDFAnnot_GetStringValue, field, b"FT") == "Btn"
        return "" if is_button else _read_string(pdfium.FPDFAnnot_GetStringValue, field, b"V")
    if pdfium.FPDFAnnot_GetFormFieldType(form, field) in _CHECKABLE_TYPES:
        value = _read_string(pdfium.FPDFAnnot_GetFormFieldExportValue, form, field)
        return value if pdfium.FPDFAnnot_IsChecked(form, field) else ""
    if pdfium.FPDFAnnot_GetFormFieldFlags(form, field) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    selected = [
        _read_string(pdfium.FPDFAnnot_GetOptionLabel, form, field, index)
        for index in range(pdfium.FPDFAnnot_GetOptionCount(form, field))
        if pdfium.FPDFAnnot_IsOptionSelected(form, field, index)
    ]
    return "\n".join(selected) or _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, field)


def _iter_annotations(page: PdfPage) -> Iterator[_TextBox]:
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        subtype = pdfium.FPDFAnnot_GetSubtype(annotation)
        text = ""
        rect = pdfium.FS_RECTF()
        if subtype == pdfium.FPDF_ANNOT_WIDGET:
            text = _read_field(page.formenv, annotation)
        elif subtype in (pdfium.FPDF_ANNOT_FREETEXT, pdfium.FPDF_ANNOT_TEXT):
            text = _read_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if text.strip() and not pdfium.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS:
            pdfium.FPDFAnnot_GetRect(annotation, rect)
            bottom, top = sorted([rect.bottom, rect.top])
            yield _TextBox("\n".join(text.splitlines()), rect.left, bottom, rect.right, top)
        pdfium.FPDFPage_CloseAnnot(annotation)


def _find_question(answer: _TextBox, lines: list[_TextBox]) -> int:
    """Return the index of the nearest line that is beside `answer` or above it, or else -1."""
    distances = [
        (max(line.bottom - answer.top, 0), abs(line.left - answer.left), index)
        for index, line in enumerate(lines)
        if line.top >= answer.bottom
    ]
    return min(distances)[2] if distances else -1


def insert_annotations(text: str, page: PdfPage, text_page: PdfTextPage) -> str:
    """Return a page's `text` with each visible annotation after the line that it answers."""
    answers = [box for box in _iter_annotations(page) if boxes_overlap(box[1:], page.get_bbox())]
    if not answers:
        return text
    lines = []
    start = 0
    for line in text.split("\n"):
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(text_page, start)
        box = text_page.get_charbox(index) if line and index >= 0 else (0, 0, 0, 0)
        lines.append(_TextBox(line, *box))
        start += len(line) + 1
    groups = [[], *([line.text] for line in lines)]
    for answer in sorted(answers, key=lambda answer: (-round(answer.top), answer.left)):
        groups[_find_question(answer, lines) + 1].append(answer.text)
    return "\n".join(text for group in groups for text in group)
