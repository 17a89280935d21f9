from email.message import EmailMessage
from email.mime.application import MIMEApplication
from email.mime.image import MIMEImage
from email.mime.message import MIMEMessage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path

import pytest

from longfold.data.documents.extraction import extract_text

IMAGE = MIMEImage(b"", "png")


def read_mail(message, encoding="utf-8"):
    return extract_text(Path("a.eml"), encoding, bytes(message))


def make_multipart(subtype, *children):
    return MIMEMultipart(subtype, _subparts=children)


def make_forwarded_message():
    message = EmailMessage()
    message.set_content("one")
    message.add_attachment(b"Subject: two\n\n", "application", "x")
    return bytes(message).replace(b"application/x", b"message/rfc822")


@pytest.mark.parametrize(
    "message",
    [
        make_multipart("mixed", MIMEText("one"), IMAGE, MIMEText("two")),
        make_multipart("mixed", MIMEText("one"), MIMEMessage(MIMEText("two"))),
        make_multipart("alternative", MIMEText(""), MIMEText("<p>one<p>two", "html")),
        make_multipart("alternative", MIMEText("See the web."), MIMEText("<p>one<p>two", "html")),
        make_multipart("alternative", MIMEText("one\ntwo"), MIMEText("<img>", "html")),
        make_multipart(
            "alternative", MIMEText("one\ntwo"), MIMEText("BEGIN:VCALENDAR", "calendar")
        ),
        make_multipart("related", MIMEText("<title>x</title>one<br>two", "html"), IMAGE),
        make_multipart("signed", MIMEText("one\ntwo"), MIMEApplication(b"x", "pkcs7-signature")),
        make_forwarded_message(),
        "Subject: one\r\n\r\ntwo".encode("utf-16"),
        "\r\nSubject: one\r\n\r\ntwo".encode("utf-8-sig"),
        b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\no \r\nne\r\ntwo",
    ],
    ids=lambda _: "",
)
def test_mail_inline_parts_are_read_once(message):
    result = read_mail(message)
    assert (result.text, result.problem) == ("one\ntwo", None)


@pytest.mark.parametrize(
    ("text", "charset", "codec"),
    [
        ("Счёт не оплачен", "", "utf-8"),
        ("Счёт не оплачен", "us-ascii", "utf-8"),
        ("החשבונית לא שולמה", "iso-8859-8-i", "iso8859-8"),
        ("“café” €5", "iso-8859-1", "cp1252"),
        ("청구서 똠", "ks_c_5601-1987", "cp949"),
        ("請求書", "iso-2022-jp", "iso-2022-jp"),
        ("朱镕基", "gb2312", "gbk"),
        ("ใบแจ้งหนี้", "windows-874", "cp874"),
        ("café", "utf-7", "utf-7"),
    ],
)
def test_mail_charsets_follow_whatwg_labels(text, charset, codec):
    content = text.encode(codec)
    quoted = "".join(f"={byte:02X}" for byte in content)
    head = f"Subject: Re: =?{charset or codec}?q?{quoted}?=\n"
    head += f"Content-Type: text/plain; charset={charset}\n\n"
    result = read_mail(head.encode() + content)
    assert (result.text, result.problem) == (f"Re: {text}\n{text}", None)


def test_mail_unknown_encoding_gives_working_advice():
    message = "Subject: Café\n\nThé".encode("cp1252")
    assert "--encoding, such as cp1252" in read_mail(message).problem
    assert read_mail(message, "cp1252").text == "Café\nThé"


def test_mail_unread_parts_are_reported():
    inline = MIMEApplication(b"", "pdf")
    inline.add_header("Content-Disposition", "inline", filename="=?utf-8?q?re=C3=A7u.pdf?=")
    message = make_multipart("mixed", MIMEText("one"), inline)
    assert read_mail(message).problem == "its attachments were not read: 'reçu.pdf'"
    assert "cut short" in read_mail(bytes(message)[:-20]).problem
    assert "image/png" in read_mail(make_multipart("mixed", IMAGE)).problem
