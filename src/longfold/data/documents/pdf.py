"""PDF files, read by PDFium, with a problem for each page whose text may be missing or wrong."""

import re
from contextlib import closing
from itertools import accumulate

import pypdfium2.raw as pdfium
from pypdfium2 import PdfDocument, PdfiumError, PdfPage, PdfTextPage

from longfold.data.documents.extracted import ExtractedText, join_problems
from longfold.data.documents.pdf_forms import boxes_overlap, insert_annotations
from longfold.errors import InputError, format_values

_EMPTY = "no text"
_SCANNED = "a picture with little text, perhaps a scan that needs OCR,"
_UNMAPPED = "fonts that do not say which letters they draw, so perhaps garbled text,"
_REORDERED = "right-to-left or Indic text, whose words may be split or out of order,"

_MAX_STAMP_CHARACTERS = 200  # what a scanner, a fax machine or a court's docket adds to a page
_MAX_STAMP_WORDS = 8  # A scan with no more distinct words has nothing to classify.
# A PDF stores glyphs in visual order, which in these scripts is not the logical order.
_REORDERED_SCRIPTS = re.compile("[\u0590-\u0dff\ufb1d-\ufdff\ufe70-\ufefc]{2}")
_DISCARDED = re.compile("[\x02\r\N{SOFT HYPHEN}]")
_LINE_END_HYPHEN = "\ufffe"  # PDFium's replacement for a hyphen and the line break after it
_WORD = re.compile(rf"\w+(?:[-{_LINE_END_HYPHEN}]\w+)*")
_BROKEN_WORD = re.compile(rf"\b\w++(?:{_LINE_END_HYPHEN}\w+)+")


def _is_scanned(page: PdfPage) -> bool:
    """Return whether images cover over a third of a page that has no invisible OCR text."""
    area = 0.0
    for item in page.get_objects():
        if item.type == pdfium.FPDF_PAGEOBJ_TEXT:
            if pdfium.FPDFTextObj_GetTextRenderMode(item) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE:
                return False
        elif item.type == pdfium.FPDF_PAGEOBJ_IMAGE:
            left, bottom, right, top = item.get_bounds()
            while (item := item.container) is not None:
                left, bottom, right, top = item.get_matrix().on_rect(left, bottom, right, top)
            area += (right - left) * (top - bottom)
    return bool(3 * area > page.get_width() * page.get_height())


def _find_page_problem(text: str, page: PdfPage, text_page: PdfTextPage) -> str | None:
    if not text.strip():
        return _EMPTY
    if len(text) <= _MAX_STAMP_CHARACTERS and _is_scanned(page):
        return _SCANNED
    sample = range(0, text_page.count_chars(), text_page.count_chars() // 16 + 1)
    if 3 * sum(pdfium.FPDFText_HasUnicodeMapError(text_page, i) == 1 for i in sample) > len(sample):
        return _UNMAPPED
    return _REORDERED if _REORDERED_SCRIPTS.search(text) else None


def _read_page_box(page: PdfPage, text_page: PdfTextPage) -> str:
    """Return the text, with a carriage return in place of each character outside the page box."""
    text: str = text_page.get_text_range()
    # The bounded text is only a quick test: it joins the lines of a rotated page with no space.
    if len("".join(text_page.get_text_bounded().split())) >= len("".join(text.split())):
        return text
    page_box = page.get_bbox()
    characters = []
    offset = 0
    for character in text:
        index = max(pdfium.FPDFText_GetCharIndexFromTextIndex(text_page, offset), 0)
        is_kept = character.isspace() or boxes_overlap(text_page.get_charbox(index), page_box)
        characters.append(character if is_kept else "\r")
        offset += 1 + (character > "\uffff")  # PDFium counts UTF-16 code units.
    return "".join(characters)


def _read_page(page: PdfPage) -> tuple[str, str | None]:
    with closing(page), closing(page.get_textpage()) as text_page:
        text = insert_annotations(_read_page_box(page, text_page), page, text_page)
        text = _DISCARDED.sub("", text)
        return f"{text}\n", _find_page_problem(text, page, text_page)


def _resolve_hyphens(pages: list[str]) -> list[str]:
    """Keep each line-end hyphen, unless the document elsewhere has the word only without it."""
    if not any(_LINE_END_HYPHEN in page for page in pages):
        return pages
    words = set(_WORD.findall(" ".join(set("".join(pages).casefold().split()))))

    def resolve_word(match: re.Match[str]) -> str:
        joined, hyphenated = (match[0].replace(_LINE_END_HYPHEN, mark) for mark in ("", "-"))
        is_one_word = joined.casefold() in words and hyphenated.casefold() not in words
        return joined if is_one_word else hyphenated

    return [_BROKEN_WORD.sub(resolve_word, page).replace(_LINE_END_HYPHEN, "-") for page in pages]


def _open_document(content: bytes) -> PdfDocument:
    try:
        return PdfDocument(content)
    except PdfiumError as error:
        if error.err_code == pdfium.FPDF_ERR_PASSWORD:
            raise InputError("it needs a password; save a copy without one") from None
        raise


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    with _open_document(content) as document:
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
            raise InputError("it is an XFA form, which only Adobe's programs show; print it to PDF")
        document.init_forms()
        raw_pages, page_problems = zip(*map(_read_page, document), strict=True)
        attachments = map(document.get_attachment, range(document.count_attachments()))
        attachment_names = [attachment.get_name() for attachment in attachments]
    pages = _resolve_hyphens(list(raw_pages))
    text = "".join(pages)
    if set(page_problems) <= {_EMPTY, _SCANNED} and not attachment_names:
        if not text.strip():
            raise InputError("it has no text; if it is a scan, run OCR on it first")
        if len(set(re.findall(r"[^\W\d]+", text))) <= _MAX_STAMP_WORDS:
            stamp = format_values([" ".join(text.split())])
            raise InputError(f"it is a picture, with only {stamp} as text; run OCR on it first")
    problems = []
    for problem in dict.fromkeys(filter(None, page_problems)):
        numbers = [number for number, other in enumerate(page_problems, 1) if other == problem]
        location = f"these of its {len(pages)} pages: {format_values(numbers)}"
        problems.append(f"{problem} on {location if len(pages) > 1 else 'its only page'}")
    if attachment_names:
        problems.append(f"its attachments were not read: {format_values(attachment_names)}")
    return ExtractedText(text, join_problems(problems), [0, *accumulate(map(len, pages[:-1]))])
