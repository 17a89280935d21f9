import random

import corpora
import numpy as np
import pytest

import longfold
from longfold import InputError
from longfold.encoders.onnx.backend import OnnxBackend
from longfold.neural.encoder import TorchEncoder
from longfold.neural.trainer import Trainer

TEXTS, LABELS = corpora.make_single_label_corpus(150)
FAST_TUNING_SETTINGS = {"encoder_learning_rate": 0.003, "tuning_epochs": 6}


@pytest.fixture
def train(tiny_encoder):
    def run(recipe, texts=TEXTS, labels=LABELS, seed=0, **settings):
        return longfold.train(texts, labels, recipe, seed=seed, encoder=tiny_encoder, set=settings)

    return run


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("tobert", {"tuning": "windows"}),
        ("tobert", {"tuning": "windows", "features": "posteriors", "positions": False}),
        ("robert", {"tuning": "frozen", "features": "posteriors"}),
        ("vote", {"tuning": "windows"}),
        ("robert", {"tuning": "end_to_end", "encoder_tokens": 200}),
        ("average", {"tuning": "end_to_end"}),
    ],
)
def test_train_any_variant_learns_and_only_tuning_changes_encoder(
    train, tiny_encoder, recipe, settings
):
    model = train(
        recipe, **settings, **({} if settings["tuning"] == "frozen" else FAST_TUNING_SETTINGS)
    )
    assert model.evaluate(*corpora.make_single_label_corpus(60, seed=1))["accuracy"] > 0.9
    tuned, original = (
        m.embed_segments(TEXTS[:1])[0][1] for m in (model, longfold.load_encoder(tiny_encoder))
    )
    assert np.allclose(tuned, original, atol=1e-5) == (settings["tuning"] == "frozen")


@pytest.mark.parametrize("recipe", ["robert", "tobert"])
def test_paper_settings_set_window_pooling_and_width(tiny_encoder, recipe):
    model = longfold.train(TEXTS[::5], LABELS[::5], recipe, encoder=tiny_encoder, paper=True)
    assert (model.recipe.encoding.window, model.recipe.encoding.shift) == (200, 50)
    assert model.engine.encoder.backend.weights.pooling == "pooler"
    assert model.embed(TEXTS[:1]).shape == (1, {"robert": 30, "tobert": 256}[recipe])


@pytest.mark.parametrize("tuning", ["windows", "frozen"])
def test_aggregator_initially_equals_average(train, tuning):
    texts = [" ".join(TEXTS[start::20]) for start in range(20)]
    settings = {"tuning": tuning, "window": 16}
    untrained = train("tobert", steps=1, learning_rate=1e-9, **settings)
    average = train("average", **settings)
    np.testing.assert_allclose(
        untrained.predict_proba(texts), average.predict_proba(texts), atol=1e-3
    )


def test_diverging_aggregator_falls_back_to_average(train):
    model = train("robert", steps=3, learning_rate=100, **FAST_TUNING_SETTINGS)
    assert model.validation["accuracy"] > 0.9


def test_aggregator_documents_limits_encoded_sample(train, monkeypatch):
    def run(self, train, valid, stage, run=Trainer.fit, **options):
        sizes[stage] = len(train)
        run(self, train, valid, stage, **options)

    sizes = {}
    monkeypatch.setattr(Trainer, "fit", run)
    train("tobert", aggregator_documents=20, tuning_tokens=1, steps=1)
    assert sizes == {"Probing": 1, "Fine-tuning": 1, "Training": 20, "Retraining": 20}


def make_text_with_cue(rng, topic, position, sentences):
    parts = [corpora.make_sentence(rng) for _ in range(sentences)]
    parts.insert(round(position * sentences), " ".join(corpora.TOPICS[topic] * 3) + ".")
    return " ".join(parts)


@pytest.mark.parametrize("recipe", ["robert", "tobert"])
def test_cue_anywhere_in_20_000_tokens_is_learned_and_found(train, recipe):
    rng, labels = random.Random(0), ["garden", "space"] * 40
    lengths = [rng.choice([30, 100, 300]) for _ in labels[:-6]] + [2000] * 6
    texts = [
        make_text_with_cue(rng, label, rng.choice([0, 0.5, 1]), n)
        for label, n in zip(labels, lengths, strict=True)
    ]
    model = train(recipe, texts, labels, window=64, tuning="frozen")
    for position in (0, 0.5, 1):
        for topic in ("garden", "space"):
            explanation = model.explain(make_text_with_cue(rng, topic, position, 2100))
            best = max(explanation.passages, key=lambda passage: passage.weight)
            assert explanation.prediction == topic
            assert any(cue in best.text for cue in corpora.TOPICS[topic])


def test_recipes_and_seeds_share_one_fine_tuning_and_one_encoding(train, monkeypatch, tmp_path):
    def raise_assertion(*_):
        raise AssertionError("The encoder ran again.")

    monkeypatch.setenv("LONGFOLD_CACHE", str(tmp_path))
    first = train("tobert", tuning="windows", **FAST_TUNING_SETTINGS)
    monkeypatch.setattr(TorchEncoder, "forward", raise_assertion)
    monkeypatch.setattr(OnnxBackend, "__call__", raise_assertion)
    assert (
        train("vote", seed=1, tuning="windows", **FAST_TUNING_SETTINGS).validation["accuracy"] > 0.9
    )
    again = train("tobert", tuning="windows", **FAST_TUNING_SETTINGS)
    np.testing.assert_array_equal(again.predict_proba(TEXTS), first.predict_proba(TEXTS))
    with pytest.raises(AssertionError, match="ran again"):
        train("tobert", tuning="frozen")
    with pytest.raises(AssertionError, match="ran again"):
        train(
            "tobert", labels=[[label] for label in LABELS], tuning="windows", **FAST_TUNING_SETTINGS
        )
    for change in ({"window": 9}, {"pooling": "cls"}, {"prefix": "the"}):
        with pytest.raises(AssertionError, match="ran again"):
            train("tobert", **{"tuning": "windows", **FAST_TUNING_SETTINGS, **change})


def test_embed_command_accepts_encoder_as_model(cli, write_csv, tiny_encoder):
    write_csv("data.csv", text=TEXTS[:4])
    assert cli("embed", tiny_encoder, "data.csv", "-o", "out.npy", "--set", "window=8").status == 0
    assert np.load("out.npy").shape == (4, 64)


@pytest.mark.parametrize(
    ("recipe", "settings", "cause"),
    [
        ("fast", {}, "no setting 'encoder'"),
        ("tobert", {"shift": 500}, "skip text"),
        ("average", {"features": "vectors"}, "Without a classifier"),
        ("vote", {"tuning": "end_to_end"}, "no gradient"),
        ("tobert", {"tuning": "frozen", "tuning_epochs": 6}, "does not use 'tuning_epochs'"),
        ("tobert", {"tuning": "end_to_end", "epochs": 6}, "does not use 'epochs'"),
        ("tobert", {"embedding_learning_rate": 1}, "no setting 'embedding_learning_rate'"),
    ],
)
def test_invalid_settings_raise_input_error(train, recipe, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(recipe, **settings)


@pytest.mark.parametrize("recipe", ["robert", "tobert"])
def test_default_aggregator_learns_label_of_last_window(train, recipe):
    def make_corpus(count):
        topics = [rng.choices(["garden", "space"], k=rng.randint(10, 18)) for _ in range(count)]
        windows = ([" ".join(rng.choices(corpora.TOPICS[t], k=4)) for t in row] for row in topics)
        return [" ".join(row) for row in windows], [row[-1] for row in topics]

    rng = random.Random(0)
    model = train(recipe, *make_corpus(300), window=4, tuning="frozen", steps=100)
    assert model.evaluate(*make_corpus(100))["accuracy"] > 0.9
