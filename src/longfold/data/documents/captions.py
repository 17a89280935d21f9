"""Captions: WebVTT, SubRip and YouTube's SubViewer.

Meeting programs deviate from these formats, and strict parsers silently drop such cues. So a cue
here is whatever lies between two timing lines.
"""

import html
import re
from itertools import pairwise

from longfold.data.documents.extracted import ExtractedText, normalize_lines
from longfold.data.documents.plain import decode_text
from longfold.errors import InputError

_TIME = r"-?\d+:\d+(?::\d+)?(?:[.,:]\d+)?"
_CUE_HEADER = re.compile(
    rf"""^(?: \d+\n                     # the cue's number,
           | (?<=\n\n) \d+\n+ (?=.*-->)  # which blank lines may follow,
           | (?<=\n\n) (?!.*-->) .+\n    # or its identifier
        )?
        (?: {_TIME}\s*-->\s*{_TIME}.* | {_TIME},{_TIME} )$""",
    re.MULTILINE | re.VERBOSE,
)
_METADATA_BLOCK = re.compile(r"(?<=\n\n)(?:NOTE|STYLE|REGION)\s(?:.+\n?)*")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_TURN_MARKER = "\0"  # Marks a change of speaker while a cue's lines are joined.
_MARKUP = re.compile(r"</?[A-Za-z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}")


def _parse_cue(cue: str) -> list[str]:
    text = _VOICE_TAG.sub(rf"{_TURN_MARKER}\1: ", _METADATA_BLOCK.sub("", cue))
    return normalize_lines(html.unescape(_MARKUP.sub("", text)).split("\n"))


def _count_overlap(previous: list[str], cue: list[str]) -> int:
    """Return how many of the first lines of `cue` are the last lines of `previous`."""
    sizes = range(min(len(previous), len(cue)), 0, -1)
    return next((size for size in sizes if previous[-size:] == cue[:size]), 0)


def _merge_rolling_cues(cues: list[list[str]]) -> list[list[str]]:
    """Merge roll-up captions, which repeat each line, into one cue. Return others unchanged."""
    overlaps = [_count_overlap(previous, cue) for previous, cue in pairwise([[], *cues])]
    pairs = list(zip(cues, overlaps, strict=True))
    has_partial_overlap = any(0 < overlap < len(cue) for cue, overlap in pairs)
    if has_partial_overlap and 3 * sum(map(bool, overlaps)) >= len(cues):
        return [[line for cue, overlap in pairs for line in cue[overlap:]]]
    return cues


def read_document(content: bytes, encoding: str | None) -> ExtractedText:
    text = "\n".join(line.strip() for line in decode_text(content, encoding).splitlines())
    _file_header, *cues = _CUE_HEADER.split(text)
    if not cues:
        raise InputError("it has no captions, which start with times such as 00:01.0 --> 00:02.0")
    merged = _merge_rolling_cues([lines for lines in map(_parse_cue, cues) if lines])
    turns = [turn for lines in merged for turn in " ".join(lines).split(_TURN_MARKER)]
    return ExtractedText("\n".join(normalize_lines(turns)))
