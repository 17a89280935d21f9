from pathlib import Path

import pytest

from longfold.data.documents.extraction import extract_text


def read_html(markup, encoding="utf-8"):
    return extract_text(
        Path("a.html"), encoding, markup.encode() if isinstance(markup, str) else markup
    )


PAGES = [
    "<details open><summary>a</summary>b</details><figure>c<figcaption>d</figcaption></figure>e",
    "<address>a</address><center>b</center><nav>c</nav><main>d</main><aside>e</aside>",
    "<fieldset><legend>a</legend>b</fieldset><table><caption>c<tr><td>d<td>e</table>",
    "<span style='display:block'>a</span>b<p style='display:flex'><i>c</i><i>d</i></p>e",
    "a<b hidden>x</b> b <i style='color:red; DISPLAY : None'>x<b hidden>x</b></i>c",
    "a <span style='visibility:hidden'>x</span> b<template>x</template><dialog>x</dialog>",
    "<style>/* p{display:none} */ .x, #y>b {display:none} p::after{display:none}</style>"
    "<p>a <i class=x>x</i></p><p id=y>b <b>x</b>",
    "<style>.tab.on{display:block} .tab{display:none} div{display:block}</style>"
    "<div class='tab on'>a</div><div class=tab>x</div><div class=tab style='display:block'>b</div>",
    "<style>.small{display:none} @media (max-width:600px){.small{display:block}.wide{display:none}}"
    "@media print{p{display:none}}</style><p class=wide>a b<p class=small>a b",
    "<style>p{display:none} @media screen,print{p{display:block}}</style>"
    "<noscript><style>p{display:none}</style></noscript><p>a",
    "<style>.x{display:none!important}</style><p class=x style='display:block'>x<p>a<b>b</b>c",
]


@pytest.mark.parametrize("markup", PAGES)
def test_html_words_match_browser(page, markup):
    page.set_content(markup)
    assert read_html(markup).text.split() == page.inner_text("body").split()


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<select><option>red<option>blue</select>", "red\nblue"),
        ("Name<input value=Ann><input type=hidden value=x><textarea>Hi</textarea>", "Name Ann\nHi"),
        ("<title>Refund</title><h1>Refund</h1>now", "Refund\nnow"),
        ("<title>Refund</title>now", "Refund\nnow"),
        ("<head><title/><script src='a.js'/></head><p>now</p>", "now"),
        ("<pre>Ann: hi\n<b>Bo</b>: hello</pre>", "Ann: hi\nBo: hello"),
        ("<style>body{display:none}</style>in&shy;voice", "invoice"),
    ],
)
def test_html_forms_titles_and_preformatted_lines_are_read(markup, text):
    assert read_html(markup).text == text


@pytest.mark.parametrize(
    ("declared", "actual", "option"),
    [
        ("windows-1251", "cp1251", "utf-8"),
        ("windows-1251", "cp1251", "cp1252"),
        ("windows-1251", "utf-8", "utf-8"),
        ("windows-1251", "utf-16", "cp1252"),
        ("utf-16", "utf-8", "utf-8"),
        ("utf-8", "koi8-r", "koi8-r"),
    ],
)
def test_html_encoding_is_resolved(declared, actual, option):
    markup = f"<!--{' ' * 2000}--><meta charset='{declared}'>Счёт"
    assert read_html(markup.encode(actual), option).text == "Счёт"


def test_html_depth_limit_ignores_page_length():
    assert "nest over 10,000 deep" in read_html("<div>a" * 200_000).problem
    assert read_html("<div><p><font>a</div>" * 20_000).text.split() == ["a"] * 20_000


def test_html_frames_are_reported():
    assert "frames" in read_html("<title>a</title><frameset><frame src=b.html></frameset>").problem
