import random

import corpora
import encoders
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

import longfold
from longfold.engines.cascade.excerpts import ExcerptSelector
from longfold.engines.cascade.kernel_ridge import KernelRidgeHead
from longfold.engines.cascade.routing import distribute_weights
from longfold.stats.metrics import compute_calibration_error
from longfold.text.columns import as_texts
from longfold.text.language import is_english


@pytest.fixture(scope="module", params=["hybrid", "blend"])
def cascade(request, tiny_encoder):
    data = corpora.make_unseen_word_corpus(900)
    return longfold.train(*data, request.param, encoder=tiny_encoder, set={"window": 100})


def test_cascade_unseen_words_escalate_and_are_corrected(cascade):
    texts, labels = corpora.make_unseen_word_corpus(120, seed=1)
    assert (
        longfold.train(*corpora.make_unseen_word_corpus(900)).evaluate(texts, labels)["accuracy"]
        < 0.8
    )
    predictions = cascade.predictions(texts)
    is_correct = np.array(predictions.labels) == labels
    escalated = np.array([cascade.explain(text).escalated for text in texts])
    assert is_correct.mean() > 0.9
    assert escalated[1::2].mean() > 0.8
    assert not escalated[::2].any()
    for route in (escalated, ~escalated):
        assert compute_calibration_error(predictions.confidence[route], is_correct[route]) < 0.15


def test_explain_escalated_document_finds_encoder_evidence(cascade):
    rng = random.Random(0)
    cue = corpora.make_sentence(
        rng, [corpora.disguise_word(word, 12345) for word in corpora.TOPICS["space"]] * 2
    )
    explanations = [
        cascade.explain(f"{corpora.make_sentence(rng)} {cue}", "space") for _ in range(5)
    ]
    assert any(explanation.escalated for explanation in explanations)
    for explanation in filter(lambda explanation: explanation.escalated, explanations):
        assert max(explanation.passages, key=lambda passage: passage.weight).text == cue


def test_export_cascade_gives_same_predictions(cascade, tmp_path):
    report = longfold.export(
        cascade, tmp_path, check=corpora.make_unseen_word_corpus(40, seed=2)[0]
    )
    assert (report.same_predictions, report.largest_gap < 1e-4) == (1, True)


def test_embed_hybrid_uses_encoder_pooling(tiny_encoder):
    texts, labels = corpora.make_single_label_corpus(30)
    model = longfold.train(texts, labels, "hybrid", encoder=tiny_encoder, set={"window": 128})
    np.testing.assert_allclose(model.embed(texts), longfold.load_encoder(tiny_encoder).embed(texts))


def test_second_encoder_has_equal_variance_and_is_saved_and_exported(tiny_encoder, tmp_path):
    texts, labels = corpora.make_unseen_word_corpus(60)
    other = encoders.make_encoder("distilbert", tmp_path / "other", hidden_size=32)
    settings = {"encoder": tiny_encoder, "second_encoder": other, "window": 100}
    model = longfold.train(texts, labels, "hybrid", set=settings)
    variances = model.engine.second.member.embed(as_texts(texts)).var(axis=0)
    assert len(variances) == 96
    assert variances[:64].sum() == pytest.approx(variances[64:].sum(), rel=0.05)
    model.save(tmp_path / "model")
    loaded = longfold.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(texts), model.predict_proba(texts), atol=1e-5)
    assert longfold.export(loaded, tmp_path / "exported", check=texts).largest_gap < 1e-4


def test_select_excerpt_long_document_has_ends_and_top_passage(model):
    rng = random.Random(0)
    sentences = [corpora.make_sentence(rng) for _ in range(400)]
    sentences[217] = corpora.make_sentence(rng, corpora.TOPICS["space"])
    text = as_texts([" ".join(sentences)])
    excerpt = ExcerptSelector(400, model.task).select_excerpt(
        text, model.engine, model.engine.score(text).logits[0]
    )
    assert all(sentences[index] in excerpt for index in (0, 217, -1))
    assert len(excerpt) < 500


@given(st.text("ab .\n語", max_size=3000))
def test_select_excerpt_any_text_is_bounded(model, text):
    excerpt = ExcerptSelector(100, model.task).select_excerpt(
        as_texts([text * 5]), model.engine, np.zeros(3)
    )
    assert len(excerpt) <= 220


@pytest.mark.parametrize("is_weighted", [False, True])
def test_kernel_ridge_head_matches_sklearn_and_scores_out_of_fold(is_weighted):
    rng = np.random.default_rng(0)
    vectors, noise = rng.normal(size=(90, 8)).astype(np.float32), rng.normal(size=(1, 90, 2))
    weights = rng.uniform(0.2, 1.8, 90) if is_weighted else None
    noise -= np.average(noise, 1, weights)
    head, out_of_fold = KernelRidgeHead.fit(vectors, noise, np.arange(90) % 5, weights)
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    reference = KernelRidge(2.5, kernel="rbf", gamma=head.gamma[0]).fit(
        directions, noise[0], weights
    )
    np.testing.assert_allclose(head.predict(vectors)[0], reference.predict(directions), atol=0.01)
    assert np.corrcoef(out_of_fold.ravel(), noise.ravel())[0, 1] < 0.15


def test_distribute_weights_is_proportional_to_overlap():
    target_spans = np.array([[0, 10], [10, 20], [25, 30]])
    assert distribute_weights(
        np.array([[5, 20], [26, 28]]), np.array([3, 1]), target_spans
    ).tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("The café is open and the food is naïve but good", True),
        ("USB cable 2m black", True),
        ("Das Essen ist nicht gut und der Wein teuer", False),
        ("La comida es buena y el vino de la casa", False),
        ("料理はとても美味しかった the end", False),
        ("Еда очень вкусная", False),
    ],
)
def test_is_english_detects_language(text, english):
    assert is_english(as_texts([text])) == english
