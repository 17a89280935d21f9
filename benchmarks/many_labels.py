"""Compare `fast` with napkinXC and Omikuji on thousands of labels.

Everything runs on one thread, and times are CPU time.
"""

import os
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean

from support.harness import (
    format_percent,
    get_directory_bytes,
    get_peak_rss_mib,
    parse_corpora,
    publish_table,
    read_split,
    run_cached,
    time_call,
)
from support.peers import make_vectorizer

K_VALUES = 1, 3, 5


class LongfoldRanker:
    def __init__(self):
        import longfold

        self.train = longfold.train
        labels = [f"class{index // 2}" for index in range(1000)]
        self.fit([f"{label} loads the kernels" for label in labels], labels)
        self.predict_top_k(["loads the kernels"], 1)

    def fit(self, texts, labels):
        self.model = self.train(texts, labels)

    def predict_top_k(self, texts, k):
        return [[label for label, _ in pairs] for pairs in self.model.predictions(texts).top(k)]

    def save(self, directory):
        self.model.save(directory)


class TfidfRanker:
    """A peer that takes unigram TF-IDF features, and lists of class indices."""

    def __init__(self):
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.work_directory = Path(self.temporary_directory.name)
        make_vectorizer(["imports scikit-learn"], 1)

    def fit(self, texts, labels):
        self.classes = sorted({label for row in labels for label in row})
        class_ids = {label: index for index, label in enumerate(self.classes)}
        self.vectorizer = make_vectorizer(texts, 1)
        features = self.vectorizer.fit_transform(texts).astype("float32")
        features.sort_indices()
        self.fit_features(features, [sorted({class_ids[label] for label in row}) for row in labels])

    def predict_top_k(self, texts, k):
        rankings = self.rank_classes(self.vectorizer.transform(texts).astype("float32"), k)
        return [[self.classes[index] for index in ranking] for ranking in rankings]


class NapkinXcRanker(TfidfRanker):
    def fit_features(self, features, targets):
        from napkinxc.models import PLT

        self.model = PLT(str(self.work_directory), threads=1, seed=0)
        self.model.fit(features, targets)
        self.model.load()  # Otherwise loading would count as prediction time.

    def rank_classes(self, features, k):
        return self.model.predict(features, top_k=k)

    def save(self, directory):
        for path in self.work_directory.iterdir():  # Training wrote them.
            path.rename(directory / path.name)


def iter_sparse_rows(features):
    """Yield each row of a CSR matrix as `(index, value)` pairs."""
    for start, stop in pairwise(features.indptr):
        indices, values = features.indices[start:stop], features.data[start:stop]
        yield list(zip(indices.tolist(), values.tolist(), strict=True))


class OmikujiRanker(TfidfRanker):
    def fit_features(self, features, targets):
        import omikuji

        path = self.work_directory / "train.txt"  # Omikuji trains only from a file.
        with path.open("w") as file:
            print(*features.shape, len(self.classes), file=file)
            for class_ids, pairs in zip(targets, iter_sparse_rows(features), strict=True):
                cells = (f"{index}:{value:.6f}" for index, value in pairs)
                print(",".join(map(str, class_ids)), *cells, file=file)
        self.model = omikuji.Model.train_on_data(str(path), n_threads=1)
        self.model.init_prediction_thread_pool(1)

    def rank_classes(self, features, k):
        rankings = (self.model.predict(pairs, top_k=k) for pairs in iter_sparse_rows(features))
        return [[index for index, _ in ranking] for ranking in rankings]

    def save(self, directory):
        self.model.save(str(directory))


def measure_ranker(ranker_type, corpus):
    ranker, train = ranker_type(), read_split(corpus, "train")
    test_texts, test_labels = read_split(corpus, "test")
    _, train_seconds = time_call(ranker.fit, *train, clock=time.process_time)
    rankings, predict_seconds = time_call(
        ranker.predict_top_k, test_texts, max(K_VALUES), clock=time.process_time
    )
    peak_mib = get_peak_rss_mib()
    with tempfile.TemporaryDirectory() as directory:
        ranker.save(Path(directory))
        model_mb = get_directory_bytes(directory) / 1e6
    pairs = list(zip(map(set, test_labels), rankings, strict=True))
    precisions = [
        mean(len(labels & set(ranking[:k])) / k for labels, ranking in pairs) for k in K_VALUES
    ]
    return {"precisions": precisions, "costs": [train_seconds, predict_seconds, peak_mib, model_mb]}


def format_result(result):
    train_seconds, predict_seconds, peak_mib, model_mb = result["costs"]
    costs = f"{train_seconds:.1f}", f"{predict_seconds:.2f}", f"{peak_mib:,.0f}", f"{model_mb:.0f}"
    return [*map(format_percent, result["precisions"]), *costs]


def main():
    os.environ |= dict.fromkeys(["LONGFOLD_THREADS", "OMP_NUM_THREADS"], "1")
    (corpus,) = parse_corpora(__doc__, "tibsid")
    rankers = {"longfold": LongfoldRanker, "napkinXC": NapkinXcRanker, "Omikuji": OmikujiRanker}
    rows = []
    for name, ranker_type in rankers.items():
        key = f"many-labels/{corpus.name}-{name}"
        rows.append([name, *format_result(run_cached(key, measure_ranker, ranker_type, corpus))])
    cost_header = "train, s", "predict, s", "peak MiB", "model MB"
    header = ["tool", *(f"precision at {k}" for k in K_VALUES), *cost_header]
    publish_table("many-labels", header, rows)


if __name__ == "__main__":
    main()
