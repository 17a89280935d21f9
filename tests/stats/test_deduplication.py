import random
from itertools import pairwise

import corpora
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import longfold
from longfold.stats.deduplication.groups import DuplicateGroups, find_duplicate_ids
from longfold.stats.deduplication.sketch import Sketch
from longfold.system import spill
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize

SIGNATURE = "\n--\nAccounts team, second floor. Sent from my phone, so please excuse any mistakes."
EDITS = {
    "space": lambda text: text + " ",
    "capitals": str.upper,
    "signature": lambda text: text + SIGNATURE,
    "reply": lambda text: "Thank you for writing, we will look into it.\n\nYou wrote:\n> " + text,
}


def make_random_texts(count, words=60, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(3000)}" for _ in range(words)) for _ in range(count)]


def insert_typo(text, rng):
    words = text.split()
    words[rng.randrange(len(words))] = f"typo{rng.randrange(10**9)}"
    return " ".join(words)


def get_duplicate_ids(texts):
    return find_duplicate_ids(as_texts(texts)).tolist()


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_edited_copy_is_grouped_only_with_its_original(edit):
    texts = make_random_texts(200)
    duplicates = DuplicateGroups.from_texts(as_texts([*texts, *map(edit, texts)]))
    assert duplicates.duplicate_ids[:200].tolist() == duplicates.duplicate_ids[200:].tolist()
    assert len(set(duplicates.duplicate_ids)) == duplicates.duplicate_count == 200


def test_near_duplicates_in_unspaced_scripts_are_grouped():
    rng = random.Random(0)
    texts = ["".join(chr(0x4E00 + rng.randrange(500)) for _ in range(80)) for _ in range(100)]
    duplicate_ids = get_duplicate_ids(
        [*texts, *(f"返信です。「{text}」よろしくお願いします" for text in texts)]
    )
    assert duplicate_ids[:100] == duplicate_ids[100:]
    assert len(set(duplicate_ids)) == 100


@settings(deadline=None)
@given(st.lists(st.text("aAb .!é日", max_size=6), min_size=1))
def test_short_texts_are_grouped_if_their_tokens_are_equal(texts):
    tokens = tokenize(as_texts(texts), 8, 60).by_document
    words, duplicate_ids = (
        [tokens[row].tobytes() for row in range(len(texts))],
        get_duplicate_ids(texts),
    )
    assert list(map(duplicate_ids.index, duplicate_ids)) == list(map(words.index, words))


def test_quotation_is_grouped_but_not_strictly():
    texts = make_random_texts(20, words=150)
    reply = make_random_texts(1, words=300, seed=1)[0] + "\n> " + texts[0]
    duplicates = DuplicateGroups.from_texts(as_texts([*texts, texts[0] + SIGNATURE, reply]))
    assert (
        duplicates.duplicate_ids[0] == duplicates.duplicate_ids[20] == duplicates.duplicate_ids[21]
    )
    assert (
        duplicates.strict_duplicate_ids[0]
        == duplicates.strict_duplicate_ids[20]
        != duplicates.strict_duplicate_ids[21]
    )


def test_many_versions_of_a_text_form_one_group():
    rng, texts = random.Random(0), make_random_texts(5000)
    duplicate_ids = get_duplicate_ids([*texts, *(insert_typo(texts[0], rng) for _ in range(90))])
    assert set(duplicate_ids[5000:]) == {duplicate_ids[0]}
    assert len(set(duplicate_ids)) == 5000


def test_exact_copies_do_not_count_as_boilerplate():
    texts = make_random_texts(20)
    duplicate_ids = get_duplicate_ids([*texts, *[texts[0]] * 500, texts[0] + SIGNATURE])
    assert duplicate_ids[-1] == duplicate_ids[0]


def make_tickets(count):
    rng = random.Random(0)
    requests = [
        "I was charged twice for order {} and would like a refund",
        "my parcel with number {} has not arrived, where is it",
        "I cannot log in to account {}, please reset my password",
    ]
    return [f"Hello, {rng.choice(requests).format(number)}. Thanks!" for number in range(count)]


@pytest.mark.parametrize(
    "texts",
    [
        [text + SIGNATURE * 3 for text in make_random_texts(300, words=10)],
        make_tickets(300),
        corpora.make_single_label_corpus(900)[0],
    ],
    ids=["signature", "templates", "few words"],
)
def test_shared_boilerplate_forms_no_group(texts):
    assert len(set(get_duplicate_ids(texts))) == len(texts)


def test_chain_of_overlaps_has_a_bounded_group_size():
    duplicate_ids = get_duplicate_ids(
        [f"{first} {second}" for first, second in pairwise(make_random_texts(501))]
    )
    assert 2 < np.unique(duplicate_ids, return_counts=True)[1].max() <= 16


def test_grouping_is_independent_of_spilling_and_threads(monkeypatch):
    texts = make_random_texts(3000)
    texts += map(EDITS["reply"], texts[:500])
    expected = get_duplicate_ids(texts)
    monkeypatch.setattr(spill, "MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setenv("LONGFOLD_THREADS", "3")
    assert get_duplicate_ids(texts) == expected


def test_duplicate_ids_as_groups_prevent_validation_leakage():
    texts, labels = make_random_texts(400), random.Random(0).choices([0, 1], k=400)
    texts += map(EDITS["reply"], texts[:])
    assert (
        longfold.train(texts, labels * 2, group=get_duplicate_ids(texts)).validation["accuracy"]
        < 0.6
    )


def test_contains_duplicates_of_checks_the_whole_corpus():
    texts = make_random_texts(50)
    others = as_texts([texts[3].upper(), texts[49] + SIGNATURE, make_random_texts(1, seed=1)[0]])
    assert DuplicateGroups.from_texts(as_texts(texts)).contains_duplicates_of(others).tolist() == [
        True,
        True,
        False,
    ]


def test_sketch_hashes_are_stable():
    sketch = Sketch.from_texts(as_texts(["One two three four five six seven café 日本語"]))
    assert sketch.fingerprints.tolist() == [4026738081457039142]
    assert sketch.shingles.data.tolist() == [
        326309353,
        1754869532,
        2175539621,
        3425771184,
        3725354509,
        4181414145,
    ]
    long = Sketch.from_texts(
        as_texts([" ".join(f"w{n}" for n in range(size)) for size in (400, 4000)])
    )
    assert long.shingles.lengths.tolist() == [39, 130]
