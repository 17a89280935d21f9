"""What `train` reports must hold on new documents."""

import pickle
import random

import corpora
import numpy as np
import pytest

import longfold


def make_unlearnable_corpus(count):
    rng = random.Random(0)
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(40)) for _ in range(count)]
    return texts, [rng.randrange(2) for _ in texts]


@pytest.mark.parametrize(
    "alter_text",
    [
        lambda text: text + " ",
        str.upper,
        lambda text: text + "\n\nSent from my phone. Please excuse any typing mistakes.",
        lambda text: f"Thanks, I agree with this.\n> {text}",
    ],
)
def test_estimate_with_near_duplicates_is_not_inflated(alter_text):
    texts, labels = make_unlearnable_corpus(300)
    duplicates = list(map(alter_text, texts))
    validation = longfold.train(texts + duplicates, labels * 2).validation
    assert validation["accuracy"] < 0.62
    assert validation["near_copies"] > 285
    original = longfold.train(texts, labels)
    is_exact = duplicates[0].lower().split() == texts[0].split()
    assert original.evaluate(duplicates, labels)["seen_in_training"] == 300 * is_exact


def test_validation_set_with_near_duplicates_drops_them():
    texts, labels = make_unlearnable_corpus(120)
    valid = [text.upper() for text in texts[50:]], labels[50:]
    assert longfold.train(texts[:100], labels[:100], valid=valid).validation["documents"] == 20


def test_train_with_routing_header_warns_of_leakage(cli, write_csv):
    texts, labels = make_unlearnable_corpus(200)
    routed = [f"Queue: team{label}\n{text}" for text, label in zip(texts, labels, strict=True)]
    stderr = cli("train", write_csv("routed.csv", text=routed, label=labels), "-o", "model").err
    assert "'team0' for '0', 'team1' for '1'" in stderr
    assert longfold.train(texts, labels).validation["giveaways"] == []


@pytest.mark.parametrize("recipe", ["fast", "hft"])
def test_time_split_with_new_class_counts_errors_then_learns_it(recipe):
    texts, labels = corpora.make_single_label_corpus(380, classes=2)
    rng = random.Random(0)
    days = [*rng.sample(range(380), 380), *range(380, 400)]
    texts += [corpora.make_document(rng, ["space"]) for _ in range(20)]
    model = longfold.train(texts, labels + ["space"] * 20, recipe, split_by=days)
    validation = model.validation
    assert (validation["documents"], validation["accuracy"]) == (40, 0.5)
    assert (validation["method"], validation["unknown_labels"]) == ("latest", ["space"])
    assert model.predict([corpora.make_document(rng, ["space"])]) == ["space"]


def test_estimate_with_few_labels_per_class_is_none(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(9)
    stdout = cli("train", write_csv("few.csv", text=texts, label=labels), "-o", "model").out
    assert "There is no estimate" in stdout
    assert "%" not in stdout
    assert longfold.load("model").validation["accuracy"] is None


def test_summary_with_unpredicted_class_names_it(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(300, classes=2)
    labels[::60] = ["stray"] * 5
    stdout = cli("train", write_csv("data.csv", text=texts, label=labels), "-o", "model").out
    assert "Cross-validated estimate" in stdout
    assert ["stray", "5", "0.0%"] in [line.split() for line in stdout.splitlines()]
    assert "Never predicted correctly when held out: 'stray'" in stdout


@pytest.mark.parametrize("has_labels", [True, False])
def test_saved_model_has_no_training_words(has_labels, tmp_path):
    texts, labels = corpora.make_single_label_corpus(120)
    texts = [f"{text} secret{label[::-1]}" for text, label in zip(texts, labels, strict=True)]
    classes = {topic: " ".join(words) for topic, words in corpora.TOPICS.items()}
    model = longfold.train(texts, labels if has_labels else None, classes=classes)
    assert "secret" in str(model.validation)
    model.save(tmp_path)
    assert "secret" not in (tmp_path / "longfold.json").read_text()
    assert b"secret" not in pickle.dumps(model)


def test_train_with_two_label_columns_predicts_one_value_each(cli, write_csv):
    rng = random.Random(0)
    severe, urgent = (rng.choices(["high", "low"], k=300) for _ in range(2))
    cues = {"high": ("fire", "now"), "low": ("typo", "later")}
    texts = [
        corpora.make_sentence(rng, [cues[is_severe][0], cues[is_urgent][1]])
        for is_severe, is_urgent in zip(severe, urgent, strict=True)
    ]
    write_csv("data.csv", text=texts, severity=severe, priority=urgent)
    cli("train", "data.csv", "-o", "model", "--label", "severity", "--label", "priority")
    clear, *unclear = longfold.load("model").predict(["fire later", "fire typo now later", "zzz"])
    assert clear == ["priority=low", "severity=high"]
    for predicted_labels in unclear:
        assert [label.partition("=")[0] for label in predicted_labels] == ["priority", "severity"]
    assert "Subset accuracy      100.0%" in cli("evaluate", "model", "data.csv").out


def test_calibration_with_unique_words_is_not_overconfident():
    """Held out, such a word must count as it will in a new document: as unknown."""

    def make_corpus_with_names(count, seed):
        rng, (texts, labels) = random.Random(seed), corpora.make_noisy_corpus(count, seed=seed)
        names = (["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(20)] for _ in texts)
        return [f"{t} {' '.join(words)}" for t, words in zip(texts, names, strict=True)], labels

    texts, labels = make_corpus_with_names(2000, seed=1)
    predictions = longfold.train(*make_corpus_with_names(600, seed=0)).predictions(texts)
    accuracy = np.mean(np.array(predictions.labels) == labels)
    assert predictions.confidence.mean() == pytest.approx(accuracy, abs=0.03)


def make_canned_messages(classes, each, duplicates):
    """Texts with no word in common, so that no fold can teach another anything."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(12 * classes * each)]
    messages = [" ".join(words[start : start + 12]) for start in range(0, len(words), 12)]
    return messages * duplicates, [number % classes for number in range(len(messages))] * duplicates


@pytest.mark.parametrize("classes", [2, 3, 6, 160])
@pytest.mark.parametrize(("each", "duplicates"), [(1, 60), (2, 10), (8, 3), (8, 20)])
@pytest.mark.parametrize("as_lists", [False, True])
def test_train_on_canned_messages_predicts_their_labels(classes, each, duplicates, as_lists):
    texts, labels = make_canned_messages(classes, each, duplicates)
    labels = [[label] for label in labels] if as_lists else labels
    assert longfold.train(texts, labels).predict(texts) == labels


@pytest.mark.parametrize("recipe", ["hft", "hybrid", "wordblend"])
@pytest.mark.parametrize("each", [1, 8])
def test_network_on_canned_messages_predicts_their_labels(recipe, each, tiny_encoder):
    texts, labels = make_canned_messages(2, each, 30)
    settings = {"encoder": tiny_encoder, "window": 48} if recipe == "hybrid" else {}
    model = longfold.train(texts, labels, recipe, set=settings)
    accuracy = np.mean(np.array(model.predict(texts)) == labels)
    assert accuracy >= (1 if each == 1 else 0.85)  # A network never sees what it holds out.
    assert model.validation["trained_on"] >= 0.85 * len(texts)


def test_canned_class_does_not_attract_other_documents():
    texts, labels = corpora.make_noisy_corpus(300)
    model = longfold.train(texts + ["I am out of the office."] * 200, labels + ["away"] * 200)
    assert model.predict(["I am out of the office."]) == ["away"]
    assert "away" not in model.predict(corpora.make_noisy_corpus(300, seed=1)[0])


def test_estimate_with_one_group_per_class_is_none():
    texts, labels = corpora.make_single_label_corpus(90)
    assert longfold.train(texts, labels, group=labels).validation["method"] is None
    sites = [number % 2 for number in range(90)]
    assert longfold.train(texts, labels, group=sites).validation["accuracy"] > 0.9


def test_priors_with_oversampled_class_are_unchanged():
    texts, labels = corpora.make_noisy_corpus(400, positive_fraction=0.1)
    rare = [text for text, label in zip(texts, labels, strict=True) if label == "space"]
    baseline = longfold.train(texts, labels)
    oversampled = longfold.train(texts + rare * 8, labels + ["space"] * 8 * len(rare))
    np.testing.assert_allclose(oversampled.predict_proba([""]), baseline.predict_proba([""]))
