"""Measure frozen encoders: speed against sentence-transformers, and a hybrid's start-up."""

import os

import numpy as np
from support.harness import (
    RESULTS_DIRECTORY,
    get_directory_bytes,
    parse_corpora,
    publish_table,
    run_cached,
    sample_split,
    time_call,
)
from support.timing import LONGFOLD_COMMAND, measure_median_seconds

import longfold
from longfold.engines.recipes import ENGLISH_ENCODERS

WORK_DIRECTORY = RESULTS_DIRECTORY / "encoding"
DOCUMENT_COUNT, REPEAT_COUNT = 60, 3
HYBRID_TRAIN_SIZE = 40


def measure_encoding(name, corpus):
    """Return both libraries' tokens per second on the same windows, and their mean cosine."""
    from sentence_transformers import SentenceTransformer

    texts, _ = sample_split(corpus, "train", DOCUMENT_COUNT)
    encoder, peer = longfold.load_encoder(name), SentenceTransformer(name, device="cpu")
    prompt, segments = "query: " * ("e5" in name), encoder.embed_segments(texts)
    windows = [
        text[start:end]
        for text, (spans, _) in zip(texts, segments, strict=True)
        for start, end in spans
    ]
    token_count = sum(len(peer.tokenizer(prompt + window)["input_ids"]) for window in windows)
    times, peer_times = [], []
    for _ in range(REPEAT_COUNT):
        times.append(time_call(encoder.embed, texts)[1])
        peer_vectors, seconds = time_call(
            peer.encode, windows, prompt=prompt, normalize_embeddings=True
        )
        peer_times.append(seconds)
    vectors = np.concatenate([vectors for _, vectors in segments])
    cosines = (vectors * peer_vectors).sum(axis=1) / np.linalg.norm(vectors, axis=1)
    return [token_count / min(times), token_count / min(peer_times), float(cosines.mean())]


def publish_encoding(corpus):
    rows = []
    for name in ENGLISH_ENCODERS:
        short_name = name.partition("/")[2]
        key = f"encoding/{short_name}"
        rate, peer_rate, cosine = run_cached(key, measure_encoding, name, corpus)
        rates = f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.2f}×"
        rows.append([short_name, *rates, f"{cosine:.3f}"])
    header = ["encoder", "longfold, tokens/s", "sentence-transformers", "ratio", "mean cosine"]
    publish_table("encoding", header, rows)


def measure_hybrid(precision, corpus):
    """Return the model's MB, and the seconds of a `predict` process that runs the encoder."""
    size = HYBRID_TRAIN_SIZE
    texts, labels = sample_split(corpus, "train", size + 200)
    model = longfold.train(texts[:size], labels[:size], "hybrid", set={"precision": precision})
    model_directory, document_path = WORK_DIRECTORY / precision, WORK_DIRECTORY / "review.txt"
    model.save(model_directory)
    escalated_text = next(text for text in texts[size:] if model.explain(text).escalated)
    document_path.write_text(escalated_text, "utf-8")
    command = *LONGFOLD_COMMAND, "predict", model_directory, document_path
    return [get_directory_bytes(model_directory) / 1e6, measure_median_seconds(3, *command)]


def publish_hybrid(corpus):
    rows = []
    for precision in ("int8", "float32"):
        key = f"encoding/hybrid-{precision}"
        megabytes, seconds = run_cached(key, measure_hybrid, precision, corpus)
        rows.append([precision, f"{megabytes:.0f}", f"{seconds:.2f}"])
    publish_table("hybrid", ["precision", "model, MB", "`longfold predict`, s"], rows)


def main():
    (corpus,) = parse_corpora(__doc__, "imdb")
    os.environ["LONGFOLD_CACHE_GB"] = "0"
    publish_encoding(corpus)
    publish_hybrid(corpus)


if __name__ == "__main__":
    main()
