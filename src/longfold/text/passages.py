"""Splitting documents into passages: the sentences, clauses and turns that `locate` returns.

A passage ends at the first sentence end or line break after `MIN_BYTES`, so a clause number or a
heading joins the sentence that follows it. Abbreviations and hard-wrapped lines end nothing. A
sentence over `MAX_BYTES`, such as a transcript without punctuation, is split into chunks. Lengths
are in bytes, which measure similar amounts of text in alphabetic and ideographic scripts. Saved
passage classifiers depend on these rules.
"""

from dataclasses import dataclass

import numpy as np
from numpy import uint64

from longfold.ragged import Array, Ragged
from longfold.system.jit import compile_inline, compile_kernel
from longfold.text.tokenizer import as_read_only

MIN_BYTES, MAX_BYTES = 80, 1200
_MIN_PARAGRAPH_BYTES = 40  # suffices for a sentence that also ends its line
_CHUNK_BYTES = 400
_MIN_WRAP_WIDTH, _MAX_WRAP_WIDTH = 45, 135
_MAX_SPEAKER_BYTES = 24
_MAX_MARKER_BYTES = 8

# Character kinds. From `_SPACE` up, a higher value is a better position to end a chunk.
_OTHER, _CLOSER, _BULLET, _SPACE, _COMMA, _SEMICOLON, _NEWLINE, _STOP, _WIDE_STOP = range(9)
_CHARACTERS_BY_KIND = {
    _CLOSER: "\"')]\u00bb\u2019\u201d\u300d\u300f\uff09",
    _BULLET: "-*#|\u00b7\u2022\u25aa\u25cf\u30fb",
    _SPACE: " \t\r\u00a0\u2002\u2003\u2009\u200b\u202f\u3000\ufeff",
    _COMMA: ",\u060c\u3001\uff0c",
    _SEMICOLON: ";\uff1b",
    _NEWLINE: "\n\v\f\x85\u2028\u2029",
    _STOP: ".!?\u061f\u06d4\u0964",
    _WIDE_STOP: "\u3002\uff01\uff1f\uff61",  # These need no following space.
}
_KINDS = np.zeros(1 << 16, np.uint8)
for _kind, _characters in _CHARACTERS_BY_KIND.items():
    _KINDS[list(map(ord, _characters))] = _kind

_ABBREVIATION_WORDS = (
    b"abs approx art bzw ca cf ch co corp dept dr esq fig inc jr ltd mr mrs ms no nos nr para pp "
    b"prof pty reg sec seq sr st vol vs"
)
_ABBREVIATIONS = np.array([int.from_bytes(word, "little") for word in _ABBREVIATION_WORDS.split()])
_PERIOD, _COLON, _PARENTHESIS, _BLANK, _LINE_FEED, _ZERO, _NINE, _A, _Z = b".:) \n09az"
_LOWERCASE_BIT = 0x20


@compile_inline
def _read_character(data: Array, index: int, stop: int) -> tuple[int, int]:
    """Return the kind of the character at byte `index`, and the index of the next character."""
    code_point = int(data[uint64(index)])
    end = index + 1
    if code_point >= 0xC0:
        code_point &= 0x1F  # Any character of four bytes stays above 0xFFFF.
        while end < min(stop, index + 4) and data[end] & 0xC0 == 0x80:
            code_point = code_point << 6 | data[end] & 0x3F
            end += 1
    return int(_KINDS[min(code_point, 0xFFFF)]), end


@compile_inline
def _skip_whitespace(data: Array, index: int, stop: int) -> tuple[int, int]:
    """Return the index of the next visible character, and the number of newlines before it."""
    newline_count = 0
    while index < stop:
        kind, end = _read_character(data, index, stop)
        if kind != _SPACE and kind != _NEWLINE:
            break
        index = end
        newline_count += kind == _NEWLINE
    return index, newline_count


@compile_inline
def _trim_whitespace(data: Array, start: int, end: int) -> int:
    """Return `end`, moved back to the end of the last visible character."""
    for index in range(end - 1, start, -1):
        if data[index] & 0xC0 != 0x80:
            if _skip_whitespace(data, index, end)[0] == index:
                break
            end = index
    return end


@compile_inline
def _is_lowercase(byte: int) -> bool:
    return _A <= byte <= _Z


@compile_inline
def _is_abbreviation(data: Array, start: int, period: int) -> bool:
    """Return whether the word before `period` is a single letter, as in "U.S.", or is listed."""
    word = 0
    index = period - 1
    while index > max(start, period - 8) and _is_lowercase(data[index] | _LOWERCASE_BIT):
        word = word << 8 | data[index] | _LOWERCASE_BIT
        index -= 1
    is_listed = False
    for abbreviation in _ABBREVIATIONS:
        is_listed |= word == abbreviation
    is_whole_word = data[index] < 0x80 and _KINDS[data[index]] != _CLOSER
    return bool(is_whole_word and (is_listed or index == period - 2))


@compile_inline
def _starts_item(data: Array, start: int, stop: int) -> bool:
    """Return whether a line starts with a speaker, a bullet, or a marker like "(a)" or "2.1"."""
    is_marker = True
    is_number = _ZERO <= data[start] <= _NINE
    for index in range(start, min(start + _MAX_SPEAKER_BYTES, stop)):
        byte = data[index]
        is_marker &= byte > _BLANK and index < start + _MAX_MARKER_BYTES
        ends_marker = byte == _PARENTHESIS or (byte == _PERIOD and is_number)
        if byte == _COLON or (is_marker and ends_marker):
            return True
    return _read_character(data, start, stop)[0] == _BULLET


@compile_inline
def _is_hard_wrap(data: Array, first: int, newline: int, stop: int) -> bool:
    """Return whether the sentence continues after `newline`. The document starts at `first`."""
    next_start, newline_count = _skip_whitespace(data, newline, stop)
    if next_start == stop or _starts_item(data, next_start, stop):
        return False
    width = 0
    while width <= min(_MAX_WRAP_WIDTH, newline - first - 1):
        if data[newline - width - 1] == _LINE_FEED:
            break
        width += 1
    is_full_line = newline_count == 1 and _MIN_WRAP_WIDTH <= width <= _MAX_WRAP_WIDTH
    return is_full_line or _is_lowercase(data[next_start])


@compile_inline
def _ends_sentence(data: Array, start: int, mark: int, end: int, stop: int) -> bool:
    """Return whether the stop at `mark`, with its closing quotes up to `end`, ends a passage."""
    next_start, newline_count = _skip_whitespace(data, end, stop)
    if next_start == stop or (end - start < MIN_BYTES and not newline_count):
        return False
    if _read_character(data, mark, stop)[0] == _WIDE_STOP:
        return True
    if next_start == end or (data[mark] == _PERIOD and _is_abbreviation(data, start, mark)):
        return False
    is_uncased_text = _is_lowercase(data[start]) or data[mark - 1] == _BLANK
    return is_uncased_text or not _is_lowercase(data[next_start])


@compile_inline
def _find_sentence_end(data: Array, first: int, start: int, stop: int) -> int:
    index = start + _MIN_PARAGRAPH_BYTES
    while index < stop:
        byte = data[uint64(index)]
        if byte < 0x80 and _KINDS[byte] < _NEWLINE:
            index += 1
            continue
        kind, end = _read_character(data, index, stop)
        if byte & 0xC0 == 0x80:  # The search started inside a character.
            kind = _OTHER
        if kind == _NEWLINE:
            if index - start >= MIN_BYTES and not _is_hard_wrap(data, first, index, stop):
                return index
            end = _skip_whitespace(data, index, stop)[0]
        elif kind >= _STOP:
            while end < stop and _read_character(data, end, stop)[0] == _CLOSER:
                end = _read_character(data, end, stop)[1]
            if _ends_sentence(data, start, index, end, stop):
                return end
        index = end
    return stop


@compile_inline
def _find_chunk_end(data: Array, start: int, stop: int) -> int:
    """Return the best break from half to twice `_CHUNK_BYTES` after `start`."""
    index = start
    best_end = stop
    best_rank = 0
    while index < min(start + 2 * _CHUNK_BYTES, stop - MIN_BYTES):
        kind, index = _read_character(data, index, stop)
        priority = kind if _SPACE <= kind <= _NEWLINE else 1
        rank = priority * MAX_BYTES - abs(index - start - _CHUNK_BYTES)
        if index - start >= _CHUNK_BYTES // 2 and rank > best_rank:
            best_end, best_rank = index, rank
    return best_end


@compile_inline
def _count_characters(data: Array, start: int, stop: int) -> int:
    count = 0
    for index in range(uint64(start), uint64(stop)):
        count += data[index] & 0xC0 != 0x80
    return count


@compile_kernel
def _split_into(
    data: Array, text_offsets: Array, offsets: Array, byte_spans: Array, spans: Array
) -> None:
    """Fill the arrays of `Passages`."""
    count = offsets[0] = 0
    for document in range(len(text_offsets) - 1):
        first, stop = text_offsets[document], text_offsets[document + 1]
        start = _skip_whitespace(data, first, stop)[0]
        end = first
        sentence_end = first
        position = 0
        while start < stop:
            position += _count_characters(data, end, start)
            max_bytes = 2 * _CHUNK_BYTES
            if start >= sentence_end:
                sentence_end = _find_sentence_end(data, first, start, stop)
                max_bytes = MAX_BYTES
            is_too_long = sentence_end - start > max_bytes
            end = _find_chunk_end(data, start, sentence_end) if is_too_long else sentence_end
            end = _trim_whitespace(data, start, end)
            length = _count_characters(data, start, end)
            byte_spans[count, 0], byte_spans[count, 1] = start, end
            spans[count, 0], spans[count, 1] = position, position + length
            count += 1
            position += length
            start = _skip_whitespace(data, end, stop)[0]
        offsets[document + 1] = count


@dataclass(frozen=True, slots=True)
class Passages:
    """The passages of a batch of documents, in reading order. Only whitespace lies between them."""

    documents: Ragged
    offsets: Array  # Document `d` has passages `offsets[d]` to `offsets[d + 1]`.
    byte_spans: Array  # [passages, 2], in `documents.data`
    spans: Array  # [passages, 2], in characters of each passage's document

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def document_indices(self) -> Array:
        return np.repeat(np.arange(len(self.documents)), np.diff(self.offsets))

    @property
    def texts(self) -> Ragged:
        """A view with one UTF-8 text for each passage, including the whitespace after it."""
        bounds = np.append(self.byte_spans[:, 0], len(self.documents.data))
        return Ragged(self.documents.data[bounds[0] :], bounds - bounds[0])


def split_passages(documents: Ragged) -> Passages:
    """Split UTF-8 texts. A text of only whitespace has no passages."""
    capacity = len(documents.data) // _MIN_PARAGRAPH_BYTES + len(documents)
    offsets = np.empty(len(documents) + 1, np.int64)
    byte_spans, spans = np.empty((2, capacity, 2), np.int64)
    _split_into(as_read_only(documents.data), documents.offsets, offsets, byte_spans, spans)
    return Passages(
        documents, offsets, byte_spans[: offsets[-1]].copy(), spans[: offsets[-1]].copy()
    )
