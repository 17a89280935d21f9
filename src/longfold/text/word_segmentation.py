"""Grouping the characters of scripts without spaces into words, for display in explanations."""

import re

import numpy as np

from longfold.ragged import Array, Ragged

_OTHER, _HIRAGANA, _KATAKANA, _HAN, _HANGUL, _THAI_LIKE = range(6)
_MAX_WORD_TOKENS = np.array([1, 5, 12, 4, 12, 6])  # by script
_SCRIPT_RANGES = [
    (0x0E00, 0x0EFF, _THAI_LIKE),  # Thai, Lao
    (0x1000, 0x109F, _THAI_LIKE),  # Myanmar
    (0x1100, 0x115F, _HANGUL),
    (0x1780, 0x17FF, _THAI_LIKE),  # Khmer
    (0x3005, 0x3007, _HAN),
    (0x3041, 0x309F, _HIRAGANA),
    (0x30A1, 0x30FA, _KATAKANA),
    (0x30FC, 0x30FF, _KATAKANA),
    (0x3400, 0x9FFF, _HAN),
    (0xAC00, 0xD7A3, _HANGUL),
    (0xF900, 0xFAFF, _HAN),
    (0xFF66, 0xFF9F, _KATAKANA),
    (0x20000, 0x3FFFF, _HAN),
]
_BIN_EDGES = np.ravel([(first, last + 1) for first, last, _ in _SCRIPT_RANGES])
_SCRIPT_BY_BIN = np.append(_OTHER, [(script, _OTHER) for _, _, script in _SCRIPT_RANGES])
_UNSPACED = re.compile("[" + "".join(f"{chr(a)}-{chr(b)}" for a, b, _ in _SCRIPT_RANGES) + "]")


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def _compute_dice_coefficients(segments: Ragged) -> Array:
    """Return the association of each token with the previous one, estimated from this text."""
    _, ids, counts = np.unique(segments.data, return_inverse=True, return_counts=True)
    previous_ids = np.roll(ids, 1)
    _, bigram_ids, bigram_counts = np.unique(
        previous_ids * len(counts) + ids, return_inverse=True, return_counts=True
    )
    dice: Array = 2 * bigram_counts[bigram_ids] / (counts[ids] + counts[previous_ids])
    dice[segments.offsets[:-1]] = -np.inf
    return dice


def find_word_starts(text: str, spans: Array, association: Array) -> Array:
    """Return the indices of the tokens that start a word.

    Adjacent characters of one script form a word. One that is too long is split where the
    `association` with the previous token is lowest; it is minus infinity at a segment's start.
    """
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")[spans[:, 0]]
    scripts = _SCRIPT_BY_BIN[np.searchsorted(_BIN_EDGES, codes, side="right")]
    previous_scripts = np.roll(scripts, 1)
    is_adjacent = (spans[:, 0] == np.roll(spans[:, 1], 1)) & np.isfinite(association)
    is_joined = is_adjacent & (scripts == previous_scripts) & (scripts != _OTHER)
    # A single ideograph and the kana after it are most often one inflected word.
    is_inflection = is_adjacent & (scripts == _HIRAGANA) & (previous_scripts == _HAN)
    is_joined |= is_inflection & ~np.roll(is_joined, 1)

    starts = np.flatnonzero(~is_joined)
    ends = np.append(starts[1:], len(spans))
    is_too_long = ends - starts > _MAX_WORD_TOKENS[scripts[starts]]
    pending = list(zip(starts[is_too_long].tolist(), ends[is_too_long].tolist(), strict=True))
    while pending:
        start, end = pending.pop()
        if end - start > _MAX_WORD_TOKENS[scripts[start]]:
            split = start + 2 + int(association[start + 2 : end - 1].argmin())  # No lone token.
            is_joined[split] = False
            pending += [(start, split), (split, end)]
    return np.flatnonzero(~is_joined)


def find_word_offsets(text: str, spans: Array, segments: Ragged) -> Array:
    """Return the words' offsets in tokens. `segments` holds the tokens' hashes."""
    if not (len(spans) and has_unspaced_script(text)):
        return np.arange(len(spans) + 1)
    starts = find_word_starts(text, spans, _compute_dice_coefficients(segments))
    return np.append(starts, len(spans))


def merge_spans(offsets: Array, spans: Array) -> Array:
    """Return the span of each group of consecutive tokens."""
    return np.column_stack([spans[offsets[:-1], 0], spans[offsets[1:] - 1, 1]])
