"""An explanation as static HTML, since notebooks do not run scripts in cell outputs."""

from collections.abc import Sequence
from html import escape
from typing import Any

_MAX_CHARS = 20_000
_POSITIVE_RGB = "46, 139, 230"
_NEGATIVE_RGB = "230, 120, 40"


def _highlight_text(text: str, weight: float, max_magnitude: float) -> str:
    rgb = _POSITIVE_RGB if weight > 0 else _NEGATIVE_RGB
    color = f"rgba({rgb}, {0.55 * abs(weight) / max_magnitude:.2f})"
    return f'<span title="{weight:+.3f}" style="background: {color}">{escape(text)}</span>'


def _render_passages(passages: Sequence[Any]) -> str:
    """Render the passages with the largest weights, up to `_MAX_CHARS`, in reading order."""
    selected_starts = set()
    char_count = 0
    for passage in sorted(passages, key=lambda passage: -abs(passage.weight)):
        if char_count < _MAX_CHARS:
            selected_starts.add(passage.start)
            char_count += len(passage.text)
    max_magnitude = max((abs(passage.weight) for passage in passages), default=0) or 1
    fragments = []
    previous_end = 0
    for passage in passages:
        if passage.start in selected_starts:
            text = passage.text[max(previous_end - passage.start, 0) :]  # Windows may overlap.
            fragments.append(_highlight_text(text[:_MAX_CHARS], passage.weight, max_magnitude))
            previous_end = passage.end
        elif fragments[-1:] != ["…"]:
            fragments.append("…")
    return " ".join(fragments)


def render_explanation_html(
    verdict: str, problem: str | None, label: str, passages: Sequence[Any]
) -> str:
    warning = f" Problem: {escape(problem)}." if problem else ""
    legend = f"{_highlight_text('for', 1, 1)} and {_highlight_text('against', -1, 1)}"
    # The CSS classes stop MathJax from interpreting dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(verdict)}</b>.{warning} Passages {legend} {escape(label)}:</p>"
        f'<p dir="auto" style="line-height: 1.7">{_render_passages(passages)}</p></div>'
    )
