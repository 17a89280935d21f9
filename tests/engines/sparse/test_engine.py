import random
from concurrent.futures import ThreadPoolExecutor

import corpora
import numpy as np
import pytest

import longfold
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary_overlap import measure_overlap


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("pooling", [True, False])
def test_fused_scorer_matches_separate_stages(class_count, pooling):
    texts, labels = corpora.make_single_label_corpus(90, class_count)
    engine = longfold.train(texts, labels, set={"pooling": pooling}).engine
    documents = as_texts(["", *texts[:5], "!" * 500, "unheard"])
    features, overlap = measure_overlap(engine.vocabulary, tokenize(documents, 8, 60, stems=True))
    pools, weights = engine.linear.compute_pools(features, pooling), engine.combiner.weights
    covariates = np.column_stack([np.ones(len(documents)), pools[0]])
    expected = weights.compute_logits(pools, covariates[:, : len(weights.class_weights)])
    expected = expected * ([-0.5, 0.5] if class_count == 2 else 1)
    scores = engine.score(documents)
    np.testing.assert_allclose(scores.logits, expected, atol=1e-5)
    np.testing.assert_array_equal(scores.overlap, overlap)
    assert scores.is_empty[[0, 1, -1]].tolist() == [True, False, True]


def test_score_from_several_threads_matches_one_batch():
    texts, labels = corpora.make_single_label_corpus(60, 3)
    engine = longfold.train(texts, labels).engine
    with ThreadPoolExecutor(4) as pool:
        logits = pool.map(lambda text: engine.score(as_texts([text])).logits[0], texts * 10)
    np.testing.assert_array_equal(list(logits), engine.score(as_texts(texts * 10)).logits)


@pytest.mark.parametrize(
    "phrases",
    [
        ("grade A+", "grade A-", "grade A"),
        ("p ≤ 0.05", "p ≥ 0.05"),
        ("from 🇫🇷", "from 🇫🇮"),
        ("no hepatitis but hepatoma", "no hepatoma but hepatitis"),
    ],
)
def test_fit_on_classes_that_differ_in_symbol_or_word_ending_separates_them(phrases):
    rng = random.Random(0)
    labels = rng.choices(phrases, k=300)
    texts = [f"{corpora.make_sentence(rng)} Note {label} today." for label in labels]
    assert longfold.train(texts[:200], labels[:200]).predict(texts[200:]) == labels[200:]


def test_predict_with_short_signature_keeps_verdict_of_last_sentence():
    def make_review(label):
        sentences = [[f"w{rng.randrange(300)}" for _ in range(20)] for _ in range(4)]
        for words in sentences[:-1]:
            words[0] = rng.choice(verdicts)
        sentences[-1][0] = verdicts[label]
        return " ".join(" ".join(words) + "." for words in sentences)

    rng, verdicts, labels = random.Random(0), ["awful", "great"], [0, 1] * 400
    texts = [make_review(label) for label in labels]
    model = longfold.train(texts[:600], labels[:600])
    signed_texts = [f"{text}\n\nCheers, Sam" for text in texts[600:]]
    baseline = model.evaluate(texts[600:], labels[600:])["accuracy"]
    assert model.evaluate(signed_texts, labels[600:])["accuracy"] > baseline - 0.025
