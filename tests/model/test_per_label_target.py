import csv
import io
import json
import random

import corpora
import numpy as np
import pytest

import longfold
from longfold import InputError

FREQUENCIES = {"common": 0.5, "medium": 0.15, "rare1": 0.008, "rare2": 0.008, "rare3": 0.008}


def make_noisy_multilabel_corpus(count, seed=0, frequencies=FREQUENCIES):
    """Return texts in which each label's cue words are frequent if it applies, and rare if not."""
    rng, texts, labels = random.Random(seed), [], []
    for _ in range(count):
        row = [label for label, frequency in frequencies.items() if rng.random() < frequency]
        cues = [
            f"{index}x{label}"
            for label, frequency in frequencies.items()
            for index in range(6)
            if rng.random() < (0.55 if label in row else frequency / 4)
        ]
        texts.append(corpora.make_sentence(rng, cues))
        labels.append(row)
    return texts, labels


TRAIN, TEST = make_noisy_multilabel_corpus(2000), make_noisy_multilabel_corpus(4000, seed=1)


def get_class_metrics(model, texts, labels, **options):
    return {row["label"]: row for row in model.evaluate(texts, labels, **options)["per_class"]}


@pytest.fixture(scope="module")
def recall_model():
    return longfold.train(*TRAIN, target="recall=0.9", per_label=True)


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_per_label_target_is_met_for_each_label(measure):
    model = longfold.train(*TRAIN, target=f"{measure}=0.9", per_label=True)
    metrics = get_class_metrics(model, *TEST)
    for label in ("common", "medium"):
        assert metrics[label][measure] >= 0.9
        assert metrics[label]["f1"] > 0.6
    assert None not in model.predict(TEST[0])


def test_per_label_target_rare_labels_are_named_and_share_threshold(caplog):
    model = longfold.train(*TRAIN, target="recall=0.9", per_label=True)
    rare_labels, target = ["rare1", "rare2", "rare3"], model.validation["target"]
    assert (target["too_few_examples"], target["supported"]) == (rare_labels, False)
    assert "only for them together: 'rare1', 'rare2', 'rare3'" in caplog.text
    rows = [get_class_metrics(model, *TEST)[label] for label in rare_labels]
    recalls, supports = zip(*((row["recall"], row["support"]) for row in rows), strict=True)
    assert np.average(recalls, weights=supports) >= 0.9
    assert all(row["predicted"] < len(TEST[0]) / 2 for row in rows)


def test_per_label_precision_for_unlearnable_label_never_predicts_it(caplog):
    rng = random.Random(0)
    labels = [row + ["noise"] * (rng.random() < 0.3) for row in TRAIN[1]]
    model = longfold.train(TRAIN[0], labels, target="precision=0.9", per_label=True)
    assert "noise" in model.validation["target"]["unsupported_labels"]
    assert "never gives them: 'noise'" in caplog.text
    assert not any("noise" in row for row in model.predict(TEST[0]))


def test_per_label_precision_single_label_abstains_for_each_class():
    train, test = (corpora.make_noisy_corpus(3000, 0.7, seed) for seed in (0, 1))
    model = longfold.train(*train, target="precision=0.9", per_label=True)
    for row in get_class_metrics(model, *test).values():
        assert row["precision"] >= 0.9
        assert row["predicted"] > 20
    assert None in model.predict(test[0])
    assert None not in model.predict(test[0], min_confidence=0)


def test_per_label_target_many_labels_is_met():
    frequencies = {"common": 0.5} | {f"tag{index}": 0.004 for index in range(170)}
    train, test = (make_noisy_multilabel_corpus(1500, seed, frequencies) for seed in (0, 1))
    model = longfold.train(*train, target="recall=0.9", per_label=True)
    assert model.task.top_k
    assert 0.9 <= get_class_metrics(model, *test)["common"]["recall"] < 1


def test_per_label_target_time_split_keeps_thresholds_with_their_labels():
    labels = [row + ["appears late"] * (index >= 1990) for index, row in enumerate(TRAIN[1])]
    model = longfold.train(
        TRAIN[0], labels, split_by=range(2000), target="recall=0.8", per_label=True
    )
    assert model.classes[0] == "appears late"
    threshold = dict(model.policy.label_thresholds)["common"]
    expected = model.predict_proba(TEST[0])[:, model.classes.index("common")] >= threshold
    assert ["common" in row for row in model.predict(TEST[0])] == expected.tolist()


def test_predict_threshold_overrides_per_label_thresholds(recall_model):
    texts, saved = TEST[0][:300], recall_model.predict(TEST[0][:300])
    counts = (recall_model.predict_proba(texts) >= 0.5).sum(axis=1)
    assert list(map(len, recall_model.predict(texts, threshold=0.5))) == counts.tolist()
    without_common = [[label for label in row if label != "common"] for row in saved]
    assert recall_model.predict(texts, threshold=1, positive="common") == without_common


def test_cli_per_label_prints_and_saves_thresholds(cli, write_csv, recall_model):
    write_csv("train.csv", text=TRAIN[0], labels=list(map(json.dumps, TRAIN[1])))
    write_csv("new.csv", text=TEST[0][:100])
    result = cli("train", "train.csv", "-o", "model", "--target", "recall=0.9", "--per-label")
    lines = result.out.partition("For a recall of 90% for each label:")[2].splitlines()
    named = [line.split()[0] for line in lines if "too few examples" in line]
    assert sorted(named) == ["rare1", "rare2", "rare3"]
    rows = csv.DictReader(io.StringIO(cli("predict", "model", "new.csv").out))
    assert [json.loads(row["prediction"]) for row in rows] == recall_model.predict(TEST[0][:100])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`per_label` requires `target`"),
        ({"target": "precision=0.9", "positive": "space"}, "only one"),
        ({"target": "recall=0.9"}, "requires multi-label"),
    ],
)
def test_per_label_invalid_combination_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        longfold.train(*corpora.make_noisy_corpus(40), per_label=True, **options)


def test_classifier_per_label_is_passed_to_train(recall_model):
    classifier = longfold.Classifier(target="recall=0.9", per_label=True).fit(*TRAIN)
    assert classifier.model_.policy == recall_model.policy
