"""Detecting whether a corpus is English, which decides the default encoder."""

import re

import numpy as np

from longfold.ragged import Ragged
from longfold.text.columns import decode_prefix

_SAMPLE_TEXTS = 200
_SAMPLE_BYTES = 2000
_MAX_NON_ASCII_FRACTION = 0.08
_ENGLISH_STOP_WORD = re.compile("the|and|of|to|is|it|that|with|for|this|you|not")
# Of other languages that are written mostly in ASCII.
_FOREIGN_STOP_WORD = re.compile(
    "und|der|das|ist|nicht|ein|ich|het|een|van|niet|le|les|et|est|une|des|de|la|que|el|los|y|"
    "che|di|il|um|uma|muito|yang|dan|tidak|och|att|og|det|ikke|ja|ei|nie|jest|na|ve|bir|ang"
)


def is_english(texts: Ragged) -> bool:
    rows = np.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE_TEXTS)).astype(int)
    sample = " ".join(decode_prefix(texts, row, _SAMPLE_BYTES) for row in rows)
    words = re.findall(r"[^\W\d_]+", sample.lower())
    english_count = sum(map(bool, map(_ENGLISH_STOP_WORD.fullmatch, words)))
    foreign_count = sum(map(bool, map(_FOREIGN_STOP_WORD.fullmatch, words)))
    letters = "".join(words)
    non_ascii_count = len(letters) - len(letters.encode("ascii", "ignore"))
    is_mostly_ascii = non_ascii_count <= _MAX_NON_ASCII_FRACTION * len(letters)
    return is_mostly_ascii and english_count >= foreign_count
