"""Assembly of self-contained HTML pages.

User text enters a page only as JSON, and the scripts insert it only as text nodes. The content
security policy allows the page's own script and style, by hash, and nothing else.
"""

import base64
import hashlib
import json
from importlib.resources import files
from os import PathLike
from typing import Any, Literal

from longfold.errors import InputError
from longfold.system.atomic import atomic_write, check_replaceable
from longfold.system.paths import expand_path

type PageKind = Literal["report", "explanations", "playground"]

_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; connect-src 'self'; \
img-src data:; base-uri 'none'; form-action 'none'; \
style-src '{style_hash}'; script-src '{script_hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>longfold</title>
<style>{style}</style>
<body>
<noscript>This page needs JavaScript.</noscript>
<main></main>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</html>
"""
_SCRIPTS = {
    "report": ("elements", "document", "charts", "dialog", "summary", "breakdowns", "report"),
    "explanations": ("elements", "document", "explanations"),
    "playground": ("elements", "document", "playground"),
}


def _read_asset(name: str) -> str:
    return (files("longfold.reporting") / "assets" / name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def render_page(kind: PageKind, data: Any) -> str:
    """Return the HTML of a page. Its scripts read `data`, which must be JSON-serializable."""
    style = _read_asset("page.css")
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPTS[kind])
    return _TEMPLATE.format(
        style=style,
        style_hash=_compute_csp_hash(style),
        script=script,
        script_hash=_compute_csp_hash(script),
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
    )


def check_page_path(path: str | PathLike[str] | None) -> None:
    """Raise `InputError` unless `path` is a writable .html file, so that no data is overwritten."""
    if path is None:
        return
    if expand_path(path).suffix.lower() not in (".html", ".htm") or expand_path(path).is_dir():
        raise InputError(f"Cannot write a page to {path}. Name a file that ends in .html.")
    check_replaceable(expand_path(path))


def write_page(path: str | PathLike[str], kind: PageKind, data: Any) -> None:
    with atomic_write(expand_path(path)) as temporary_path:
        temporary_path.write_text(render_page(kind, data), "utf-8", errors="replace", newline="\n")
