import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longfold.text.columns import as_texts
from longfold.text.tokenizer import count_tokens, get_segment_spans, tokenize, tokenize_with_spans

SKIN_TONE = "\U0001f44d\U0001f3fd"
FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
KEYCAP = "#\ufe0f\u20e3"
FRAGMENTS = [
    *"aZ9 ,.!\n-+)@'é́日",
    *("word ", "日本語。", "か\u3099ｶﾞ😀", FAMILY, "Fifteen15letter", "a-b.c", "--"),
    " " * 40,
    "to be or not to be " * 2,
]


def get_hashes(text):
    return tokenize(as_texts([text]), 8, 60).segments.data.tolist()


def get_stems(text):
    return tokenize(as_texts([text]), 8, 60, stems=True).stems.tolist()


def split_tokens(text, **options):
    return [text[a:b] for a, b in tokenize_with_spans(as_texts([text]), **options)[1]]


def split_segments(text):
    tokens, spans = tokenize_with_spans(as_texts([text]), 3, 6)
    return [text[a:b] for a, b in get_segment_spans(text, spans, tokens.segments.offsets)]


@given(st.text("abZ09 \n.,!?'-+(€éЖ漢"))
def test_tokenize_any_text_matches_regular_expression(text):
    letter = "[abZ09éЖ]"
    pattern = rf"{letter}+|[!?漢]|\++|\(+|€+|(?<!{letter})-+|-(?!{letter})-*"
    assert split_tokens(text) == re.findall(pattern, text)


@given(st.text("abZ09 \n.,!?'-+(éЖ漢"), st.sampled_from([{"version": 2}, {"symbols": False}]))
def test_tokenize_without_symbols_matches_regular_expression(text, options):
    assert split_tokens(text, **options) == re.findall(r"[abZ09éЖ]+|[!?漢]", text)


@given(st.lists(st.text()))
def test_tokenize_in_batch_equals_each_text_alone(texts):
    batch = tokenize(as_texts(texts), 8, 60).by_document
    assert [batch[index].tolist() for index in range(len(texts))] == list(map(get_hashes, texts))


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("ÉCOLE Привет Straße ΟΔΟΣ", "école привет STRASSE οδος"),
        ("café 한국 が ≠", unicodedata.normalize("NFD", "café 한국 が ≠")),
        ("don't stop", "don’t\u00a0stop"),
        ("office ABC", "oﬃ\u00adce ＡＢＣ"),
        ("one\ntwo", "one\r\ntwo"),
        ("well known -5 -6 7%", "well\u2011known \u22125 \u20136 7\uff05"),
        ("\u2764", "\u2764\ufe0f"),
        ("\u06a9\u062b\u06cc\u0641", "\u0643\u0640\u0640\u062b\u064a\u0641"),  # kaf, tatweel, yeh
        ("\u0627\u062d\u0645\u062f", "\u0623\u064e\u062d\u0652\u0645\u064e\u062f"),  # hamza, vowels
        ("\u0645\u062f\u0631\u0633\u0647", "\ufee3\ufeaa\u0631\ufeb3\ufe94"),  # presentation forms
        ("12 12", "\u0661\u0662 \u06f1\u06f2"),
    ],
)
def test_tokenize_equivalent_spellings_gives_equal_hashes(text, variant):
    assert get_hashes(text) == get_hashes(variant)


def test_tokenize_texts_that_differ_in_symbols_gives_distinct_hashes():
    texts = "A A+ A- A++ A# 5 -5 +5 <5 >5 <=5 ≥5 $5 £5 5% 5° (5) :) :( ;) *** ** 🇮🇹 🇮🇪 🆗 🆘"
    texts = [*texts.split(), SKIN_TONE, SKIN_TONE[0], SCOTLAND, SCOTLAND[0]]
    assert len({tuple(get_hashes(text)) for text in texts}) == len(texts)


def test_tokenize_emoji_sequence_is_one_token():
    emoji = [SKIN_TONE, FAMILY, "🇮🇹", "🇯🇵", SCOTLAND, KEYCAP, "😀", "😀"]
    assert split_tokens("ok" + "".join(emoji) + "ok") == ["ok", *emoji, "ok"]


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("running quickly ends", "runni quick ends"),
        ("Haberlerde İSTANBUL ışıkları", "haber istan IŞIKLAR"),
        ("Häuser canción книгами", "hause cancio КНИГА"),
        ("traﬃc Straße ﬁnished", "traffic STRASSE finish"),
        ("écoles", unicodedata.normalize("NFD", "é\u00adcoles")),
        (f"----- {SKIN_TONE}", f"- {SKIN_TONE[0]}"),
    ],
)
def test_stems_with_equal_prefix_are_equal(text, variant):
    assert get_stems(text) == get_stems(variant)


def test_stems_with_different_prefix_differ():
    assert len(set(get_stems("abc abcd abcde abcdf"))) == 4


def test_segments_end_at_sentence_marks_outside_numbers_and_names():
    text = 'Hi. It costs 3.50 now. "See example.org today!" Bye'
    assert split_segments(text) == ["Hi. It costs 3.50 now.", '"See example.org today!"', "Bye"]


def test_segments_keep_closing_bracket_with_its_sentence():
    assert split_segments("(See the list.) - One item") == ["(See the list.)", "- One item"]


def test_segments_without_punctuation_end_at_max_length():
    lengths = tokenize(as_texts(["word " * 130]), 8, 60).segments.lengths
    np.testing.assert_array_equal(lengths, [60, 60, 10])


def test_count_tokens_ignores_symbols():
    assert count_tokens(as_texts(["> Re: C++ (new)", ""])).tolist() == [3, 0]


@pytest.mark.parametrize("version", [2, 3])
def test_fast_path_on_each_ascii_character_matches_general_path(version):
    texts = as_texts([f"one two{chr(code)}three {chr(code)} four" * 5 for code in range(128)])
    fast = tokenize(texts, 1, 60, version=version)
    general, _ = tokenize_with_spans(texts, 1, 60, version=version)
    np.testing.assert_array_equal(fast.segments.data, general.segments.data)
    np.testing.assert_array_equal(fast.segments.offsets, general.segments.offsets)


@given(
    st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=60).map("".join), max_size=4),
    st.tuples(st.integers(1, 4), st.integers(1, 40), st.booleans()),
)
def test_fast_paths_on_any_text_match_general_path(strings, segmentation):
    texts = as_texts([*strings, *(text.replace("日", " ab cd e ") for text in strings), " " * 80])
    spans = np.empty((len(texts.data), 2), np.int64)  # Only the general path records spans.
    fast = tokenize(texts, *segmentation, stems=True)
    general = tokenize(texts, *segmentation, spans, stems=True)
    np.testing.assert_array_equal(fast.segments.data, general.segments.data)
    np.testing.assert_array_equal(fast.segments.offsets, general.segments.offsets)
    np.testing.assert_array_equal(fast.documents, general.documents)
    np.testing.assert_array_equal(fast.stems, general.stems)
    without_stems = tokenize(texts, *segmentation)
    np.testing.assert_array_equal(without_stems.segments.data, general.segments.data)


def test_tokenize_with_rows_equals_tokenizing_their_copy():
    texts = as_texts(["one two. " * 20, "", "three", "caf\u00e9 au lait! " * 9])
    rows = np.array([3, 1, 2, 0, 3])
    actual = tokenize(texts, 2, 60, stems=True, rows=rows)
    expected = tokenize(texts.take(rows), 2, 60, stems=True)
    np.testing.assert_array_equal(actual.segments.data, expected.segments.data)
    np.testing.assert_array_equal(actual.segments.offsets, expected.segments.offsets)
    np.testing.assert_array_equal(actual.documents, expected.documents)
    np.testing.assert_array_equal(actual.stems, expected.stems)
