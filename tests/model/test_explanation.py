import json
import random
import re

import corpora
import pytest

import longfold


def test_explain_empty_text_has_no_prediction(cli, model, model_directory, write_csv):
    data = write_csv("data.csv", text=["Rocket", " "], number=[1, 2])
    assert (
        "2: no prediction, because the text is empty" in cli("explain", model_directory, data).out
    )
    _, empty = json.loads(cli("explain", model_directory, data, "--json").out)
    assert (empty["prediction"], empty["confidence"], empty["candidates"]) == (None, None, [])
    assert "no prediction" in model.explain("")._repr_html_()


def test_explain_candidates_are_prediction_then_runners_up(model):
    text = "The rocket, the comet and the galaxy, with a violin."
    candidates = model.explain(text).candidates
    assert [(candidate.label, candidate.chosen) for candidate in candidates] == [
        ("space", True),
        ("music", False),
        ("garden", False),
    ]
    probabilities = sorted(model.predict_proba([text])[0], reverse=True)
    assert [candidate.probability for candidate in candidates] == pytest.approx(probabilities)


def test_verdict_multilabel_shows_each_probability():
    model = longfold.train(*corpora.make_multilabel_corpus(150))
    verdict = model.explain(corpora.make_document(random.Random(1), ["music", "space"])).verdict()
    assert sorted(re.findall(r"(\w+) \([\d.]+%\)", verdict)) == ["music", "space"]


def test_explain_regression_prints_rounded_score(cli, write_csv):
    rng = random.Random(0)
    counts = [rng.randint(0, 15) for _ in range(100)]
    texts = [corpora.make_sentence(rng, ["rocket"] * n + ["roses"] * (15 - n)) for n in counts]
    longfold.train(texts, [n / 10_000 for n in counts], ordinal=True).save("model")
    stdout = cli("explain", "model", write_csv("data.csv", text=texts[:1])).out
    assert re.match(r"Document 1: 0\.0+[1-9]\d{0,3}\n", stdout)
    assert float(re.search(r"Words \w+: \w+ (\S+?)[,\n]", stdout)[1]) != 0
