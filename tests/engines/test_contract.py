"""What every recipe must do. A recipe joins this suite by being in the recipe table."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import corpora
import numpy as np
import pytest

import longfold
from longfold.engines.recipes import RECIPES

EDGE_CASE_TEXTS = [
    "",
    "  \n",
    None,
    "…",
    "rocket",
    "[SEP] <s> \x00",
    "日本語のテキスト",
    "x" * 3000,
]


@pytest.fixture(scope="module", params=RECIPES)
def train(request, tiny_encoder):
    small_encoder = {"encoder": tiny_encoder, "window": 48}
    settings = small_encoder if "encoder" in RECIPES[request.param].settings() else {}
    return partial(longfold.train, recipe=request.param, set=settings)


@pytest.fixture(scope="module")
def trained_model(train):
    return train(*corpora.make_single_label_corpus(300))


def test_train_multiclass_is_accurate_and_calibrated(trained_model):
    metrics = trained_model.evaluate(*corpora.make_single_label_corpus(90, seed=1))
    assert metrics["accuracy"] > 0.9
    assert metrics["calibration_error"] < 0.15
    assert metrics["seen_in_training"] == 0


def test_train_boolean_labels_keep_their_type(train, tmp_path):
    texts, labels = corpora.make_single_label_corpus(200, classes=2)
    train(texts, [label == "music" for label in labels]).save(tmp_path)
    test_texts, y_true = corpora.make_single_label_corpus(40, classes=2, seed=1)
    predicted = longfold.load(tmp_path).predict(test_texts)
    assert {type(label) for label in predicted} == {bool}
    assert np.mean(np.array(predicted) == (np.array(y_true) == "music")) > 0.9


def test_train_multilabel_predicts_lists(train):
    model = train(*corpora.make_multilabel_corpus(400))
    texts, labels = corpora.make_multilabel_corpus(80, seed=1)
    assert model.evaluate(texts, labels)["micro_f1"] > 0.85
    assert all(isinstance(labels, list) for labels in model.predict(texts))


def test_train_ordinal_gives_expected_rating_and_is_reproducible(train):
    texts, labels = corpora.make_single_label_corpus(30)
    stars = [{"garden": 1, "music": 2, "space": 10}[label] for label in labels]
    stars[0] = 7  # A class with one example.
    first, second = (train(texts, stars, ordinal=True, seed=3).predictions(texts) for _ in range(2))
    np.testing.assert_allclose(first.expected_rating, first.probabilities @ [1, 2, 7, 10])
    np.testing.assert_array_equal(first.probabilities, second.probabilities)


def test_predict_proba_empty_text_gives_priors(trained_model):
    probabilities = trained_model.predict_proba(EDGE_CASE_TEXTS * 2)
    assert probabilities.shape == (2 * len(EDGE_CASE_TEXTS), 3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities[:3], 1 / 3)
    assert trained_model.predict([]) == []


def test_predictions_unfamiliar_text_is_flagged_with_low_confidence(trained_model, tmp_path):
    trained_model.save(tmp_path)
    in_domain = corpora.make_single_label_corpus(60, seed=6)[0]
    foreign = "Die Rakete flog gestern Abend zum orbit und kam am frühen Morgen wieder heim. " * 2
    for model in (trained_model, longfold.load(tmp_path)):
        assert model.predictions(in_domain).unfamiliar.mean() <= 0.05
        predictions = model.predictions(
            [foreign, "日本語のテキスト", "?", "the", " ".join(in_domain)]
        )
        assert predictions.unfamiliar.all()
        assert all(predictions.problems)
        assert predictions.confidence[:3].max() < 0.4
        assert model.predict(["The rocket and comet near orbit."]) == ["space"]


def test_predict_proba_any_batch_or_thread_count_gives_same_scores(trained_model, monkeypatch):
    texts = corpora.make_single_label_corpus(12, seed=2)[0]
    texts += [*EDGE_CASE_TEXTS, " ".join(texts * 3)]
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0")
    batched = trained_model.predict_proba(texts)
    np.testing.assert_allclose(trained_model.predict_proba(texts[::-1])[::-1], batched, atol=1e-4)
    monkeypatch.setenv("LONGFOLD_THREADS", "1")
    with ThreadPoolExecutor(3) as pool:
        unbatched = np.vstack(
            list(pool.map(lambda text: trained_model.predict_proba([text]), texts))
        )
    np.testing.assert_allclose(unbatched, batched, atol=1e-4)


def test_predict_proba_long_text_is_not_truncated(trained_model):
    rng = random.Random(0)
    filler = " ".join(corpora.make_sentence(rng) for _ in range(700))
    endings = [
        " ".join(corpora.make_document(rng, [t]) for _ in range(60)) for t in ("garden", "space")
    ]
    garden, space = trained_model.predict_proba([f"{filler} {ending}" for ending in endings])
    assert garden[0] > space[0]


def test_model_saved_or_pickled_gives_same_scores(trained_model, tmp_path, monkeypatch):
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0")
    texts = corpora.make_single_label_corpus(9, seed=4)[0]
    trained_model.save(tmp_path)
    for restored in (longfold.load(tmp_path), pickle.loads(pickle.dumps(trained_model))):
        assert (restored.classes, restored.recipe) == (trained_model.classes, trained_model.recipe)
        np.testing.assert_allclose(
            restored.predict_proba(texts), trained_model.predict_proba(texts), atol=1e-6
        )


def test_export_any_text_length_matches_source(trained_model, tmp_path):
    texts = corpora.make_single_label_corpus(9, seed=5)[0]
    texts += [*EDGE_CASE_TEXTS, " ".join(texts * 60)]
    assert longfold.export(trained_model, tmp_path).same_predictions == 1
    exported = pickle.loads(pickle.dumps(longfold.load(tmp_path)))
    np.testing.assert_allclose(
        exported.predict_proba(texts), trained_model.predict_proba(texts), atol=1e-4
    )
    assert exported.explain(texts[0]).score == pytest.approx(
        trained_model.explain(texts[0]).score, abs=1e-3
    )


def test_explain_top_passage_contains_cue(trained_model):
    rng = random.Random(1)
    cue = corpora.make_sentence(rng, ["rocket", "orbit", "comet"])
    text = f"{corpora.make_sentence(rng, ['Ünï', '😀'])} {cue} {corpora.make_sentence(rng)}"
    explanation = trained_model.explain(text, "space")
    assert all(
        text[passage.start : passage.end] == passage.text for passage in explanation.passages
    )
    best = max(explanation.passages, key=lambda passage: passage.weight)
    assert any(word in best.text.lower() for word in corpora.TOPICS["space"])
    assert explanation.prediction == trained_model.predict([text])[0]


def test_explain_list_of_turns_uses_offsets_of_joined_lines(trained_model):
    explanation = trained_model.explain(
        [("Agent", "Some rocket and comet."), ("Caller", "The orbit today.")]
    )
    lines = "Agent: Some rocket and comet.\nCaller: The orbit today."
    assert explanation.passages
    assert all(p.text and p.text == lines[p.start : p.end] for p in explanation.passages)


@pytest.mark.parametrize("text", ["", None, " \n"])
def test_explain_empty_text_has_no_attributions(trained_model, text):
    explanation = trained_model.explain(text)
    assert (explanation.passages, explanation.words) == ([], [])
