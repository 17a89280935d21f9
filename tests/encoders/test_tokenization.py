import os
import pickle
import subprocess
import sys
from dataclasses import replace

import corpora
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import longfold
from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.recipes import get_recipe
from longfold.settings.parts import EncoderSettings
from longfold.text.columns import as_texts

# Normalizing or case folding changes the length of these, or leaves no letter.
IRREGULAR_CHARACTERS = "゜ﾟﾞ゛ͺﷺßİ½™\u0301\u200d\u3164ﹰ日ก่😀 .\na"
TEXTS = corpora.make_single_label_corpus(12)[0]
COUNT_TOKENIZER_THREADS = """
import os, sys, longfold
from longfold.text.columns import as_texts
tokenizer, texts = longfold.load_encoder(sys.argv[1]).source.tokenizer, as_texts(["the"] * 99)
before = len(os.listdir("/proc/self/task"))
tokenizer.tokenize(texts)
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.fixture(scope="module")
def window_tokenizer(tiny_encoder):
    return longfold.load_encoder(tiny_encoder).source.tokenizer


@pytest.fixture(scope="module", params=["hft", "hcnn:paper", "textrnn", "textcnn:paper", "tobert"])
def tokenizer(request, window_tokenizer):
    name, _, paper = request.param.partition(":")
    if name == "tobert":
        return replace(window_tokenizer, settings=EncoderSettings(window=4))
    return WordTokenizer.fit(get_recipe(name, paper=bool(paper)), as_texts(TEXTS))


@given(texts=st.lists(st.text() | st.text(IRREGULAR_CHARACTERS), min_size=1, max_size=4))
@example(texts=["゜ﾟ", "roses ゜ﾟ orbit"])
def test_tokenize_any_unicode_agrees_with_offsets(tokenizer, texts):
    tokens = tokenizer.tokenize(as_texts(texts))
    assert len(tokens) == len(texts)
    assert tokens.segments.lengths.all()
    for row, text in enumerate(texts):
        located = tokenizer.tokenize_with_offsets(as_texts([text]))
        assert located.tokens.segments.data.tolist() == tokens.by_document[row].tolist()
        assert all(0 <= start <= end <= len(text) for start, end in located.passage_spans)


@given(st.integers(0, 60), st.integers(1, 20), st.integers(1, 20))
def test_windows_any_stride_have_their_size_and_reach_the_end(
    window_tokenizer, word_count, window, stride
):
    stride, words = min(stride, window), (corpora.FILLER * 6)[:word_count]
    tokenizer = replace(window_tokenizer, settings=EncoderSettings(window=window, shift=stride))
    located = tokenizer.tokenize_with_offsets(as_texts([text := " ".join(words)]))
    starts = [s for s in range(0, word_count, stride) if s == 0 or s - stride + window < word_count]
    expected = [" ".join(words[start : start + window]) for start in starts]
    windows = located.tokens.segments
    decoded = [tokenizer.tokenizer.decode(windows[row].tolist()) for row in range(len(windows))]
    assert decoded == expected
    assert [text[start:end] for start, end in located.passage_spans] == expected


def test_tokenize_batch_with_offsets_locates_each_token_in_its_text(window_tokenizer):
    texts = ["The rocket.", "", " ".join(TEXTS * 9)]
    windows, spans = window_tokenizer.tokenize_batch_with_offsets(as_texts(texts))
    documents = windows.by_document
    for row, text in enumerate(texts):
        text_spans = spans[documents.offsets[row] : documents.offsets[row + 1]]
        for token_id, (start, end) in zip(documents[row], text_spans, strict=True):
            token = window_tokenizer.tokenizer.id_to_token(token_id)
            assert token in (["[CLS]", "[SEP]"] if start < 0 else [text[start:end].lower()])


def test_tokenize_long_text_in_chunks_gives_same_tokens(window_tokenizer):
    text = " ".join(TEXTS * 60)
    ids = window_tokenizer.tokenize(as_texts([text])).segments.data
    expected = window_tokenizer.tokenizer.encode(text).ids[1:-1]
    assert ids[(ids != 0) & (ids != 2)].tolist() == expected


def test_tokenize_literal_special_token_is_text(window_tokenizer):
    for tokenizer in (window_tokenizer, pickle.loads(pickle.dumps(window_tokenizer))):
        assert tokenizer.tokenize(as_texts(["the [SEP] the"])).segments.data.tolist().count(2) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Threads are counted in /proc.")
def test_tokenize_longfold_threads_sets_pool_size(tiny_encoder):
    environment = os.environ | {"LONGFOLD_THREADS": "5", "TOKENIZERS_PARALLELISM": "true"}
    environment.pop("RAYON_NUM_THREADS", None)
    command = [sys.executable, "-c", COUNT_TOKENIZER_THREADS, tiny_encoder]
    assert subprocess.check_output(command, env=environment, text=True) == "5\n"
