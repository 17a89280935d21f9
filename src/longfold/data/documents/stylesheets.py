"""The CSS cascade for `display` and `visibility`. selectolax only matches the selectors."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_UP_TO_BRACE = re.compile(r"([^{}]*)([{}]|\Z)")
_DECLARATION = re.compile(
    r"(?<![\w-])(display|visibility)\s*:\s*([\w-]+)\s*(!\s*important)?", re.IGNORECASE
)
_OTHER_MEDIA = re.compile(  # at-rules and media queries that do not apply to a wide screen
    r"@(?!media|layer|supports)|^(?!.*screen).*print|max-|<|dark|\bnot\b", re.IGNORECASE
)
_SELECTOR = re.compile(r"(?:\([^()]*\)|[^,])+")
_INLINE_SPECIFICITY = (1 << 30, 0)


@lru_cache(maxsize=16)  # The pages of one site, or the mail of one sender, share a style sheet.
def _parse_rules(sheet: str) -> list[tuple[str, str]]:
    """Return each selector that sets either property on a wide screen, with its declarations."""
    rules: list[tuple[str, str]] = []
    open_blocks: list[str] = []
    for text, brace in _UP_TO_BRACE.findall(_COMMENT.sub("", sheet)):
        if brace == "{":
            open_blocks.append(text.rpartition(";")[2].strip())
        elif open_blocks:
            selectors = open_blocks.pop()
            applies = all(b[:1] == "@" and not _OTHER_MEDIA.search(b) for b in open_blocks)
            if applies and _DECLARATION.search(text):
                rules += ((selector, text) for selector in _SELECTOR.findall(selectors))
    return rules


def _match_rules(page: LexborHTMLParser) -> Iterator[tuple[LexborNode, tuple[int, int], str]]:
    """Yield an element, a specificity and declarations for each match, in source order."""
    sheets = [
        sheet.text()
        for sheet in page.css("style:not(noscript style)")
        if not _OTHER_MEDIA.search(sheet.attrs.get("media") or "")
    ]
    for selector, declarations in _parse_rules("\n".join(sheets)):
        specificity = selector.count("#"), sum(map(selector.count, ".[:"))
        with suppress(SelectolaxError):  # A pseudo-element, such as `::before`.
            yield from ((node, specificity, declarations) for node in page.css(selector))
    for node in page.css('[style*="display" i], [style*="visibility" i]'):
        yield node, _INLINE_SPECIFICITY, node.attrs.get("style") or ""


def compute_display_values(page: LexborHTMLParser) -> list[tuple[LexborNode, str]]:
    """Return each element whose `display` the page sets, with its value; `none` if invisible."""
    matches = [
        ((bool(important), specificity), node, name.lower(), value.lower())
        for node, specificity, declarations in _match_rules(page)
        for name, value, important in _DECLARATION.findall(declarations)
    ]
    matches.sort(key=lambda match: match[0])
    cascaded = {(node.mem_id, name): (node, value) for _, node, name, value in matches}
    return [
        (node, value if name == "display" else "none")
        for (_, name), (node, value) in cascaded.items()
        if name == "display" or value in ("hidden", "collapse")
    ]
