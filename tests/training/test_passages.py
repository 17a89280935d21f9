import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

import longfold
from longfold.engines.sparse.passage_scoring import PassageFeaturizer, score_rows
from longfold.text.columns import as_texts
from longfold.text.passages import split_passages
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "leases.py"))


def make_leases(count, seed):
    rng = random.Random(seed)
    leases = [EXAMPLE["make_lease"](rng) for _ in range(count)]
    spans = [lease["spans"] for lease in leases]
    labels = [sorted(span["label"] for span in row) for row in spans]
    return [lease["text"] for lease in leases], labels, spans


TEXTS, LABELS, SPANS = make_leases(90, seed=0)
TEST_TEXTS, TEST_LABELS, TEST_SPANS = make_leases(20, seed=1)


def compute_hit_rate(model, texts=TEST_TEXTS, span_lists=TEST_SPANS):
    hits = []
    for text, spans in zip(texts, span_lists, strict=True):
        for span in spans:
            (passage,) = model.locate([text], span["label"])
            hits.append(text[span["start"] : span["end"]] in passage.text)
    return np.mean(hits)


@pytest.fixture(scope="module")
def span_model():
    return longfold.train(TEXTS, None, spans=SPANS)


def test_train_spans_only_learns_labels_and_passages(span_model):
    assert span_model.predict(TEST_TEXTS) == TEST_LABELS
    assert compute_hit_rate(span_model) == 1
    evidence = span_model.validation["evidence"]
    assert evidence["queries"] == sum(map(len, SPANS))
    assert evidence["hit_rate"] > 0.95


def test_train_random_spans_estimate_is_at_chance():
    rng = random.Random(0)
    texts = [". ".join(make_random_sentence(rng) for _ in range(20)) for _ in range(60)]
    starts = [rng.randrange(len(text) - 9) for text in texts]
    spans = [[{"label": "ab"[start % 2], "start": start, "end": start + 9}] for start in starts]
    model = longfold.train(texts, None, spans=spans)
    assert compute_hit_rate(model, texts, spans) > 0.7  # It memorizes its training documents.
    assert model.validation["evidence"]["hit_rate"] < 0.2


def make_random_sentence(rng):
    return " ".join(f"W{rng.randrange(3000)}" for _ in range(20))


def test_train_without_spans_locates_clauses():
    model = longfold.train(TEXTS, LABELS)
    assert model.engine.passage_stage.changes_logits
    assert "evidence" not in model.validation
    assert compute_hit_rate(model) > 0.9


def test_train_class_description_selects_passage_if_labels_cannot():
    texts = [text for text, labels in zip(TEXTS, LABELS, strict=True) if "Pets" in labels]
    classes = {"a": "a dog, cats or another animal or pet", "b": "other"}
    labels = [["a", "b"] if index % 2 else ["a"] for index in range(len(texts))]
    model = longfold.train(texts, labels, classes=classes)
    pets = [
        [span | {"label": "a"} for span in row if span["label"] == "Pets"] for row in TEST_SPANS
    ]
    assert compute_hit_rate(model, span_lists=pets) == 1


def test_train_few_annotated_documents_does_not_treat_others_as_negative():
    model = longfold.train(TEXTS, LABELS, spans=[*SPANS[:10], *[None] * 40, *[[]] * 40])
    assert compute_hit_rate(model) > 0.9


def test_train_short_single_label_documents_skips_passage_stage(model):
    assert model.engine.passage_stage is None


def test_train_diffuse_evidence_discards_passage_stage():
    rng, labels = random.Random(0), [0, 1] * 60
    texts = [
        ". ".join(
            " ".join(f"W{int(rng.triangular(0, 300, 130 + 40 * label))}" for _ in range(20))
            for _ in range(90)
        )
        for label in labels
    ]
    assert longfold.train(texts, labels).engine.passage_stage is None


def test_train_single_label_spans_of_one_class_predicts_both():
    labels = ["Pets" if "Pets" in row else "none" for row in LABELS]
    spans = [[span for span in row if span["label"] == "Pets"] for row in SPANS]
    model = longfold.Classifier().fit(TEXTS, labels, spans=spans).model_
    assert model.predict(TEST_TEXTS) == ["Pets" if "Pets" in row else "none" for row in TEST_LABELS]


@pytest.mark.parametrize("suffix", ["", " 犬は飼えません。"])
def test_explain_span_model_is_additive_and_ranks_located_passage_first(span_model, suffix):
    baselines = []
    for text, labels in zip(TEST_TEXTS, TEST_LABELS, strict=True):
        explanation = span_model.explain(text + suffix, "Pets")
        total = sum(passage.weight for passage in explanation.passages)
        assert sum(word.weight for word in explanation.words) == pytest.approx(total, abs=1e-6)
        logit_weights = np.array(span_model.classes) == "Pets"
        document = as_texts([text + suffix])
        attributions = span_model.engine.compute_attributions(document, logit_weights * 1.0)
        logit = span_model.engine.score(document).logits[0] @ logit_weights
        baselines.append(logit - attributions.segment_weights.sum())
        if "Pets" in labels:
            top = max(explanation.passages, key=lambda passage: passage.weight)
            assert top.text == span_model.locate([text + suffix], "Pets")[0].text
    assert np.ptp(baselines) < 1e-3  # Only the biases are left over.


def test_span_model_saved_and_batched_gives_same_results(span_model, tmp_path):
    span_model.save(tmp_path)
    loaded, texts = longfold.load(tmp_path), ["", *TEST_TEXTS, " ", "?"]
    assert loaded.locate(texts, top=2) == span_model.locate(texts, top=2)
    apart = np.concatenate([loaded.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(apart, span_model.predict_proba(texts), atol=1e-6)


def test_score_rows_with_context_matches_numpy(span_model):
    stage, passages = span_model.engine.passage_stage, split_passages(as_texts(TEST_TEXTS[:2]))
    vocabulary, table = stage.featurizer.vocabulary, stage.linear.table
    rows = PassageFeaturizer(vocabulary, False).featurize(passages.texts, passages.offsets)
    own = np.zeros((len(rows), len(vocabulary)))
    for index in range(len(rows)):
        own[index, rows[index] >> COUNT_BITS] = SUBLINEAR_TF[rows[index] & MAX_COUNT]
    same_document = passages.document_indices[:, None] == passages.document_indices
    unigrams = own[:, : vocabulary.unigram_count]
    context = [(np.eye(len(own), k=shift) * same_document) @ unigrams for shift in (-1, 1)]
    features = np.hstack([own, *context])
    weights = table[: features.shape[1]]
    expected = features @ weights[:, 1:] / np.sqrt(features**2 @ weights[:, :1])
    scores = score_rows(stage.linear, stage.featurizer.featurize(passages.texts, passages.offsets))
    np.testing.assert_allclose(scores, expected + stage.linear.biases, atol=1e-5)


def test_train_hybrid_inherits_passage_stage(span_model, tiny_encoder):
    model = longfold.train(
        TEXTS, None, "hybrid", spans=SPANS, encoder=tiny_encoder, set={"window": 64}
    )
    located = ([p.text for p in each.locate(TEST_TEXTS, "Pets")] for each in (model, span_model))
    assert next(located) == next(located)
    assert model.validation["evidence"] == span_model.validation["evidence"]


def test_train_split_by_refits_passage_stage():
    model = longfold.train(TEXTS, None, spans=SPANS, split_by=range(len(TEXTS)))
    assert model.engine.passage_stage.featurizer.has_context
    assert compute_hit_rate(model) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": "hft"}, "hft cannot learn from `spans`"),
        ({"labels": [i / 7 for i in range(90)], "ordinal": True}, "`spans` need classes"),
        ({"labels": [None, *[["Pets"], []] * 44, []]}, "Row 2 of `spans` has the label"),
        ({"spans": SPANS[1:]}, "89 rows"),
        ({"labels": LABELS, "spans": [None] * 90}, "No labelled document has a span"),
    ],
)
def test_train_invalid_spans_raises(arguments, message):
    with pytest.raises(longfold.InputError, match=message):
        longfold.train(**{"texts": TEXTS, "labels": None, "spans": SPANS} | arguments)


def test_train_command_doccano_file_reports_counts_and_evidence(cli):
    cells = [[[span["start"], span["end"], span["label"]] for span in row] for row in SPANS]
    records = [{"text": text, "label": cell} for text, cell in zip(TEXTS, cells, strict=True)]
    records[0]["label"] = None
    Path("doccano.jsonl").write_text("\n".join(map(json.dumps, records)))
    outcome = cli("train", "doccano.jsonl", "--spans", "label", "-o", "model")
    assert outcome.status == 0, outcome.err
    empty_count = SPANS[1:].count([])
    assert f"{89 - empty_count} documents have spans, {empty_count} have none" in outcome.err
    assert "1 are not annotated" in outcome.err
    assert "hit rate" in outcome.out.lower()
    assert longfold.load("model").predict(TEST_TEXTS) == TEST_LABELS


def test_train_two_annotated_documents_keeps_prior_weights_and_gives_no_estimate():
    model = longfold.train(TEXTS[1:3], spans=SPANS[1:3])
    assert (model.engine.passage_stage.stacking[:2] > 0.4).all()
    assert "evidence" not in model.validation


def test_train_sampled_negatives_locates_clauses(monkeypatch):
    monkeypatch.setattr("longfold.engines.sparse.passage_fitting._MIN_NEGATIVES", 0)
    monkeypatch.setattr("longfold.engines.sparse.passage_scoring.BATCH_BYTES", 20_000)
    assert compute_hit_rate(longfold.train(TEXTS, spans=SPANS)) == 1


@pytest.mark.parametrize("column", ["label", "clauses"])
def test_train_command_label_studio_csv_keeps_documents_without_spans(cli, write_csv, column):
    for name, texts, span_lists in [("a.csv", TEXTS, SPANS), ("b.csv", TEST_TEXTS, TEST_SPANS)]:
        values = [[span | {"labels": [span["label"]]} for span in row] for row in span_lists]
        rows = range(len(texts))
        columns = {column: [json.dumps(row) if row else "" for row in values]}
        columns |= {"annotation_id": rows, "note": ["" if row % 7 else "check" for row in rows]}
        write_csv(name, text=texts, **columns)
    outcome = cli("train", "a.csv", "--spans", column, "--valid", "b.csv", "-o", "model")
    assert outcome.status == 0, outcome.err
    validation = longfold.load("model").validation
    assert (validation["trained_on"], validation["method"]) == (len(TEXTS), "valid")
    assert validation["micro_f1"] == 1
