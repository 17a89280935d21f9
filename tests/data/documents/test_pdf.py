from pathlib import Path

import pytest
from fpdf import FPDF
from fpdf.enums import TextMode
from PIL import Image

from longfold.data.documents.extraction import extract_text

LETTER = "My invoice shows a double charge, please refund the payment."


def read_pdf(content):
    return extract_text(Path("a.pdf"), "utf-8", bytes(content))


def build_pdf(lines, annotations=(), has_form=True, to_unicode=""):
    """One page, with lines of text 100 points apart."""
    stream = "".join(
        f"BT /F 12 Tf 50 {700 - 100 * number} Td ({line}) Tj ET\n"
        for number, line in enumerate(lines)
    )
    references = " ".join(f"{6 + number} 0 R" for number in range(len(annotations)))
    form = f"/AcroForm <</Fields [{references}]>>" if has_form else ""
    font = f"/Subtype /Type1 /BaseFont /Helvetica {'/ToUnicode 5 0 R' if to_unicode else ''}"
    objects = [
        f"<</Type /Catalog /Pages 2 0 R {form}>>",
        "<</Type /Pages /Kids [3 0 R] /Count 1>>",
        f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R "
        f"/Annots [{references}] /Resources <</Font <</F <</Type /Font {font}>>>>>>>>",
        *(
            f"<</Length {len(source)}>> stream\n{source}\nendstream"
            for source in (stream, to_unicode)
        ),
        *(f"<</Type /Annot /T (f{number}) {source}>>" for number, source in enumerate(annotations)),
    ]
    body = "".join(f"{number} 0 obj {source} endobj\n" for number, source in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer <</Root 1 0 R>>\n%%EOF".encode()


def make_field(settings, height=670):
    return f"/Subtype /Widget /Rect [50 {height} 300 {height + 20}] {settings}"


@pytest.mark.parametrize("has_form", [True, False])
def test_pdf_form_values_follow_their_questions(has_form):
    answers = [make_field("/FT /Tx /V (late)", 570), make_field("/FT /Tx /V (Ann)")]
    result = read_pdf(build_pdf(["Name?", "Problem?", "Thanks."], answers, has_form))
    assert (result.text, result.problem) == ("Name?\nAnn\nProblem?\nlate\nThanks.\n", None)


@pytest.mark.parametrize(
    ("annotation", "lines"),
    [
        (make_field("/FT /Ch /Ff 131072 /Opt [[(1) (red)] [(2) (blue)]] /V (2)"), ["blue"]),
        (make_field("/FT /Btn /V /Urgent /AS /Urgent /AP <</N <</Urgent 5 0 R>>>>"), ["Urgent"]),
        (make_field("/FT /Btn /V /Off /AS /Off /AP <</N <</Urgent 5 0 R>>>>"), []),
        (make_field("/FT /Tx /V (hidden) /F 2"), []),
        (make_field("/FT /Tx /V (password) /Ff 8192"), []),
        ("/Subtype /FreeText /Rect [50 670 300 690] /Contents (typed)", ["typed"]),
    ],
)
def test_pdf_form_gives_only_visible_values(annotation, lines):
    assert read_pdf(build_pdf(["Answer:"], [annotation])).text.split() == ["Answer:", *lines]


def draw_pages(*contents):
    """Each page is its text, whether a picture covers it, and how the text is drawn."""
    document = FPDF()
    document.set_font("helvetica")
    for text, scanned, mode in contents:
        document.add_page()
        if scanned:
            document.image(Image.new("L", (7, 10)), w=180)
        with document.local_context(text_mode=mode):
            document.text(10, 290, text)
    return document


def test_pdf_scan_with_stamp_is_reported():
    stamped = ("Scanned with an app", True, TextMode.FILL)
    result = read_pdf(draw_pages(stamped, stamped).output())
    assert (result.text, "run OCR" in result.problem) == (None, True)
    result = read_pdf(draw_pages((LETTER, False, TextMode.FILL), stamped).output())
    assert LETTER in result.text
    assert result.problem.endswith("needs OCR, on these of its 2 pages: 2")
    assert read_pdf(draw_pages((LETTER, True, TextMode.INVISIBLE)).output()).problem is None


def test_pdf_attachments_and_password_are_reported():
    document = draw_pages((LETTER, False, TextMode.FILL))
    document.embed_file(bytes=b"a", basename="bill.xml")
    assert read_pdf(document.output()).problem == "its attachments were not read: 'bill.xml'"
    document = draw_pages((LETTER, False, TextMode.FILL))
    document.set_encryption("owner", "user")
    assert "needs a password" in read_pdf(document.output()).problem


def test_pdf_right_to_left_text_is_reported():
    hebrew = "1 beginbfrange <61> <7a> <05d0> endbfrange"
    assert "right-to-left" in read_pdf(build_pdf(["abc def"], to_unicode=hebrew)).problem


@pytest.mark.parametrize(
    ("other_line", "expected"),
    [
        ("Nothing else.", "non-compete"),
        ("(Noncompete.)", "noncompete"),
        ("noncompete, non-compete", "non-compete"),
    ],
)
def test_pdf_line_end_hyphen_is_dropped_only_for_word_in_document(other_line, expected):
    broken = "a non-) Tj 0 -14 Td (compete clause"
    assert read_pdf(build_pdf([broken, other_line])).text.split()[:3] == ["a", expected, "clause"]


def test_pdf_text_outside_page_box_is_omitted():
    lines = ["Name?) Tj 900 0 Td (margin", "Thanks.", *[""] * 6, "below the page"]
    fields = [make_field("/FT /Tx /V (Ann)"), make_field("/FT /Tx /V (above)", 900)]
    content = build_pdf(lines, fields)
    assert read_pdf(content).text.split() == ["Name?", "Ann", "Thanks."]
    cropped = content.replace(b"/MediaBox", b"/CropBox [0 650 600 800] /MediaBox")
    assert read_pdf(cropped).text.split() == ["Name?", "Ann"]
