"""HTML: a line for each block element, without hidden elements."""

import re
from itertools import accumulate

from selectolax.lexbor import LexborHTMLParser, LexborNode

from longfold.data.documents.extracted import ExtractedText, normalize_lines
from longfold.data.documents.plain import decode_text
from longfold.data.documents.stylesheets import compute_display_values
from longfold.errors import InputError
from longfold.system.limits import MAX_HTML_DEPTH

_CONTAINERS = (
    "address,article,aside,blockquote,center,details,dialog,dir,div,dl,fieldset,figcaption,figure,"
    "footer,header,hgroup,main,menu,nav,ol,search,section,summary,ul"
)
_BLOCKS = (
    f"{_CONTAINERS},br,caption,dd,dt,form,h1,h2,h3,h4,h5,h6,hr,legend,li,option,p,pre,table,"
    "textarea,tr,xmp"
)
_INLINE_BLOCKS = "button,img,input,label,select,svg text,td,th"
_NOT_RENDERED = (
    "audio,datalist,dialog:not([open]),iframe,noembed,noscript,rp,rt,script,style,template,title,"
    'video,svg defs,svg desc,svg metadata,annotation,[hidden]:not([hidden="until-found"])'
)
_NON_TEXT_INPUTS = {"checkbox", "color", "file", "hidden", "image", "password", "radio", "range"}
_BLOCK_MARKER = "\u2029"  # Marks a block's boundary while source line breaks become spaces.
_CONTAINER_TAG = re.compile(rf"<(/?)(?:{_CONTAINERS.replace(',', '|')})[\s>/]", re.IGNORECASE)
# These are valid XHTML, but an HTML parser would read the rest of the page as their content.
_SELF_CLOSED = re.compile(r"<(?:title|script|style|textarea|iframe)\b[^<>]*/>")
_CHARSET = re.compile(rb"<(?:meta|\?xml)[^<>]*(?:charset|encoding)\s*=[\s\"']*([\w:-]+)", re.I)


def _parse_markup(markup: str) -> LexborHTMLParser:
    if markup.count("<") > MAX_HTML_DEPTH:  # Parsing time is quadratic in the depth.
        steps = (-1 if is_end_tag else 1 for is_end_tag in _CONTAINER_TAG.findall(markup))
        if max(accumulate(steps), default=0) > MAX_HTML_DEPTH:
            raise InputError(f"its blocks nest over {MAX_HTML_DEPTH:,} deep, which is the limit")
    return LexborHTMLParser(_SELF_CLOSED.sub("", markup))


def _surround_nodes(nodes: list[LexborNode], separator: str) -> None:
    for node in nodes:
        node.insert_before(separator)
        node.insert_after(separator)


def _apply_styles(page: LexborHTMLParser) -> None:
    hidden = page.css(_NOT_RENDERED)
    for node, display in compute_display_values(page):
        if node.tag in ("html", "body"):  # Pages hide these only until a script has run.
            continue
        if display == "none":
            hidden.append(node)
        elif display.endswith(("flex", "grid")):
            _surround_nodes([node, *node.iter()], " ")
        elif display in ("block", "list-item") or display.startswith("table"):
            _surround_nodes([node], " ")
    for node in hidden:
        node.decompose(recursive=False)


def _extract_lines(page: LexborHTMLParser) -> list[str]:
    _apply_styles(page)
    for field in page.css("input[value]"):
        if (field.attrs.get("type") or "").lower() not in _NON_TEXT_INPUTS:
            field.insert_after(f"{field.attrs.get('value') or ''} ")
    _surround_nodes(page.css(_BLOCKS), _BLOCK_MARKER)
    _surround_nodes(page.css(_INLINE_BLOCKS), " ")
    for block in page.css("pre:not(pre pre),textarea"):
        block.replace_with(block.text().replace("\n", _BLOCK_MARKER))
    return normalize_lines(page.root.text().split(_BLOCK_MARKER)) if page.root else []


def find_declared_encoding(content: bytes) -> str | None:
    match = _CHARSET.search(content)
    name = match[1].decode().lower() if match else ""
    # A declaration that is readable as ASCII is not in UTF-16, whatever it says.
    return None if name.startswith(("utf-16", "unicode")) else name


def extract_body_text(markup: str) -> str:
    """Return the text without the title, which mail programs do not show."""
    return "\n".join(_extract_lines(_parse_markup(markup)))


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    page = _parse_markup(decode_text(content, encoding, find_declared_encoding(content)))
    titles = normalize_lines(title.text() for title in page.css("title:not(svg title)")[:1])
    lines = _extract_lines(page)
    text = "\n".join([title for title in titles if title not in lines] + lines)
    problem = "the pages in its frames were not read" if page.tags("frame") else None
    return ExtractedText(text, problem)
