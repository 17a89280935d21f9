import math
import random
import subprocess
import sys
import time

import corpora
import encoders
import numpy as np
import pytest
import torch

import longfold
from longfold.engines.neural.finetuning import fit_passage_attention, make_passage_examples
from longfold.engines.passage_attention import tokenize_passages
from longfold.engines.protocols import Corpus, FitContext
from longfold.engines.recipes import get_recipe
from longfold.neural import trainer
from longfold.neural.loading import load_torch_encoder
from longfold.neural.optimizers import ScheduledOptimizer
from longfold.ragged import Ragged, lengths_to_offsets
from longfold.tasks.task import MulticlassTask
from longfold.text.columns import as_texts
from longfold.text.passages import split_passages

CLASSES = "garden", "space"
SETTINGS = {"window": 40, "encoder_learning_rate": 0.003, "learning_rate": 0.01, "steps": 60}


def make_documents(count, seed=0, sentence_count=8):
    """Return texts with one cue sentence each, their labels, and that sentence's span."""
    rng, texts, labels, spans = random.Random(seed), [], [], []
    for index in range(count):
        label = CLASSES[index % 2]
        lines = [" ".join(rng.choices(corpora.FILLER, k=20)) + "." for _ in range(sentence_count)]
        cue = " ".join(rng.choices(corpora.TOPICS[label], k=14)) + "."
        lines.insert(rng.randrange(sentence_count), cue)
        texts.append("\n\n".join(line.capitalize() for line in lines))
        start = texts[-1].lower().index(cue)
        labels.append(label)
        spans.append([{"label": label, "start": start, "end": start + len(cue)}])
    return texts, labels, spans


def make_corpus(texts, labels, spans=None):
    y_true, ids = np.array(labels)[:, None] == CLASSES, np.arange(len(texts))
    if spans is not None:
        rows = [(CLASSES.index(s["label"]), s["start"], s["end"]) for row in spans for s in row]
        spans = Ragged(np.array(rows), lengths_to_offsets(list(map(len, spans))))
    return Corpus(as_texts(texts), y_true, ids, ids, ids, spans=spans)


def fit_network(encoder, corpus, deadline=math.inf, **settings):
    recipe = get_recipe("finetune", SETTINGS | {"encoder": encoder} | settings)
    context = FitContext(MulticlassTask(CLASSES), corpus, None, seed=0, deadline=deadline)
    return fit_passage_attention(recipe, context)


@pytest.fixture(scope="module")
def tokenizer(tiny_encoder):
    settings = get_recipe("finetune", {"encoder": tiny_encoder, "window": 40}).encoding
    return load_torch_encoder(settings)[1]


@pytest.mark.parametrize("has_spans", [False, True])
def test_network_learns_labels_and_locates_cue_passage(tiny_encoder, has_spans):
    texts, labels, spans = make_documents(80)
    corpus = make_corpus(texts, labels, spans if has_spans else None)
    engine, _ = fit_network(tiny_encoder, corpus, max_windows=3 if has_spans else 16)
    texts, labels, spans = make_documents(20, seed=1, sentence_count=30)
    assert [CLASSES[i] for i in engine.score(as_texts(texts)).logits.argmax(axis=1)] == labels
    passages = split_passages(as_texts(texts))
    scores = Ragged(engine.score_passages(passages), passages.offsets)
    for row, (span,) in enumerate(spans):
        top = passages.offsets[row] + scores[row][:, CLASSES.index(span["label"])].argmax()
        assert passages.spans[top].tolist() == [span["start"], span["end"]]


@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
def test_inference_equals_training_network_and_attributions_add_up(
    model_type, tmp_path, monkeypatch
):
    def fit(self, examples, *arguments, fit=trainer.Trainer.fit, **options):
        fit(self, examples, *arguments, **options)
        networks.append(self.network)

    networks = []
    monkeypatch.setattr(trainer.Trainer, "fit", fit)
    corpus = make_corpus(*make_documents(20))
    engine, _ = fit_network(encoders.make_encoder(model_type, tmp_path), corpus, steps=10)
    with torch.no_grad():
        examples = make_passage_examples(corpus, engine.encoder.tokenizer, 16, 0)
        expected = networks[0](examples).logits.cpu().numpy()
    np.testing.assert_allclose(engine.score(corpus.texts).logits, expected, atol=1e-3)
    logit_weights = np.array([1.0, -1.0])
    attributions = engine.compute_attributions(corpus.texts.get_slice(slice(0, 1)), logit_weights)
    total = attributions.segment_weights.sum() + engine.head.document_bias @ logit_weights
    assert total == pytest.approx(expected[0] @ logit_weights, abs=1e-3)


def test_tokenize_passages_assigns_tokens_within_own_document(tokenizer):
    texts = [
        "  " + make_documents(1)[0][0],
        "",
        "é " * 300 + "\n\nThe " + "orbit " * 20,
        " \n",
        "the",
    ]
    batch = tokenize_passages(tokenizer, as_texts(texts))
    for index, (start, end) in enumerate(batch.passages.spans):
        text = texts[batch.passages.document_indices[index]][start:end]
        expected = tokenizer.tokenizer.encode(text, add_special_tokens=False).ids
        assert batch.windows.segments.data[batch.passage_ids == index].tolist() == expected


def test_training_batch_samples_windows_and_keeps_marked_ones(tokenizer):
    corpus = make_corpus(*make_documents(6, sentence_count=40))
    examples, distinct_batches = make_passage_examples(corpus, tokenizer, 4, 0), set()
    for step in range(5):
        batch = examples.make_training_batch(np.arange(6), step)
        assert np.diff(batch.tokens.documents).tolist() == [4] * 6
        marked = np.flatnonzero((batch.passage_targets.data > 0).any(axis=1))
        assert np.isin(batch.get_passage_ids(), marked).sum() == 6 * 15
        distinct_batches.add(batch.tokens.segments.data.tobytes())
    assert len(distinct_batches) == 5


def test_max_tokens_limits_tokens_trained_on(tiny_encoder, monkeypatch):
    def compute_gradients(self, module, batch, scale, original=trainer.Trainer._compute_gradients):
        token_counts.append(len(batch.tokens.segments.data))
        return original(self, module, batch, scale)

    token_counts = []
    monkeypatch.setattr(trainer.Trainer, "_compute_gradients", compute_gradients)
    fit_network(tiny_encoder, make_corpus(*make_documents(80)), steps=0, max_tokens=8000)
    assert 6000 < sum(token_counts) < 10_000


def test_deadline_without_time_to_train_raises_timeout_error(tiny_encoder):
    with pytest.raises(TimeoutError):
        fit_network(tiny_encoder, make_corpus(*make_documents(20)), time.monotonic() + 1)


def test_resume_equals_uninterrupted_run(tiny_encoder, tmp_path, monkeypatch):
    def train(**options):
        settings = SETTINGS | {"steps": 8, "max_windows": 2}
        return longfold.train(
            texts, labels, "finetune", encoder=tiny_encoder, set=settings, **options
        )

    def step(self, progress, step_fraction, step=ScheduledOptimizer.step):
        if progress >= 0.5:
            raise SystemExit
        step(self, progress, step_fraction)

    texts, labels, _ = make_documents(40)
    with monkeypatch.context() as patch:
        patch.setattr(ScheduledOptimizer, "step", step)
        patch.setattr(trainer, "_CHECKPOINT_SECONDS", 0)
        with pytest.raises(SystemExit):
            train(checkpoint=tmp_path)
    resumed = train(checkpoint=tmp_path, resume=True)
    np.testing.assert_array_equal(resumed.embed(texts), train().embed(texts))


def test_saved_model_locates_on_cpu_without_torch(tiny_encoder, tmp_path):
    texts, labels, spans = make_documents(120)
    model = longfold.train(
        texts, labels, "finetune", spans=spans, encoder=tiny_encoder, set=SETTINGS
    )
    assert model.validation["method"] == "held-out"
    model.save(tmp_path)
    (text,), _, ((span,),) = make_documents(1, seed=2)
    script = (
        "import sys; sys.modules['torch'] = None; import longfold; "
        "print(longfold.load(sys.argv[1], device='cpu').locate([sys.argv[2]])[0].start)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path, text], text=True)
    assert int(output) == span["start"]
    best = max(model.explain(text).passages, key=lambda passage: passage.weight)
    assert (best.start, best.end) == (span["start"], span["end"])
