"""The tokenizer's compiled pass from UTF-8 bytes to token hashes, stems and segment offsets.

Two fast paths handle runs of ASCII words and runs of three-byte ideographs. They give the same
results as the general path, which alone records spans.
"""

import numpy as np
from numpy import uint64

from longfold.ragged import Array
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.simd import (
    LOWER_CASE_BIT,
    MASKED_BYTES,
    SUMMED_BYTES,
    count_trailing_zeros,
    dot_bytes,
    mask_bytes_in_range,
)
from longfold.text.characters import (
    EMPHASIS,
    HASH_BASE,
    HYPHEN,
    LETTER,
    MARK,
    MAX_BASE_LETTERS,
    MAX_CODE_POINT,
    SYMBOL,
    TERMINATOR,
    UNSPACED,
    CharacterTables,
)

STEM_LETTERS = 5
UNSPACED_BIT = 1 << 31  # set in the stem of a character of a script without spaces
_FULL_STOP, _NEW_LINE, _SPACE = b".\n "
_ASCII_LETTER_RANGES = tuple(tuple(ends) for ends in (b"az", b"AZ", b"09"))
_COMMON_SEPARATORS = tuple(b" ,'\"")
_ZERO_WIDTH_JOINER, _FIRST_EMOJI = 0x200D, 0x1F000


def _get_hash_powers(length: int, width: int) -> list[int]:
    """Return the multiplier of each byte in the hash of `length` bytes, padded with zeros."""
    return [pow(HASH_BASE, length - 1 - i, 1 << 32) if i < length else 0 for i in range(width)]


_POWERS = np.array(  # for each word length: those of the word, then those of its stem
    [
        _get_hash_powers(length, SUMMED_BYTES) + _get_hash_powers(min(length, STEM_LETTERS), 8)
        for length in range(SUMMED_BYTES + 1)
    ],
    np.uint32,
)

type _Output = tuple[Array, Array, int]
"""Token hashes, stem hashes, and a mask for stem indices: 0 sends unused stems to one cell."""


@compile_inline
def _decode_code_point(data: Array, position: int, end: int) -> tuple[int, uint64, int]:
    """Return the code point at byte `position`, its table row, and the next position."""
    code = int(data[uint64(position)])
    if code < 0x80:
        return code, uint64(code), position + 1
    width = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    if position + width > end:
        return 0, uint64(0), end
    code &= 0xFF >> (width + 1)
    for index in range(position + 1, position + width):
        code = code << 6 | data[uint64(index)] & 0x3F
    return code, uint64(min(code, MAX_CODE_POINT)), position + width


@compile_inline
def _decode_three_bytes(data: Array, start: int) -> int:
    """Return the code point at byte `start` if it takes three bytes, and otherwise 0."""
    lead, middle, last = data[uint64(start)], data[uint64(start + 1)], data[uint64(start + 2)]
    return int((lead & 0xF) << 12 | (middle & 0x3F) << 6 | last & 0x3F) if lead >> 4 == 0xE else 0


@compile_inline
def _hash_word(
    data: Array, position: int, end: int, token: int, is_word: bool, tables: CharacterTables
) -> tuple[int, int, int]:
    """Extend the hash `token` over marks and, if `is_word`, letters.

    Also return the hash of the first `STEM_LETTERS` letters without accents, and the end.
    """
    kinds, steps, base_letters = tables
    stem, remaining = 0, STEM_LETTERS
    while position < end:
        byte = data[uint64(position)]
        if byte < 0x80:
            if kinds[byte] != LETTER or not is_word:
                break
            token, position = token * HASH_BASE + (byte | LOWER_CASE_BIT), position + 1
            stem = stem * HASH_BASE + (byte | LOWER_CASE_BIT) if remaining > 0 else stem
            remaining -= 1
            continue
        code, row, next_position = _decode_code_point(data, position, end)
        if not (kinds[row] == MARK or (is_word and kinds[row] == LETTER)):
            break
        token, position = token * steps[row, 0] + code + steps[row, 1], next_position
        for index in range(MAX_BASE_LETTERS if kinds[row] == LETTER else 0):
            if not base_letters[row, index]:
                break
            stem = stem * HASH_BASE + base_letters[row, index] if remaining > 0 else stem
            remaining -= 1
    return token, stem, position


@compile_inline
def _is_regional_indicator(code: int) -> bool:
    return 0x1F1E6 <= code <= 0x1F1FF


@compile_inline
def _hash_symbol(
    data: Array, position: int, end: int, token: int, previous: int, tables: CharacterTables
) -> tuple[int, int]:
    """Extend the hash of the symbol `previous` over its repeats, or over its emoji sequence."""
    kinds, steps, _ = tables
    is_half_flag = _is_regional_indicator(previous)
    while position < end:
        code, row, next_position = _decode_code_point(data, position, end)
        if not (
            code == previous < _FIRST_EMOJI
            or kinds[row] == MARK
            or 0xE0020 <= code <= 0xE007F  # the tags of a subdivision's flag
            or (previous == _ZERO_WIDTH_JOINER and kinds[row] == SYMBOL and code >= 0x80)
            or (is_half_flag and _is_regional_indicator(code))
        ):
            break
        token, position = token * steps[row, 0] + code + steps[row, 1], next_position
        previous, is_half_flag = code, False
    return token, position


@compile_inline
def _read_token(
    data: Array,
    start: int,
    end: int,
    tables: CharacterTables,
    output: _Output,
    spans: Array,
    index: int,
) -> int:
    """Write the token that starts at byte `start` to `output` at `index`, and return its end."""
    (kinds, steps, _), (tokens, stems, stem_mask) = tables, output
    code, row, position = _decode_code_point(data, start, end)
    kind, stem = kinds[row], code + steps[row, 1]
    if kind >= SYMBOL:
        token, position = _hash_symbol(data, position, end, stem, code, tables)
    elif kind == LETTER:
        token, stem, position = _hash_word(data, start, end, 0, True, tables)
    else:
        token, _, position = _hash_word(data, position, end, stem, False, tables)
        stem = token
    tokens[uint64(index)] = token
    stems[uint64(index & stem_mask)] = stem & ~UNSPACED_BIT | UNSPACED_BIT * (kind == UNSPACED)
    if len(spans):
        spans[index, 0], spans[index, 1] = start, position
    return position


@compile_inline
def _read_ascii_words(
    data: Array, position: int, end: int, output: _Output, count: int, max_count: int
) -> tuple[int, int]:
    """Read short ASCII words and common separators. Return the last word's end and the count.

    No branch depends on a word's length, which the processor cannot predict.
    """
    (tokens, stems, stem_mask), one = output, uint64(1)
    while position + MASKED_BYTES + SUMMED_BYTES <= len(data):
        origin, letters, separators = position, uint64(0), uint64(0)
        for low, high in _ASCII_LETTER_RANGES:
            letters |= mask_bytes_in_range(data, origin, low, high)
        for byte in _COMMON_SEPARATORS:
            separators |= mask_bytes_in_range(data, origin, byte, byte)
        undecided = mask_bytes_in_range(data, origin, 0x80, 0xFF)  # These may extend a word.
        if end - origin < MASKED_BYTES:
            undecided |= one << uint64(end - origin)
        others = ~(letters | separators) | undecided
        starts = letters & ~(letters << one)
        ends = ~letters & letters << one & ~undecided & (others ^ (others - one))
        while ends:
            start = origin + count_trailing_zeros(starts)
            length = origin + count_trailing_zeros(ends) - start
            if length > SUMMED_BYTES or count == max_count:
                return position, count
            token, stem = dot_bytes(data, start, _POWERS, length * _POWERS.shape[1])
            tokens[uint64(count)], stems[uint64(count & stem_mask)] = token, stem & ~UNSPACED_BIT
            position, count = start + length, count + 1
            starts, ends = starts & (starts - one), ends & (ends - one)
        if others or position == origin:
            break
    return position, count


@compile_inline
def _read_ideographs(
    data: Array,
    position: int,
    end: int,
    tables: CharacterTables,
    output: _Output,
    count: int,
    max_count: int,
) -> tuple[int, int]:
    """Read three-byte unspaced characters that are followed by another, and so by no mark."""
    (kinds, steps, _), (tokens, stems, stem_mask) = tables, output
    code = _decode_three_bytes(data, position) if position + 3 <= end else 0
    while count < max_count and position + 6 <= end and kinds[uint64(code)] == UNSPACED:
        next_code = _decode_three_bytes(data, position + 3)
        if kinds[uint64(next_code)] != UNSPACED:
            break
        token = code + steps[uint64(code), 1]
        tokens[uint64(count)], stems[uint64(count & stem_mask)] = token, token | UNSPACED_BIT
        position, count, code = position + 3, count + 1, next_code
    return position, count


@compile_inline
def _is_letter_at(data: Array, position: int, end: int, kinds: Array) -> bool:
    return position < end and kinds[_decode_code_point(data, position, end)[1]] == LETTER


@compile_kernel
def tokenize_into(
    data: Array,
    bounds: tuple[Array, Array],
    tables: CharacterTables,
    segmentation: tuple[int, int, bool],
    buffers: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Fill `buffers`: tokens, stems, segment offsets, document offsets and byte spans.

    `bounds` has each text's start and end in `data`. Stems are skipped if their array has one
    cell, and spans if theirs is empty.
    """
    min_length, max_length, split_turns = segmentation
    tokens, stems, segment_offsets, document_offsets, spans = buffers
    kinds, output = tables[0], (tokens, stems, -1 if len(stems) == len(tokens) else 0)
    count = segment_count = segment_offsets[0] = document_offsets[0] = 0
    for document in range(len(bounds[0])):
        position, end = bounds[0][document], bounds[1][document]
        length, word_end, is_terminated = 0, -1, False
        while position < end:
            start = position
            code, row, position = _decode_code_point(data, start, end)
            kind = kinds[row]
            if kind == TERMINATOR:
                next_byte = data[position] if code == _FULL_STOP and position < end else 0
                is_terminated |= next_byte >= 0x80 or kinds[next_byte] != LETTER  # not in 3.5
                length = max_length if split_turns and length and code == _NEW_LINE else length
            may_join_words = kind == HYPHEN and start == word_end
            if kind < LETTER or (may_join_words and _is_letter_at(data, position, end, kinds)):
                continue
            # A closing bracket stays in the sentence that it touches.
            is_closer = kind == EMPHASIS or (
                kind >= SYMBOL and length > 0 and data[start - 1] > _SPACE
            )
            if length >= max_length or (is_terminated and length >= min_length and not is_closer):
                segment_count, length = segment_count + 1, 0
                segment_offsets[segment_count] = count
            is_terminated = kind == EMPHASIS or (is_terminated and is_closer)
            first, limit = count, count + max_length - length
            if kind == LETTER and code < 0x80 and not len(spans):
                position, count = _read_ascii_words(data, start, end, output, count, limit)
            elif kind == UNSPACED and not len(spans):
                position, count = _read_ideographs(data, start, end, tables, output, count, limit)
            if count == first:
                position = _read_token(data, start, end, tables, output, spans, count)
                count += 1
            length, word_end = length + count - first, position if kind == LETTER else -1
        if length:
            segment_count += 1
            segment_offsets[segment_count] = count
        document_offsets[document + 1] = segment_count
