import csv
import io
import json
import pickle
import random

import corpora
import numpy as np
import pytest
from scipy.sparse import csr_array
from servers import run_server
from sklearn.metrics import f1_score

import longfold
from longfold.engines.sparse.pooling import LinearModel
from longfold.errors import InputError
from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary_overlap import measure_overlap

CLASS_COUNT = 240


def make_corpus(count, is_multilabel, seed=0, classes=CLASS_COUNT):
    """Each class has three unique words and shares one with its neighbours."""
    rng, texts, labels = random.Random(seed), [], []
    for row in range(count):
        row_labels = sorted(
            {row % classes, *rng.sample(range(classes), rng.randint(0, 2) * is_multilabel)}
        )
        cues = [
            [f"{n}q{rng.randrange(3)}", f"{n}q{rng.randrange(3)}", f"{n // 4}z"] for n in row_labels
        ]
        texts.append(" ".join(corpora.make_sentence(rng, words) for words in [*cues, []]))
        labels.append(row_labels if is_multilabel else row_labels[0])
    return texts, labels


@pytest.fixture(scope="module", params=[False, True], ids=["multiclass", "multilabel"])
def is_multilabel(request):
    return request.param


@pytest.fixture(scope="module")
def extreme_model(is_multilabel):
    return longfold.train(*make_corpus(10 * CLASS_COUNT, is_multilabel))


def test_fit_is_accurate_and_estimate_is_not_optimistic(extreme_model, is_multilabel):
    metrics = extreme_model.evaluate(*make_corpus(500, is_multilabel, seed=1))
    assert extreme_model.task.top_k == 100
    assert metrics["micro_f1"] > 0.93
    assert 0.8 < extreme_model.validation["micro_f1"] <= metrics["micro_f1"] + 0.01


def test_fit_with_class_of_empty_texts_gives_finite_scores():
    texts, labels = make_corpus(3 * CLASS_COUNT, is_multilabel=True)
    model = longfold.train([*texts, "", "?"], [*labels, [CLASS_COUNT], [CLASS_COUNT + 1]])
    assert np.isfinite(model.predict_proba(texts[:5])).all()
    assert model.predict(texts[:5]) == labels[:5]


@pytest.mark.parametrize("padding", [0, 30], ids=["short texts", "longer texts"])
def test_fit_with_one_text_per_class_predicts_it(padding):
    """No held-out document then has its class in its top k, so the stacker gets none."""
    labels = [f"class{number}" for number in range(500)] * 2
    texts = [f"{label} is the subject" + " and so it goes" * padding for label in labels]
    model = longfold.train(texts, labels)
    assert model.validation["method"] is None
    assert np.isfinite(model.predict_proba(texts)).all()
    if not padding:  # Among longer texts, so rare a word is not kept.
        assert model.predict(texts) == labels


def test_frequent_classes_beside_150_rare_ones_lose_no_accuracy():
    def make_reviews(count):
        labels = rng.integers(2, size=count)
        texts = [" ".join(f"w{n}" for n in rng.choice(2000, 80, p=rates[y])) for y in labels]
        return texts, labels.tolist()

    rng = np.random.default_rng(0)
    rates = np.exp(0.2 * rng.normal(size=(2, 2000))) / np.arange(20, 2020)
    rates /= rates.sum(axis=1, keepdims=True)
    (texts, labels), test = make_reviews(1500), make_reviews(2000)
    expected = longfold.train(texts, labels).evaluate(*test)["accuracy"]
    rare_labels = list(range(2, 152)) * 3
    rare_texts = [f"{label}a {label}b {row}c" for row, label in enumerate(rare_labels)]
    model = longfold.train(texts + rare_texts, labels + rare_labels)
    assert model.evaluate(*test)["accuracy"] > expected - 0.01
    assert model.predict(["7a 7b"]) == [7]


def test_estimate_on_random_labels_is_chance():
    texts, labels = make_corpus(8 * CLASS_COUNT, is_multilabel=False)
    random.Random(0).shuffle(labels)
    assert longfold.train(texts, labels).validation["precision_at_5"] * 5 < 2 * 5 / CLASS_COUNT


def test_evaluate_matches_metrics_of_dense_predictions(extreme_model, is_multilabel):
    texts, labels = make_corpus(300, is_multilabel, seed=2, classes=CLASS_COUNT + 20)
    texts = [text[: 40 + row] for row, text in enumerate(texts)]
    metrics, probabilities = (
        extreme_model.evaluate(texts, labels),
        extreme_model.predict_proba(texts),
    )
    predictions = extreme_model.predict(texts)

    def to_indicator_matrix(values):
        return np.array([np.isin(np.arange(CLASS_COUNT + 20), row_labels) for row_labels in values])

    y_true, ranked = to_indicator_matrix(labels), np.argsort(-probabilities, axis=1, kind="stable")
    assert metrics["accuracy"] == np.mean(
        [a == b for a, b in zip(predictions, labels, strict=True)]
    )
    assert metrics["micro_f1"] == pytest.approx(
        f1_score(y_true, to_indicator_matrix(predictions), average="micro")
    )
    for rank in (1, 3, 5):
        hits = np.take_along_axis(y_true, ranked[:, :rank], axis=1)
        assert metrics[f"precision_at_{rank}"] == pytest.approx(hits.mean())


def test_scores_after_saving_match_in_any_batch(extreme_model, is_multilabel, tmp_path):
    texts = [*make_corpus(30, is_multilabel, seed=3)[0], "", "unheard of"]
    extreme_model.save(tmp_path)
    together = extreme_model.predict_proba(texts)
    assert together.shape == (32, CLASS_COUNT)
    assert together[30] == pytest.approx(extreme_model.decision_rule.priors)
    for copy in (longfold.load(tmp_path), pickle.loads(pickle.dumps(extreme_model))):
        alone = np.vstack([copy.predictions([text]).probabilities for text in texts])
        np.testing.assert_allclose(alone, together, atol=1e-6)
    assert extreme_model.predictions(texts).unfamiliar[-2:].all()
    assert extreme_model.predict([]) == []


def test_fit_with_more_threads_gives_same_model(extreme_model, is_multilabel, monkeypatch):
    monkeypatch.setenv("LONGFOLD_THREADS", "3")
    retrained = longfold.train(*make_corpus(10 * CLASS_COUNT, is_multilabel))
    for name, array in extreme_model.engine.state_dict().items():
        np.testing.assert_array_equal(retrained.engine.state_dict()[name], array)


def test_inverted_index_scores_match_dense_pools(extreme_model, is_multilabel):
    engine, index = extreme_model.engine, extreme_model.engine.index
    texts = as_texts(make_corpus(20, is_multilabel, seed=4)[0])
    features, _ = measure_overlap(engine.vocabulary, tokenize(texts, 8, 60, stems=True))
    weights = csr_array((index.weights, index.class_ids, index.offsets)).toarray()
    linear = LinearModel.from_weights(
        index.idf_squared[:-1], weights, np.zeros(CLASS_COUNT), index.segment_norm_floor
    )
    pools = linear.compute_pools(features, True)
    expected = np.tensordot(engine.pool_weights, pools[:6], 1) + engine.biases
    np.testing.assert_allclose(engine.score(texts).logits, expected, atol=1e-3)


def test_explain_and_threshold_accept_class_outside_top_k(extreme_model, is_multilabel):
    text = "Many said 7q0 and 7q1 near 1z after some place today. The and of with some."
    explanation = extreme_model.explain(text)
    assert (explanation.label, explanation.candidates[0].label) == (7, 7)
    assert explanation.words[0].text.startswith("7q")
    unlisted = int(extreme_model.predict_proba([text])[0].argmin())
    assert extreme_model.explain(text, unlisted).score < 0 < explanation.score
    prediction = extreme_model.predict([text], positive=unlisted, threshold=0)[0]
    assert prediction == (sorted([7, unlisted]) if is_multilabel else unlisted)
    logit_weights = np.eye(CLASS_COUNT)[7]
    attributions = extreme_model.engine.compute_attributions(as_texts([text]), logit_weights)
    logit = extreme_model.engine.score(as_texts([text])).logits[0, 7]
    assert attributions.word_weights.sum() == pytest.approx(
        logit - extreme_model.engine.biases[7], abs=1e-3
    )


def test_train_with_valid_target_and_report_is_consistent(is_multilabel, tmp_path):
    texts, labels = make_corpus(4 * CLASS_COUNT, is_multilabel)
    valid, report_path = (
        make_corpus(300, is_multilabel, seed=5, classes=CLASS_COUNT + 5),
        tmp_path / "report_path.html",
    )
    model = longfold.train(texts, labels, valid=valid, target="precision=0.6", report=report_path)
    metrics = model.evaluate(*valid, against=model, report=report_path)
    assert metrics["micro_f1"] == pytest.approx(model.validation["micro_f1"], abs=0.02)
    assert (metrics["against"]["difference"], report_path.exists()) == (0, True)
    dated = longfold.train(
        texts, labels, split_by=range(len(texts)), target="recall=0.9", positive=200
    )
    assert 200 in np.ravel(dated.predict(["7q0 7q1 7q2 and the 1z of some"])[0])


def test_top_k_in_python_cli_and_http_is_equal(extreme_model, model, cli, write_csv):
    for trained, texts in (
        (extreme_model, make_corpus(2, False)[0]),
        (model, corpora.make_single_label_corpus(2)[0]),
    ):
        trained.save("model")
        ranked, probabilities = (
            trained.predictions([*texts, ""]).top(4),
            trained.predict_proba(texts),
        )
        best = np.argsort(-probabilities[0], kind="stable")[:4]
        assert ranked[0] == [(trained.classes[index], probabilities[0, index]) for index in best]
        assert ranked[2] == []
        source = write_csv("new.csv", text=[*texts, " "])
        rows = list(csv.DictReader(io.StringIO(cli("predict", "model", source, "--top", 4).out)))
        assert rows[0]["top_2"] == str(ranked[0][1][0])
        assert float(rows[0]["top_2_score"]) == pytest.approx(ranked[0][1][1], abs=1e-4)
        assert cli("predict", "model", source, "--top", 4, "-o", "new.parquet").status == 0
        assert "whole number" in cli("predict", "model", source, "--top", 0).err
        with run_server(trained) as client:
            response = client.post("/predict", json={"texts": texts, "top": 4}).json()
        served = response["predictions"][0]["top"]
        assert [(row["label"], row["score"]) for row in served] == ranked[0]
    with pytest.raises(InputError, match="from 1 to 100"):
        extreme_model.predictions(texts).top(101)


def test_model_with_12000_labels_is_small_and_rejects_dense_commands(cli, write_csv):
    count, label_count = 1200, 10
    labels = [list(range(row * label_count, (row + 1) * label_count)) for row in range(count)] * 2
    texts = [
        f"{row_labels[0]}a {row_labels[0]}b {row_labels[0]}a {row_labels[0]}b {row}c"
        for row, row_labels in enumerate(labels)
    ]
    model = longfold.train(texts, labels)
    assert (
        sum(array.nbytes for array in model.engine.state_dict().values())
        < 200 * count * label_count
    )
    assert model.predict(["70a 70b 70a"]) == [labels[7]]

    model.save("model")
    data = write_csv("data.csv", text=texts, labels=list(map(json.dumps, labels)))
    output = cli("evaluate", "model", data).out
    assert "Precision at 1, 3, 5 100.0%, 100.0%, 100.0%" in output
    assert "25 largest of 12,000." in output
    for arguments in (
        ["audit", data],
        ["train", data, "-o", "other", "--recipe", "hybrid"],
        ["train", data, "-o", "other", "--report", "report_path.html"],
        ["evaluate", "model", data, "--report", "report_path.html"],
        ["predict", "model", data, "--scores"],
    ):
        outcome = cli(*arguments)
        assert (outcome.status, "The limit is 10,000" in outcome.err) == (2, True), arguments
