"""The result of reading a document."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExtractedText:
    """`text` is None for an unreadable file. `problem` says what could not be read."""

    text: str | None
    problem: str | None = None
    page_starts: list[int] | None = None


def join_problems(problems: Iterable[str | None]) -> str | None:
    """Return the distinct problems as one message, or None."""
    return "; ".join(dict.fromkeys(filter(None, problems))) or None


def normalize_lines(lines: Iterable[str]) -> list[str]:
    """Return the non-blank lines, with whitespace collapsed and soft hyphens removed."""
    return [
        " ".join(words) for line in lines if (words := line.replace("\N{SOFT HYPHEN}", "").split())
    ]
