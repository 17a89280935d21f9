import io
from pathlib import Path
from zipfile import ZipFile

import pytest

from longfold.data.documents.extraction import extract_text

TRANSITIONAL = (
    "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
)
STRICT = (
    "http://purl.oclc.org/ooxml/wordprocessingml/main",
    "http://purl.oclc.org/ooxml/officeDocument/relationships",
)


def make_docx(body, parts=None, namespaces=TRANSITIONAL):
    """`parts` has XML or bytes under names such as `header.1.xml`: the kind of link comes first."""

    def wrap_xml(content):
        return '<w:document xmlns:w="{}" xmlns:r="{}">{}</w:document>'.format(*namespaces, content)

    def make_relationships(names):
        link = '<Relationship Id="{0}" Type="{1}/{2}" Target="{0}"/>'
        return f"<R>{''.join(link.format(n, namespaces[1], n.split('.')[0]) for n in names)}</R>"

    file = io.BytesIO()
    with ZipFile(file, "w") as archive:
        archive.writestr("_rels/.rels", make_relationships(["officeDocument.xml"]))
        archive.writestr("_rels/officeDocument.xml.rels", make_relationships(parts or {}))
        for name, content in {"officeDocument.xml": body, **(parts or {})}.items():
            archive.writestr(name, wrap_xml(content) if isinstance(content, str) else content)
    return file.getvalue()


def read_docx(*arguments):
    return extract_text(Path("a.docx"), "utf-8", make_docx(*arguments))


def make_run(text, settings=""):
    return f"<w:r><w:rPr>{settings}</w:rPr><w:t>{text}</w:t></w:r>"


def make_paragraph(text):
    return f"<w:p>{make_run(text)}</w:p>"


@pytest.mark.parametrize("namespaces", [TRANSITIONAL, STRICT])
def test_word_headers_and_notes_are_read_once_in_order(namespaces):
    section = (
        '<w:sectPr><w:headerReference w:type="default" r:id="header.1.xml"/>'
        '<w:headerReference w:type="first" r:id="header.2.xml"/>'
        '<w:footerReference w:type="default" r:id="footer.xml"/></w:sectPr>'
    )
    names = ["footer", "comments", "endnotes", "footnotes", "header.1", "header.2"]
    parts = {f"{name}.xml": make_paragraph(name) for name in names}
    result = read_docx(section + make_paragraph("body") + section, parts, namespaces)
    assert result.text == "header.1\nbody\nfootnotes\nendnotes\ncomments\nfooter"


@pytest.mark.parametrize(
    "hidden",
    [
        f"<w:moveFrom>{make_run('x')}</w:moveFrom>",
        f"<w:del>{make_run('x')}</w:del>",
        make_run("x", "<w:vanish/>"),
        make_run("x", '<w:rStyle w:val="Derived"/>'),
        "<w:r><w:instrText>PAGE</w:instrText></w:r>",
    ],
)
def test_word_hidden_and_deleted_text_is_omitted(hidden):
    styles = (
        '<w:style w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>'
        '<w:style w:styleId="Derived"><w:basedOn w:val="Secret"/></w:style>'
    )
    visible = make_run("voice", '<w:vanish w:val="0"/>')
    body = f"<w:p><w:moveTo>{make_run('in')}</w:moveTo>{hidden}{visible}</w:p>"
    body += f'<w:p><w:pPr><w:pStyle w:val="Secret"/></w:pPr>{make_run("x")}</w:p>'
    assert read_docx(body, {"styles.xml": styles}).text == "invoice"


def test_word_text_box_is_read_once_on_separate_line():
    box = (
        f"<w:Choice>{make_paragraph('b')}</w:Choice><w:Fallback>{make_paragraph('b')}</w:Fallback>"
    )
    body = (
        f"<w:p>{make_run('a')}<w:AlternateContent>{box}</w:AlternateContent>{make_run('c')}</w:p>"
    )
    assert read_docx(body).text == "a\nb\nc"


def test_word_drop_down_list_gives_selected_entry():
    entries = '<w:result w:val="1"/><w:listEntry w:val="no"/><w:listEntry w:val="yes"/>'
    assert read_docx(f"<w:p><w:ddList>{entries}</w:ddList></w:p>").text == "yes"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", b"<p>b"),
        ("a.mht", b"Content-Type: text/html\n\n<p>b"),
        ("a.txt", b"b"),
        ("a.docx", make_docx(make_paragraph("b"))),
        ("a.xml", make_paragraph("b")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 9 else "",
)
def test_word_embedded_content_is_read_in_position(name, content):
    result = read_docx(
        f'{make_paragraph("a")}<w:altChunk r:id="{name}"/>{make_paragraph("c")}', {name: content}
    )
    assert (result.text, result.problem) == ("a\nb\nc", None)


def test_word_unread_parts_are_reported():
    result = read_docx(f'{make_paragraph("a")}<w:OLEObject r:id="a.xlsx"/>', {"a.xlsx": b""})
    assert (result.text, result.problem) == ("a", "its embedded files were not read: 'a.xlsx'")
    assert "ActiveX" in read_docx(f'{make_paragraph("Name")}<w:control r:id="a"/>').problem
    assert "password" in extract_text(Path("a.docx"), "utf-8", b"\xd0\xcf\x11\xe0").problem
