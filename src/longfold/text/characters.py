"""Per-character lookup tables of the tokenizer. They are part of the saved model format.

A token's hash is a polynomial over its case-folded, NFKD-decomposed code points. A character that
expands to several (`é`, `ß`, `ﬁ`) advances the hash by all of them in one multiply and add, so
texts are never normalized and spans refer to the original string.

The tokenizer's versions differ only in these tables and in the n-grams of `vocabulary.py`:

1. Words, `!`, `?`, common emoji, and each character of a script without spaces.
2. The same tokens, and the sparse engine uses their stems.
3. Symbols are tokens, an emoji sequence is one token, and Arabic letter variants are folded.
"""

import unicodedata
from functools import cache

import numpy as np

from longfold.ragged import Array

TOKENIZER_VERSION = 3

# Character kinds. Those from `LETTER` on start a token.
SEPARATOR = 0
MARK = 1  # extends the previous token: accents, vowel signs, joiners, skin tones
TERMINATOR = 2  # may end a segment
LETTER = 3  # joins its neighbors in a word
UNSPACED = 4  # is a token by itself, in a script without spaces
EMPHASIS = 5  # `!` and `?`, which are tokens and may end a segment
SYMBOL = 6  # starts a symbol or an emoji sequence
HYPHEN = 7  # a separator between two words, and a symbol elsewhere

HASH_BASE = 0x9E3779B1
MAX_CODE_POINT = 0x20000  # Higher code points share the table row of this one, an ideograph.
MAX_BASE_LETTERS = 3  # in the longest ligature, `ﬃ`
ASCII_SYMBOLS = b"#$%&()*+-/:;<=>@[\\]^{|}~"

type CharacterTables = tuple[Array, Array, Array]

_DOTLESS_I = 0x131
_UNSPACED_RANGES = [
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1100, 0x115F),  # Hangul leading consonants
    (0x1780, 0x17FF),  # Khmer
    (0x2E80, 0x9FFF),  # kana, ideographs
    (0xAC00, 0xD7A3),  # Hangul syllables
    (0xF900, 0xFAFF),  # compatibility ideographs
    (0xFF66, 0xFFDC),  # half-width kana and Hangul
]
_PICTOGRAPH_RANGES = [(0x2190, 0x27BF), (0x2B50, 0x2B55), (0x1F300, 0x1FAFF)]
# In a script without spaces, punctuation is the only sign of a word boundary.
_WIDE_PUNCTUATION_RANGES = [(0x3001, 0x30FF), (0xFF01, 0xFF65)]
_WIDE_CLOSERS = "\u300d\u300f\uff09"  # As tokens, these would start the next segment.
_TRAILING_LETTER_RANGES = [(0x1160, 0x11FF), (0xFF9E, 0xFF9F)]  # complete the previous letter
_INVISIBLE = "\u00ad\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\ufeff"
_TERMINATORS = ".\n\r\x0b\x0c\x85\u2028\u2029\u2026\u3002\uff0e\uff61\u0964\u06d4\u061f"
_EMPHASIS_MARKS = "!?\uff01\uff1f"
# Outside these ranges, letters have no case or decomposition that matters, or are ideographs.
_CLASSIFIED_RANGES = [(1, 0x33FF), (0xA000, 0xD7FF), (0xF900, 0xFFFF), (0x1D400, 0x1D7FF)]

_PUNCTUATION_SYMBOLS = "§¶†‡‰\u2032\u2033\u066a\uff03\uff05\uff06\uff0a\uff0f\uff20"
_HYPHENS = "-\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d"
_TATWEEL = 0x0640
# Tatweel, vowel marks, hamza and madda, which writers of Arabic script add or omit freely.
_OPTIONAL_ARABIC = [_TATWEEL, *range(0x064B, 0x0656), 0x0670]
_VARIANTS_BY_CHARACTER = {
    "-": _HYPHENS,
    "\u0627": "\u0671",  # alef
    "\u0643": "\u06a9",  # kaf
    "\u0647": "\u0629\u06c1\u06c3\u06d5",  # heh, teh marbuta
    "\u064a": "\u0649\u06cc",  # yeh, alef maksura
    **{str(digit): chr(0x0660 + digit) + chr(0x06F0 + digit) for digit in range(10)},
}


def _to_code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _classify_characters(codes: Array, categories: Array) -> Array:
    """Return the kind of every code point in versions 1 and 2."""
    kinds = np.full(MAX_CODE_POINT + 1, LETTER, np.uint8)
    major = categories.astype("S1")
    kinds[codes[(major != b"L") & (major != b"N")]] = SEPARATOR
    kinds[0] = kinds[0xD800:0xF900] = kinds[0x1F000:] = SEPARATOR
    for ranges, old_kind in ((_UNSPACED_RANGES, LETTER), (_WIDE_PUNCTUATION_RANGES, SEPARATOR)):
        for first, last in ranges:
            block = kinds[first : last + 1]
            block[block == old_kind] = UNSPACED
    kinds[codes[major == b"M"]] = MARK
    for ranges, kind in ((_PICTOGRAPH_RANGES, UNSPACED), (_TRAILING_LETTER_RANGES, MARK)):
        for first, last in ranges:
            kinds[first : last + 1] = kind
    kinds[MAX_CODE_POINT] = UNSPACED
    kinds[_to_code_points(_INVISIBLE)] = MARK
    kinds[_to_code_points(_TERMINATORS)] = TERMINATOR
    kinds[_to_code_points(_EMPHASIS_MARKS)] = EMPHASIS
    kinds[_to_code_points(_WIDE_CLOSERS + "\N{MODIFIER LETTER APOSTROPHE}")] = SEPARATOR
    return kinds


def _classify_symbols(kinds: Array, codes: Array, categories: Array) -> None:
    """Update `kinds` to version 3."""
    kinds[codes[np.isin(categories, [b"Sc", b"Sm", b"So"])]] = SYMBOL
    for first, last in [*_PICTOGRAPH_RANGES, (0x1F000, 0x1F2FF)]:
        kinds[first : last + 1] = SYMBOL
    kinds[_to_code_points(ASCII_SYMBOLS.decode() + _PUNCTUATION_SYMBOLS)] = SYMBOL
    kinds[_to_code_points(_HYPHENS)] = HYPHEN
    kinds[_TATWEEL] = kinds[0x1F3FB:0x1F400] = MARK  # The range is the skin tones.
    kinds[0xFFFC:0xFFFE] = SEPARATOR  # replacement characters


def _fold_variants(expansions: Array) -> Array:
    folded = np.arange(expansions.max() + 1, dtype=np.uint32)
    for character, variants in _VARIANTS_BY_CHARACTER.items():
        folded[_to_code_points(variants)] = ord(character)
    return np.asarray(folded[expansions[~np.isin(expansions, _OPTIONAL_ARABIC)]])


def _build_hash_steps(codes: Array, expansions: Array) -> Array:
    """`expansions` holds the code points of each of `codes`, followed by a zero."""
    ends = np.flatnonzero(expansions == 0)
    lengths = np.diff(ends, prepend=-1) - 1
    powers = np.array([pow(HASH_BASE, n, 1 << 32) for n in range(lengths.max() + 1)], np.uint32)
    exponents = np.repeat(ends, lengths + 1) - np.arange(len(expansions)) - 1
    hashes = np.add.reduceat(expansions * powers[exponents], ends - lengths, dtype=np.uint32)

    steps = np.zeros((MAX_CODE_POINT + 1, 2), np.uint32)
    steps[:, 0] = HASH_BASE
    steps[codes, 0], steps[codes, 1] = powers[lengths], hashes - codes
    invisible = _to_code_points(_INVISIBLE)
    steps[invisible, 0], steps[invisible, 1] = 1, -invisible
    return steps


def _build_base_letters(codes: Array, expansions: Array, kinds: Array) -> Array:
    unaccented = expansions[kinds[expansions.clip(max=MAX_CODE_POINT)] != MARK]
    unaccented[unaccented == _DOTLESS_I] = ord("i")  # Its capital is I, which folds to i.
    ends = np.flatnonzero(unaccented == 0)
    indices = np.append(0, ends[:-1] + 1)[:, None] + np.arange(MAX_BASE_LETTERS)
    base_letters = np.zeros((MAX_CODE_POINT + 1, MAX_BASE_LETTERS), np.uint32)
    base_letters[:, 0] = np.arange(MAX_CODE_POINT + 1)
    base_letters[codes] = unaccented[np.minimum(indices, ends[:, None])]
    return base_letters


@cache
def get_character_tables(version: int) -> CharacterTables:
    """Return three tables, each with a row for every code point.

    They hold its kind; `(a, b)` such that it turns a hash `h` into `h * a + code + b`; and the
    letters that it expands to, without accents and padded with zeros.
    """
    codes = np.concatenate([np.arange(a, b + 1, dtype="<u4") for a, b in _CLASSIFIED_RANGES])
    characters = codes.tobytes().decode("utf-32-le")
    categories = np.frombuffer("".join(map(unicodedata.category, characters)).encode(), "S2")
    decomposed = unicodedata.normalize("NFKD", "\0".join(characters) + "\0")
    expansions = _to_code_points(decomposed.casefold())
    kinds = _classify_characters(codes, categories)
    if version >= 3:
        _classify_symbols(kinds, codes, categories)
        expansions = _fold_variants(expansions)
    steps = _build_hash_steps(codes, expansions)
    return kinds, steps, _build_base_letters(codes, expansions, kinds)
