"""On one GPU: encoding and fine-tuning speed beside peers, and accuracy with a ten-minute budget.

Each result is saved as it is measured, so several processes can each take some of the parts.
"""

import argparse
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from support.harness import publish_table, read_spans, read_split, run_cached, sample_split

import longfold
from longfold.system.progress import use_display
from longfold.text.columns import as_texts

ENCODER = "intfloat/e5-base-v2"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DOCUMENT_COUNT = 6000 if DEVICE == "cuda" else 12  # A CPU only checks that the script runs.
WINDOW = 500
PEER_BATCH_SIZES = 128, 512, 2048
PEER_TRAINING_BATCH_SIZE = 32
CORPORA = "20news", "imdb", "ohsumed", "hyperpartisan", "yelp5", "scotus_arguments", "cuad"


def measure_seconds(function):
    """Return the time of a second call, which excludes warm-up."""
    for _ in range(2):
        start_time = time.perf_counter()
        function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - start_time


def split_windows(encoder, texts):
    windows = encoder.source.tokenizer.tokenize(as_texts(texts)).segments
    return [windows[index].tolist() for index in range(len(windows))]


def measure_encoding(corpus, window):
    """The peer gets the windows' texts already cut, since it would otherwise truncate."""
    from sentence_transformers import SentenceTransformer

    texts, _ = sample_split(corpus, "train", DOCUMENT_COUNT)
    encoder = longfold.load_encoder(ENCODER, device=DEVICE, set={"window": window})
    windows = split_windows(encoder, texts)
    token_count = sum(map(len, windows))
    seconds = measure_seconds(partial(encoder.embed, texts))
    exact = longfold.load_encoder(
        ENCODER, device=DEVICE, set={"window": window, "precision": "float32"}
    )
    vectors = (torch.from_numpy(each.embed(texts[:500])) for each in (encoder, exact))
    peer = SentenceTransformer(ENCODER, device=DEVICE)
    peer = peer.half() if DEVICE == "cuda" else peer
    window_texts = peer.tokenizer.batch_decode(windows, skip_special_tokens=True)
    peer_seconds = min(
        measure_seconds(partial(peer.encode, window_texts, batch_size=batch_size))
        for batch_size in PEER_BATCH_SIZES
    )
    return {
        "longfold": token_count / seconds,
        "peer": token_count / peer_seconds,
        "min_cosine": torch.cosine_similarity(*vectors).min().item(),
    }


def measure_peer_training(windows):
    """Return the seconds for one epoch, with the batches padded and on the device beforehand."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(ENCODER).to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    pad, size = AutoTokenizer.from_pretrained(ENCODER).pad, PEER_TRAINING_BATCH_SIZE
    batches = [
        pad({"input_ids": windows[start : start + size]}, return_tensors="pt").to(DEVICE)
        for start in range(0, len(windows), size)
    ]

    def train_epoch():
        for batch in batches:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                loss = model(**batch, labels=batch["input_ids"][:, 3] % 2).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return measure_seconds(train_epoch)


def measure_finetuning(corpus, window):
    """Time one epoch of the `finetune` recipe's training stage, with its default batches."""
    from longfold.engines.protocols import FitContext

    @contextmanager
    def record_stage(title, total):
        start_time = time.perf_counter()
        yield lambda *_: None
        seconds[title] = time.perf_counter() - start_time

    def record_split(context, split=FitContext.split_validation):
        train, valid = split(context)
        train_indices[:] = train.row_ids
        return train, valid

    seconds, train_indices = {}, []
    FitContext.split_validation = record_split
    texts, labels = (column[: 2 * DOCUMENT_COUNT] for column in read_split(corpus, "train"))
    settings = {"window": window, "epochs": 1, "min_steps": 0, "max_windows": 10**6}
    with use_display(record_stage):
        longfold.train(texts, labels, "finetune", encoder=ENCODER, device=DEVICE, set=settings)
    encoder = longfold.load_encoder(ENCODER, device=DEVICE, set={"window": window})
    windows = split_windows(encoder, [texts[index] for index in train_indices])
    sample = [windows[index] for index in np.random.default_rng(0).permutation(len(windows))[:2000]]
    return {
        "longfold": sum(map(len, windows)) / seconds["Fine-tuning"],
        "peer": sum(map(len, sample)) / measure_peer_training(sample),
    }


def measure_accuracy(corpus, options):
    """Train with `options`, and with the corpus's spans if it has any. Return test metrics."""
    start_time = time.perf_counter()
    model = longfold.train(
        *read_split(corpus, "train"), spans=read_spans(corpus, "train"), **options
    )
    seconds = time.perf_counter() - start_time
    texts, labels = read_split(corpus, "test")
    metrics = model.evaluate(texts, labels, spans=read_spans(corpus, "test"))
    evidence = metrics.get("evidence")
    score = evidence["hit_rate"] if evidence else metrics["accuracy"]
    alone = np.concatenate([model.predict_proba([text]) for text in texts[:100]])
    return {
        "score": score,
        "seconds": seconds,
        "recipe": model.recipe.name,
        "max_batch_gap": float(np.abs(alone - model.predict_proba(texts[:100])).max()),
        "tried": model.validation.get("tried"),
        "not_tried": model.validation.get("not_tried"),
    }


def publish_speed(corpus):
    rows = []
    for task, function in (("encoding", measure_encoding), ("fine-tuning", measure_finetuning)):
        result = run_cached(f"gpu/{task}-{WINDOW}", function, corpus, WINDOW)
        rates = [f"{result[name] / 1e6:.2f}" for name in ("longfold", "peer")]
        rows.append([task, *rates, f"{result['longfold'] / result['peer']:.1f}×"])
    publish_table("gpu-speed", ["task", "longfold", "peer", "ratio"], rows)


def publish_accuracy(table_name, runs):
    rows = []
    for name, corpus, options in runs:
        result = run_cached(f"gpu/{table_name}-{name}", measure_accuracy, corpus, options)
        score, minutes = f"{100 * result['score']:.1f}", f"{result['seconds'] / 60:.1f}"
        rows.append([corpus.name, f"`{result['recipe']}`", score, minutes])
    publish_table(f"gpu-{table_name}", ["corpus", "recipe", "test score, %", "minutes"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds NAME/train.parquet and NAME/test.parquet")
    parser.add_argument("parts", nargs="*", default=["speed", "paper", *CORPORA])
    arguments = parser.parse_args()
    news = arguments.data / "20news"
    if "speed" in arguments.parts:
        publish_speed(news)
    if "paper" in arguments.parts:
        publish_accuracy(
            "paper",
            [(name, news, {"recipe": name, "paper": True}) for name in ("tobert", "robert")],
        )
    if corpora := [name for name in CORPORA if name in arguments.parts]:
        publish_accuracy(
            "budget", [(name, arguments.data / name, {"budget": "10m"}) for name in corpora]
        )
