"""Evidence quality and speed of `fast`, beside a scikit-learn passage SVM for each label."""

import string
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from support.harness import (
    format_percent,
    get_peak_rss_mib,
    parse_corpora,
    publish_table,
    read_spans,
    read_split,
    run_cached,
    time_call,
)
from support.timing import measure_call

import longfold
from longfold.engines.passage_ranking import evaluate_evidence
from longfold.tasks.spans import encode_spans, make_passage_targets, parse_spans, summarize_evidence
from longfold.text.columns import as_texts, decode_text
from longfold.text.passages import split_passages

CORPORA = "cuad", "contract_nli", "movie_rationales"
SCALE_FACTOR = 10
CONTEXT_WEIGHT = 0.4
HEADINGS = {
    "passages": ["hit rate", "evidence mAP", "average precision of labels"],
    "passages-speed": ["training, s", "`predict`, documents/s", "`locate`, documents/s"],
}


def read_annotated(corpus, split):
    return *read_split(corpus, split), read_spans(corpus, split)


def decode_passages(passages):
    texts = passages.texts
    return [decode_text(texts, index) for index in range(len(texts))]


class PassageSvms:
    """TF-IDF unigrams and bigrams, and a `LinearSVC` for each label, on longfold's passages."""

    def __init__(self, texts, spans, classes, has_context):
        passages = split_passages(as_texts(texts))
        encoded_spans = encode_spans(parse_spans(spans, passages.documents), classes)
        no_labels = np.zeros((len(texts), len(classes)), bool)
        targets, _ = make_passage_targets(passages, encoded_spans, no_labels)
        self.has_context = has_context
        self.vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        features = self.vectorizer.fit_transform(decode_passages(passages))
        features = self.add_context(features, passages)
        self.svms = [LinearSVC().fit(features, column) for column in targets.T]

    def add_context(self, features, passages):
        if not self.has_context:
            return features
        is_adjacent = (np.diff(passages.document_indices) == 0).astype(float)
        neighbours = sparse.diags([is_adjacent, is_adjacent], [-1, 1]) @ features
        return sparse.hstack([features, CONTEXT_WEIGHT * normalize(neighbours)], "csr")

    def score_passages(self, passages):
        features = self.add_context(self.vectorizer.transform(decode_passages(passages)), passages)
        return np.column_stack([svm.decision_function(features) for svm in self.svms])


def measure_evidence(engine, task, texts, spans):
    """Return the hit rate and mean average precision, over the labels that training had."""
    documents = as_texts(texts)
    known = [[span for span in row if span["label"] in task.classes] for row in spans]
    encoded_spans = encode_spans(parse_spans(known, documents), task.classes)
    metrics = summarize_evidence(
        evaluate_evidence(engine, task, documents, encoded_spans), task.classes
    )
    return [format_percent(metrics[key]) for key in ("hit_rate", "mean_average_precision")]


def warm_up(texts, labels, spans):
    """Load the kernels and libraries, so that neither is timed."""
    indices = np.random.default_rng(0).permutation(len(texts))[:30]
    texts, labels, spans = ([column[i] for i in indices] for column in (texts, labels, spans))
    longfold.train(texts, labels, spans=[*spans[:15], *[None] * 15]).locate(texts)


def measure_corpus(corpus):
    """Return the rows of the tables of quality and of speed."""
    texts, labels, spans = read_annotated(corpus, "train")
    test_texts, test_labels, test_spans = read_annotated(corpus, "test")
    warm_up(texts, labels, spans)
    quality, speed = [], []
    for name, training_spans in {"`fast`, labels only": None, "`fast`, spans": spans}.items():
        model, seconds = time_call(longfold.train, texts, labels, spans=training_spans)
        evidence = measure_evidence(model.engine, model.task, test_texts, test_spans)
        average_precision = model.evaluate(test_texts, test_labels)["average_precision"]
        quality.append([name, *evidence, format_percent(average_precision)])
        methods = model.predict, model.locate
        times = (measure_call(partial(method, texts)).seconds for method in methods)
        speed.append([name, f"{seconds:.1f}", *(f"{len(texts) / each:,.0f}" for each in times)])
    for name, has_context in {"scikit-learn": False, "scikit-learn, with context": True}.items():
        svms, seconds = time_call(PassageSvms, texts, spans, model.classes, has_context)
        quality.append([name, *measure_evidence(svms, model.task, test_texts, test_spans), ""])
        speed.append([name, f"{seconds:.1f}", "", ""])
    return {"passages": quality, "passages-speed": speed}


def measure_scaling(corpus, factor):
    """Train on `factor` copies of the corpus, each with its own substitution of letters."""
    texts, labels, spans = read_annotated(corpus, "train")
    warm_up(texts, labels, spans)
    rng, letters = np.random.default_rng(0), string.ascii_lowercase
    tables = [str.maketrans(letters, "".join(rng.permutation([*letters]))) for _ in range(factor)]
    texts = [text.translate(table) for table in tables for text in texts]
    model, train_seconds = time_call(longfold.train, texts, labels * factor, spans=spans * factor)
    _, locate_seconds = time_call(model.locate, texts)
    size = f"{len(texts):,}", f"{sum(map(len, texts)) / 1e6:.0f}"
    return [*size, f"{train_seconds:.1f}", f"{locate_seconds:.1f}", f"{get_peak_rss_mib():,.0f}"]


if __name__ == "__main__":
    corpora = parse_corpora(__doc__, *CORPORA)
    results = {
        corpus.name: run_cached(f"passages/{corpus.name}", measure_corpus, corpus)
        for corpus in corpora
    }
    for table, headings in HEADINGS.items():
        rows = [[f"`{name}`", *row] for name in results for row in results[name][table]]
        publish_table(table, ["corpus", "model", *headings], rows)
    publish_table(
        "passages-scaling",
        ["documents", "million characters", "training, s", "`locate`, s", "peak memory, MiB"],
        [
            run_cached(f"passages/{corpora[0].name}-x{factor}", measure_scaling, corpora[0], factor)
            for factor in (1, SCALE_FACTOR)
        ],
    )
