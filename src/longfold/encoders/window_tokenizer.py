"""Tokenizing texts into windows for a pretrained encoder. All methods are thread-safe."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, chain
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer, normalizers

from longfold.encoders.hub import make_load_error
from longfold.encoders.segment_encoder import TokensWithSpans
from longfold.encoders.spec import EncoderSpec
from longfold.encoders.weights import to_json_array
from longfold.errors import InputError
from longfold.ragged import (
    Array,
    Ragged,
    concatenate_ranges,
    get_position_ids,
    lengths_to_offsets,
    split_into_batches,
)
from longfold.settings.parts import EncoderSettings
from longfold.system.progress import log
from longfold.system.threads import get_thread_count
from longfold.text.columns import decode_text
from longfold.text.tokenizer import TokenizedDocuments

# Tokenizing takes about 200 bytes of memory per character, so long texts are split into chunks.
# A chunk ends before a space, because every kind of tokenizer attaches a space to the next word.
_CHUNK = re.compile(r".{1,8000}\Z|.{4000,8000}(?<=\S)(?= )|.{8000}", re.DOTALL)
_CHUNK_BATCH_SIZE = 128
_BATCH_BYTES = 1 << 22  # Bounds the index arrays that cut windows.
# transformers lets these keys of `tokenizer_config.json` override the normalizer's attributes.
_BERT_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_GENERIC_TOKENIZER_CLASSES = "PreTrainedTokenizerFast", "TokenizersBackend"


def _configure_normalizer(tokenizer: Tokenizer, spec: EncoderSpec) -> None:
    normalizer = tokenizer.normalizer
    config = spec.tokenizer_config
    is_generic = config.get("tokenizer_class") in _GENERIC_TOKENIZER_CLASSES
    if isinstance(normalizer, normalizers.BertNormalizer) and not is_generic:
        for key in _BERT_NORMALIZER_OPTIONS.keys() & config.keys():
            setattr(normalizer, _BERT_NORMALIZER_OPTIONS[key], config[key])
    if spec.lower_case:
        existing = [normalizer] if normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing])


def _limit_window(settings: EncoderSettings, window: int) -> EncoderSettings:
    window = min(settings.window, window)
    return replace(settings, window=window, shift=min(settings.shift, window))


@dataclass(frozen=True)
class WindowTokenizer:
    """Each window is `prefix_ids`, up to `settings.window` tokens of text, and `suffix_ids`."""

    settings: EncoderSettings
    tokenizer: Tokenizer
    prefix_ids: Array
    suffix_ids: Array
    leading_space: str  # The prompt's trailing whitespace is part of the text's first token.

    def __post_init__(self) -> None:
        if os.environ.get("LONGFOLD_THREADS"):  # `tokenizers` reads this at its first batch.
            os.environ.setdefault("RAYON_NUM_THREADS", str(get_thread_count()))

    @classmethod
    def from_tokenizer(
        cls, settings: EncoderSettings, tokenizer: Tokenizer, spec: EncoderSpec
    ) -> Self:
        """Configure `tokenizer` in place as `spec` requires, and wrap it."""
        tokenizer.no_truncation()
        tokenizer.no_padding()
        _configure_normalizer(tokenizer, spec)
        example = tokenizer.encode("a")
        prompt = spec.prefix.rstrip()
        first, last = np.flatnonzero(np.array(example.special_tokens_mask) == 0)[[0, -1]]
        prompt_ids = tokenizer.encode(prompt, add_special_tokens=False).ids
        prefix_ids = np.array(example.ids[:first] + prompt_ids, np.int32)
        suffix_ids = np.array(example.ids[last + 1 :], np.int32)
        special_count = len(prefix_ids) + len(suffix_ids)
        if settings.window > (limit := spec.max_positions - special_count):
            raise InputError(
                f"{spec.name} reads at most {limit} tokens at once, but the setting window is "
                f"{settings.window}. Set window={limit} or less."
            )
        if (length := spec.max_sequence_length) and length - special_count < settings.window:
            settings = _limit_window(settings, max(length - special_count, 1))
            log.info(f"{spec.name} has max_seq_length={length}, so window={settings.window}.")
        return cls(settings, tokenizer, prefix_ids, suffix_ids, spec.prefix[len(prompt) :])

    @classmethod
    def from_spec(cls, settings: EncoderSettings, spec: EncoderSpec) -> Self | None:
        """Load `tokenizer.json`, or return None if only transformers can build the tokenizer."""
        if not (path := spec.directory / "tokenizer.json").is_file():
            return None
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as cause:  # It raises no more specific type.
            raise make_load_error(spec.name, cause) from None
        return cls.from_tokenizer(settings, tokenizer, spec)

    @classmethod
    def from_state_dict(cls, settings: EncoderSettings, arrays: dict[str, Array]) -> Self:
        tokenizer = Tokenizer.from_buffer(arrays["tokenizer"].tobytes())
        options = json.loads(arrays["window_options"].tobytes())
        settings = _limit_window(settings, options["window"])
        space = options["leading_space"]
        return cls(settings, tokenizer, arrays["prefix_ids"], arrays["suffix_ids"], space)

    def state_dict(self) -> dict[str, Array]:
        options = {"window": self.settings.window, "leading_space": self.leading_space}
        return {
            "tokenizer": np.frombuffer(self.tokenizer.to_str().encode(), np.uint8),
            "prefix_ids": self.prefix_ids,
            "suffix_ids": self.suffix_ids,
            "window_options": to_json_array(options),
        }

    @cached_property
    def _special_token_pattern(self) -> re.Pattern[str]:
        added = self.tokenizer.get_added_tokens_decoder().values()
        patterns = [re.escape(token.content) for token in added if token.special]
        return re.compile("|".join(patterns) or "(?!)")

    def _escape_special_tokens(self, chunk: str) -> str:
        """Replace the last character of a literal `[SEP]` or `</s>` with a space.

        `encode_special_tokens` is not enough: XLM-R also has them in its ordinary vocabulary.
        """
        return self._special_token_pattern.sub(lambda match: match[0][:-1] + " ", chunk)

    def _encode_chunks(self, texts: Ragged, with_offsets: bool) -> Iterator[tuple[int, int, Any]]:
        """Yield each chunk's text index, its character offset in that text, and its `Encoding`."""
        encode = self.tokenizer.encode_batch if with_offsets else self.tokenizer.encode_batch_fast
        chunks = (
            (row, chunk.start() - len(self.leading_space), self._escape_special_tokens(chunk[0]))
            for row in range(len(texts))
            if (text := decode_text(texts, row)).strip()
            for chunk in _CHUNK.finditer(self.leading_space + text)
        )
        for batch in batched(chunks, _CHUNK_BATCH_SIZE):
            rows, starts, strings = zip(*batch, strict=True)
            yield from zip(rows, starts, encode(strings, add_special_tokens=False), strict=True)

    def _encode_texts(self, texts: Ragged, with_offsets: bool) -> tuple[Ragged, Array]:
        """Return each text's token ids and, if `with_offsets`, their `[tokens, 2]` spans."""
        ids = [np.zeros(0, np.int32)]
        spans = [np.zeros(0, np.int32)]
        lengths = np.zeros(len(texts), np.int64)
        for row, start, encoding in self._encode_chunks(texts, with_offsets):
            ids.append(np.fromiter(encoding.ids, np.int32))
            lengths[row] += len(ids[-1])
            if with_offsets:
                spans.append(np.fromiter(chain.from_iterable(encoding.offsets), np.int32) + start)
        tokens = Ragged(np.concatenate(ids), lengths_to_offsets(lengths))
        return tokens, np.concatenate(spans).clip(0).reshape(-1, 2)

    def _make_windows(self, tokens: Ragged) -> tuple[TokenizedDocuments, Array, Array]:
        """Return the windows, and each text token's index in them and in `tokens.data`."""
        window = self.settings.window
        lengths = tokens.lengths
        stride = self.settings.shift or window
        counts = np.where(lengths > 0, 1 + -(-np.maximum(lengths - window, 0) // stride), 0)
        starts = get_position_ids(counts) * stride
        sizes = np.minimum(np.repeat(lengths, counts) - starts, window)
        sources = concatenate_ranges(starts + np.repeat(tokens.offsets[:-1], counts), sizes)

        prefix_length = len(self.prefix_ids)
        suffix_length = len(self.suffix_ids)
        offsets = lengths_to_offsets(prefix_length + sizes + suffix_length)
        targets = concatenate_ranges(offsets[:-1] + prefix_length, sizes)
        ids = np.empty(offsets[-1], np.int32)
        ids[offsets[:-1, None] + np.arange(prefix_length)] = self.prefix_ids
        ids[targets] = tokens.data[sources]
        ids[offsets[1:, None] + np.arange(-suffix_length, 0)] = self.suffix_ids
        windows = TokenizedDocuments(Ragged(ids, offsets), lengths_to_offsets(counts))
        return windows, targets, sources

    def tokenize(self, texts: Ragged) -> TokenizedDocuments:
        """Return each text's windows of int32 token ids."""
        parts = []
        for rows in split_into_batches(texts.offsets, _BATCH_BYTES):
            tokens, _ = self._encode_texts(texts.get_slice(rows), with_offsets=False)
            parts.append(self._make_windows(tokens)[0])
        return TokenizedDocuments.join(parts)

    def tokenize_batch_with_offsets(self, texts: Ragged) -> tuple[TokenizedDocuments, Array]:
        """Return the windows, and the character span in its text of each of their tokens.

        The spans are `[len(windows.segments.data), 2]`, and -1 for prefix and suffix tokens.
        """
        tokens, token_spans = self._encode_texts(texts, with_offsets=True)
        windows, targets, sources = self._make_windows(tokens)
        spans = np.full((len(windows.segments.data), 2), -1, np.int32)
        spans[targets] = token_spans[sources]
        return windows, spans

    def tokenize_with_offsets(self, text: Ragged) -> TokensWithSpans:
        windows, spans = self.tokenize_batch_with_offsets(text)
        offsets = windows.segments.offsets
        starts = spans[offsets[:-1] + len(self.prefix_ids), 0]
        ends = spans[offsets[1:] - len(self.suffix_ids) - 1, 1]
        passage_spans = np.column_stack([starts, ends]).astype(np.int64)
        return TokensWithSpans(windows, offsets, passage_spans, offsets[:1], passage_spans[:0])
