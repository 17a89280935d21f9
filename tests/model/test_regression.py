import csv
import io
import random

import corpora
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

import longfold
from longfold import InputError
from longfold.tasks.inference import infer_task

WORDS = {"garden": "low", "music": "high", "space": "medium"}


def make_scored_texts(count, seed=0):
    """A text's score is the share of its cues that are about space."""
    rng, texts, scores = random.Random(seed), [], []
    for _ in range(count):
        fraction = rng.random()
        cues = ["rocket" if rng.random() < fraction else "roses" for _ in range(12)]
        texts.append(" ".join(corpora.make_sentence(rng, cues[start::3]) for start in range(3)))
        scores.append(round(fraction, 3))
    return texts, scores


@pytest.mark.parametrize("recipe", ["fast", "hft"])
def test_regression_is_learned_saved_and_explained(recipe, tmp_path):
    longfold.train(*make_scored_texts(600), recipe, ordinal=True).save(tmp_path)
    model, (texts, scores) = longfold.load(tmp_path), make_scored_texts(200, seed=1)
    predictions, metrics = (
        model.predictions(texts),
        model.evaluate(texts, scores, report=tmp_path / "a.html"),
    )
    assert predictions.labels == predictions.expected_rating.tolist()
    assert metrics["r_squared"] == pytest.approx(r2_score(scores, predictions.labels))
    assert metrics["r_squared"] > 0.6
    assert metrics["mean_absolute_error"] < 0.65 * metrics["baseline_error"]
    np.testing.assert_allclose(predictions.probabilities.sum(axis=1), 1)
    assert model.predict([""]) == [None]
    explanation = model.explain(texts[int(np.argsort(scores)[100])])
    weights = {word.text: word.weight for word in explanation.words}
    assert explanation.score == explanation.prediction
    assert weights["rocket"] > weights["roses"]


def test_cli_regression_leads_with_error_and_suggests_ordinal(cli, write_csv):
    texts, scores = make_scored_texts(400)
    write_csv("data.csv", text=texts, label=[round(score, 2) for score in scores])
    assert "--ordinal" in cli("train", "data.csv", "-o", "classes").err
    stdout = cli("train", "data.csv", "-o", "model", "--ordinal").out
    assert "predicting the median" in stdout.partition("documents:\n")[2].splitlines()[0]
    assert "Accuracy" not in stdout + cli("evaluate", "model", "data.csv").out
    assert cli("predict", "model", "data.csv", "-o", "out.parquet").status == 0
    assert (
        "scores" in cli("predict", "model", "data.csv", "--threshold", 0.5, "--positive", "x").err
    )
    with pytest.raises(InputError, match="ordinal"):
        longfold.train(texts, np.linspace(0, 1, 400))


@given(st.lists(st.integers(-50, 50), min_size=12, unique=True), st.integers(0, 300), st.booleans())
def test_infer_task_regression_bins_are_nonempty_and_distinct(values, ties, at_top):
    scores = [1e6 + value / 7 for value in [*values, *[(max if at_top else min)(values)] * ties]]
    task = infer_task(scores, ordinal=True)
    assert task.encode_labels(scores).matrix.any(axis=0).all()
    assert len(set(task.classes)) == len(task.classes) > 1


def test_cli_ordinal_words_follow_declared_order(cli, write_csv):
    texts, topics = corpora.make_single_label_corpus(90)
    write_csv("data.csv", text=texts, label=[WORDS[topic].title() for topic in topics])
    scale = "none,low,medium,high"
    assert "'none'" in cli("train", "data.csv", "-o", "model", "--ordinal", "--classes", scale).err
    assert longfold.load("model").classes == ["low", "medium", "high"]
    rows = csv.DictReader(io.StringIO(cli("predict", "model", "data.csv").out))
    ratings = {(row["prediction"], round(float(row["expected_rating"]))) for row in rows}
    assert ratings == {("low", 2), ("medium", 3), ("high", 4)}
    metrics = longfold.load("model").evaluate(texts[:2], ["none", "low"])
    assert metrics["mean_absolute_error"] == 0.5
    assert "which --classes" in cli("train", "data.csv", "-o", "model", "--classes", "low,high").err


def test_regression_estimates_reach_ends_of_range():
    def make_text(count):
        return corpora.make_sentence(rng, ["rocket"] * count + ["roses"] * (40 - count))

    rng = random.Random(0)
    counts = [min(max(round(rng.gauss(20, 7)), 0), 40) for _ in range(1000)]
    model = longfold.train(list(map(make_text, counts)), counts, ordinal=True)
    texts = [make_text(min(counts)), make_text(max(counts))]
    assert model.predict(texts) == pytest.approx([min(counts), max(counts)], abs=3)
