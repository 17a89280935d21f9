import csv
import io
import json
import pickle

import corpora
import numpy as np
import pyarrow.parquet as pq
import pytest

import longfold
from longfold import InputError
from longfold.server import schemas

TRAIN, (TEXTS, LABELS) = corpora.make_noisy_corpus(2000), corpora.make_noisy_corpus(2000, seed=1)


def test_target_precision_is_met_by_abstaining():
    model = longfold.train(*TRAIN, target="precision=0.92")
    metrics = model.evaluate(TEXTS, LABELS)
    assert metrics["accuracy"] >= 0.92 > metrics["accuracy_without_abstaining"]
    assert metrics["coverage"] > 0.35
    assert None not in model.predict(TEXTS, min_confidence=0)


@pytest.mark.parametrize(("measure", "level"), [("precision", 0.9), ("recall", 0.95)])
def test_target_for_one_class_is_met_without_abstaining(measure, level):
    model = longfold.train(*TRAIN, target=f"{measure}={level}", positive="garden")
    metrics = model.evaluate(TEXTS, LABELS)
    assert metrics["coverage"] == 1
    assert level <= metrics["per_class"][0][measure] < level + 0.06


def test_target_for_one_of_several_labels_is_met():
    model = longfold.train(
        *corpora.make_multilabel_corpus(400), target="recall=90%", positive="music"
    )
    assert (
        model.evaluate(*corpora.make_multilabel_corpus(200, seed=1))["per_class"][1]["recall"]
        >= 0.9
    )


def test_target_already_met_never_abstains():
    model = longfold.train(*corpora.make_single_label_corpus(300), target="precision=0.9")
    assert (model.validation["coverage"], model.policy.min_confidence) == (1, 0)


def test_target_saved_is_obeyed_by_every_interface(cli, write_csv):
    write_csv("train.csv", text=TRAIN[0], label=TRAIN[1])
    write_csv("new.csv", text=TEXTS[:50])
    stdout = cli("train", "train.csv", "-o", "model", "--target", "precision=0.92").out
    model = longfold.load("model")
    assert f"answers {model.validation['coverage']:.0%} of documents" in stdout
    expected = model.predict(TEXTS[:50])
    assert None in expected
    rows = csv.DictReader(io.StringIO(cli("predict", "model", "new.csv").out))
    assert [row["prediction"] or None for row in rows] == expected
    cli("predict", "model", "new.csv", "-o", "shards")
    assert pq.read_table("shards/new.parquet")["prediction"].to_pylist() == expected
    (reply,) = schemas.predict_batch(model, [schemas.PredictRequest(texts=TEXTS[:50])])
    assert [row["prediction"] for row in json.loads(reply)["predictions"]] == expected
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS[:50]) == expected
    assert model.explain(TEXTS[expected.index(None)]).prediction is None


@pytest.mark.parametrize(
    ("options", "expected_label"),
    [
        ({"target": "precision=0.999"}, None),
        ({"target": "precision=0.999", "positive": "space"}, "garden"),
        ({"target": "recall=0.999", "positive": "space"}, "space"),
    ],
)
def test_target_unsupported_warns_and_is_conservative(options, expected_label, caplog):
    model = longfold.train(*corpora.make_noisy_corpus(200), **options)
    assert "cannot support" in caplog.text
    assert not model.validation["target"]["supported"]
    assert set(model.predict(TEXTS)) == {expected_label}


def test_target_duplicates_within_a_group_add_no_evidence():
    texts, labels = corpora.make_single_label_corpus(30)
    model = longfold.train(texts * 30, labels * 30, group=texts * 30, target="precision=0.99")
    assert not model.validation["target"]["supported"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "precision=98"}, "below 1"),
        ({"target": "accuracy"}, "precision=0.98"),
        ({"target": "recall=0.9"}, "requires `positive`"),
        ({"target": "recall=0.9", "positive": "moon"}, "no class 'moon'"),
        ({"positive": "space"}, "`positive` requires `target`"),
    ],
)
def test_target_invalid_raises_input_error(options, cause):
    with pytest.raises(InputError, match=cause):
        longfold.train(*corpora.make_noisy_corpus(40), **options)


def test_cli_threshold_names_its_class(cli, write_csv):
    longfold.train(*corpora.make_noisy_corpus(200)).save("model")
    write_csv("new.csv", text=TEXTS[:50])
    assert "Giving 'space'" in cli("predict", "model", "new.csv", "--threshold", 0.3).err
    output = cli("predict", "model", "new.csv", "--threshold", 0, "--positive", "garden")
    assert "Giving 'garden'" in output.err
    predicted = [row["prediction"] for row in csv.DictReader(io.StringIO(output.out))]
    assert np.unique(predicted).tolist() == ["garden"]
