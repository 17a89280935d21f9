"""Convert conversations to one text form: a line of `Speaker: utterance` for each turn."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from longfold.ragged import Ragged

_SPEAKER_KEYS = ("speaker", "role", "author", "from", "sender", "name")
_TEXT_KEYS = ("text", "content", "utterance", "message", "words", "value", "body", "parts")
_SPEAKER_PREFIX = re.compile(r"([^:：]{1,40})(?:: |：)")
_SAMPLE_SIZE = 50
_SAMPLE_BYTES = 20_000  # of each document
_MIN_TURN_FRACTION = 0.7  # of lines


def format_turns(turns: Iterable[tuple[Any, Any]]) -> str:
    """Join `(speaker, utterance)` pairs. Either may be None."""
    lines = []
    for speaker, utterance in turns:
        if utterance is not None and (text := " ".join(str(utterance).split())):
            lines.append(text if speaker in (None, "") else f"{str(speaker).strip()}: {text}")
    return "\n".join(lines)


def _get_first_value(fields: Mapping[Any, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _extract_text(content: Any) -> str:
    """Return the text of a chat API's content, which may be a list of typed parts."""
    if isinstance(content, Mapping):
        return _extract_text(_get_first_value(content, _TEXT_KEYS))
    if isinstance(content, list | np.ndarray):
        return " ".join(map(_extract_text, content))
    return "" if content is None else str(content)


def _parse_turn(item: Any) -> tuple[Any, Any] | None:
    if isinstance(item, Mapping):
        fields = {str(key).strip().lower(): value for key, value in item.items()}
        # A tool call has a role or a type, but no text.
        if fields.keys() & {*_TEXT_KEYS, "role", "type"}:
            return _get_first_value(fields, _SPEAKER_KEYS), _extract_text(fields)
    if isinstance(item, list | tuple) and len(item) == 2:
        return item[0], item[1]
    return (None, item) if isinstance(item, str) else None


def format_conversation(cell: Any) -> str | None:
    """Return the text of a list of turns, or None if `cell` is not such a list."""
    if not isinstance(cell, list | tuple | np.ndarray):
        return None
    turns = list(map(_parse_turn, cell))
    return None if None in turns else format_turns(filter(None, turns))


def format_json_conversation(cell: str) -> str:
    """Return the text of a JSON list of turns, and any other string unchanged."""
    with suppress(ValueError, RecursionError):
        return format_conversation(json.loads(cell)) or cell
    return cell


def are_conversations(texts: Ragged) -> bool:
    """Return whether most lines start with a speaker, in documents where speakers recur."""
    line_count = turn_count = 0
    for row in np.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE_SIZE), dtype=int):
        prefix = texts[row][:_SAMPLE_BYTES].tobytes().decode(errors="replace")
        matches = [_SPEAKER_PREFIX.match(line) for line in prefix.splitlines() if line.strip()]
        speakers = [match[1] for match in matches if match]
        line_count += len(matches)
        turn_count += len(speakers) if len(set(speakers)) < len(speakers) else 0
    return turn_count > _MIN_TURN_FRACTION * line_count
