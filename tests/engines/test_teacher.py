import random

import corpora
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import longfold
from longfold.engines.neural import distillation
from longfold.engines.sparse.engine import SparseEngine
from longfold.engines.teacher import Teacher, generate_synthetic_texts
from longfold.settings.parts import SentenceSettings
from longfold.text.columns import as_texts, decode_text

TEXTS, LABELS = corpora.make_single_label_corpus(150)


def decode_texts(texts):
    return [decode_text(texts, row) for row in range(len(texts))]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(any), st.integers(0, 9))
def test_synthetic_text_has_whole_sentences_of_at_most_three_documents(sizes, seed):
    documents = [[f"Ünï{row} says {n}." for n in range(size)] for row, size in enumerate(sizes)]
    source = {line: row for row, lines in enumerate(documents) for line in lines}
    texts = as_texts([" ".join(lines) for lines in documents])
    (synthetic,) = generate_synthetic_texts(texts, SentenceSettings(min_segment_tokens=1), 3, seed)
    for text in decode_texts(synthetic):
        assert 1 <= len({source[line.strip()] for line in text.splitlines()}) <= 3


def test_teacher_and_synthetic_texts_exclude_validation_documents(monkeypatch):
    def score(self, texts, score=SparseEngine.score):
        recorded_texts.extend(decode_texts(texts))
        return score(self, texts)

    def fit(recipe, context, fit=SparseEngine.fit):
        trained_on.extend(decode_texts(context.corpus.texts))
        return fit(recipe, context)

    recorded_texts, trained_on = [], []
    monkeypatch.setattr(SparseEngine, "score", score)
    monkeypatch.setattr(SparseEngine, "fit", fit)
    texts = [f"Only{row}x {text}" for row, text in enumerate(TEXTS)]
    model = longfold.train(texts, LABELS, "hft")
    held_out = [text.split()[0] for text in set(texts) - set(trained_on)]
    assert len(held_out) == model.validation["documents"] == 15
    assert len(recorded_texts) > 3 * len(texts)
    assert not set(held_out) & set(" ".join(recorded_texts).split())


def test_word_vectors_of_one_topic_are_similar(monkeypatch):
    def compute_word_vectors(
        self, student, *rest, compute_word_vectors=Teacher.compute_word_vectors
    ):
        vectors = compute_word_vectors(self, student, *rest)
        ids = student.tokenize(as_texts(["rocket orbit violin the"])).segments.data[:, 0]
        captured.extend(vectors[ids])
        return vectors

    captured = []
    monkeypatch.setattr(Teacher, "compute_word_vectors", compute_word_vectors)
    longfold.train(TEXTS, LABELS, "hft", set={"steps": 1})
    rocket, orbit, violin, the = captured
    assert rocket @ orbit > 0 > rocket @ violin
    assert np.linalg.norm(the) < np.linalg.norm(rocket) / 2


def test_word_vectors_with_lemmas_align_with_source_words(monkeypatch):
    def compute_word_vectors(
        self, student, *rest, compute_word_vectors=Teacher.compute_word_vectors
    ):
        vectors = compute_word_vectors(self, student, *rest)
        captured.extend(
            vectors[student.tokenize(as_texts(["rocket orbit violin"])).segments.data[:, 0]]
        )
        return vectors

    captured = []
    monkeypatch.setattr(Teacher, "compute_word_vectors", compute_word_vectors)
    texts = ["a " + text.replace(" ", " ! I ") for text in TEXTS]  # These tokens are dropped.
    longfold.train(texts, LABELS, "hft", set={"steps": 1, "lemmas": True})
    rocket, orbit, violin = captured
    assert rocket @ orbit > 0 > rocket @ violin


def test_distillation_alone_predicts_rare_classes_of_long_documents(monkeypatch):
    def make_examples(count):
        labels = rng.choices(list(corpora.TOPICS), [6, 1, 1], k=count)
        texts = [
            " ".join(
                corpora.make_sentence(rng, corpora.TOPICS[label] * (n < 4)) for n in range(150)
            )
            for label in labels
        ]
        return texts, labels

    rng = random.Random(0)
    monkeypatch.setattr(distillation, "_LEARNING_RATE_SCALE", 0)
    model = longfold.train(
        *make_examples(80), "hft", set={"embedding_learning_rate": 0, "max_epochs": 3}
    )
    texts, labels = make_examples(40)
    y_pred = model.engine.score(as_texts(texts)).logits.argmax(axis=1)
    assert [model.classes[index] for index in y_pred] == labels


def test_student_after_distillation_learns_nonlinear_rule():
    def make_examples(count):
        pairs = [(rng.randrange(2), rng.randrange(2)) for _ in range(count)]
        texts = [
            f"{['roses', 'mulch'][a]} {rng.choice(corpora.FILLER)} {['orbit', 'comet'][b]} "
            + corpora.make_sentence(rng)
            for a, b in pairs
        ]
        return texts, [a != b for a, b in pairs]

    rng = random.Random(0)
    train, test = make_examples(600), make_examples(200)
    assert longfold.train(*train).evaluate(*test)["accuracy"] < 0.7
    assert longfold.train(*train, "hcnn").evaluate(*test)["accuracy"] > 0.9
