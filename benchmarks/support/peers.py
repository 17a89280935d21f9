"""The libraries that longfold is compared with, behind one interface from raw strings to labels.

Each method imports its own libraries, so that a timed process imports only what it uses.
"""

import os
import pickle
import re
import string
import tempfile
from pathlib import Path

import numpy as np

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CLASS_NAMES = ["bad", "great"]  # for training without labels
_CJK_RANGE = "\u3040-\u9fff"  # As in longfold, each Japanese or Chinese character is a token.
_MAX_SENTENCE_WORDS = 60
_WINDOW_TOKENS = 128


def is_cjk(texts):
    return len(re.findall(f"[{_CJK_RANGE}]", "".join(texts[:20]))) > 100


def make_vectorizer(texts, max_ngram):
    from sklearn.feature_extraction.text import TfidfVectorizer

    options = {"token_pattern": rf"[{_CJK_RANGE}]|[^\W{_CJK_RANGE}]+"} if is_cjk(texts) else {}
    return TfidfVectorizer(
        sublinear_tf=True, ngram_range=(1, max_ngram), min_df=max_ngram, **options
    )


def split_sentences(text):
    return re.split(r"(?<=[.!?])\s+", text)


def load_peer(directory):
    peer = pickle.loads((directory / "peer.pickle").read_bytes())
    peer.load_weights(directory)
    return peer


class Peer:
    display_name: str  # in tables

    def save(self, directory):
        directory.mkdir(exist_ok=True)
        self.detach_weights(directory)
        (directory / "peer.pickle").write_bytes(pickle.dumps(self))

    def detach_weights(self, directory):
        """Move the weights that have a file format of their own from `self` to `directory`."""

    def load_weights(self, directory):
        """Invert `detach_weights`."""


class TfidfSvm(Peer):
    """TF-IDF and a linear SVM. On unigrams, it is scikit-learn's fastest accurate pipeline."""

    display_name = "TF-IDF SVM"
    max_ngram = 1

    def fit_vectorizer(self, texts):
        self.vectorizer = make_vectorizer(texts, self.max_ngram)
        return self.vectorizer.fit_transform(texts)

    def fit(self, texts, labels):
        from sklearn.svm import LinearSVC

        self.estimator = LinearSVC().fit(self.fit_vectorizer(texts), labels)
        return self

    def predict(self, texts):
        return self.estimator.predict(self.vectorizer.transform(texts)).tolist()


class BigramSvm(TfidfSvm):
    display_name = "bigram SVM"
    max_ngram = 2


class TfidfRidge(TfidfSvm):
    """Ridge regression, for continuous scores."""

    display_name = "TF-IDF ridge"

    def fit(self, texts, labels):
        from sklearn.linear_model import Ridge

        self.estimator = Ridge().fit(self.fit_vectorizer(texts), labels)
        return self


class TfidfSelfTraining(TfidfSvm):
    """For no labels. A text that contains exactly one of `CLASS_NAMES` starts with that label."""

    display_name = "TF-IDF self-training"

    def fit(self, texts, labels):
        from sklearn.linear_model import LogisticRegression
        from sklearn.semi_supervised import SelfTrainingClassifier

        features = self.fit_vectorizer(texts)
        columns = [self.vectorizer.vocabulary_[name] for name in CLASS_NAMES]
        has_name = features[:, columns].toarray() > 0
        labels = [CLASS_NAMES[row.argmax()] if row.sum() == 1 else None for row in has_name]
        targets = np.array([label or -1 for label in labels], object)
        self.estimator = SelfTrainingClassifier(LogisticRegression(alpha=0.01)).fit(
            features, targets
        )
        return self


class FastText(Peer):
    """Word bigrams and 32 dimensions. A smaller corpus gets more epochs and a higher rate."""

    display_name = "fastText"

    def fit(self, texts, labels):
        import fasttext

        self.is_multilabel = isinstance(labels[0], list)
        label_lists = labels if self.is_multilabel else [[label] for label in labels]
        self.classes = sorted({label for row in label_lists for label in row})
        self.token_pattern = re.compile(
            f"([{_CJK_RANGE if is_cjk(texts) else ''}{re.escape(string.punctuation)}])"
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "train.txt")
            with path.open("w", encoding="utf-8") as file:
                for index in np.random.default_rng(0).permutation(len(texts)):
                    tags = (f"__label__{self.classes.index(label)}" for label in label_lists[index])
                    file.write(f"{' '.join(tags)} {self._normalize_text(texts[index])}\n")
            self.model = fasttext.train_supervised(
                str(path),
                dim=32,
                wordNgrams=2,
                epoch=int(np.clip(400_000 / len(texts), 5, 50)),
                lr=float(np.clip(10_000 / len(texts), 0.1, 1)),
                loss="ova" if self.is_multilabel else "softmax",
                thread=len(os.sched_getaffinity(0)),
                verbose=0,
            )
        return self

    def _normalize_text(self, text):
        return " ".join(self.token_pattern.split(text.lower())).replace("\n", " ")

    def predict(self, texts):
        options = {"k": -1, "threshold": 0.3} if self.is_multilabel else {}
        tag_lists, _ = self.model.predict(list(map(self._normalize_text, texts)), **options)
        label_lists = [
            [self.classes[int(tag.removeprefix("__label__"))] for tag in tags] for tags in tag_lists
        ]
        return label_lists if self.is_multilabel else [labels[0] for labels in label_lists]

    def detach_weights(self, directory):
        vars(self).pop("model").save_model(str(directory / "model.bin"))

    def load_weights(self, directory):
        import fasttext

        self.model = fasttext.load_model(str(directory / "model.bin"))


class PaddedHcnn(Peer):
    """TextHCNN on padded tensors, in batches sorted by length, trained for one epoch."""

    display_name = "padded TextHCNN"

    def _tokenize(self, text):
        sentences = (re.findall(r"\w+", sentence.lower()) for sentence in split_sentences(text))
        return [
            words[start : start + _MAX_SENTENCE_WORDS]
            for words in sentences
            for start in range(0, len(words), _MAX_SENTENCE_WORDS)
        ] or [[""]]

    def _iter_batches(self, documents):
        """Yield document indices and their `[documents, sentences, words]` ids."""
        import torch

        from support.padded_networks import split_indices

        order = np.argsort([len(document) for document in documents], kind="stable")
        batch_size = int(np.clip(2000 // len(documents[order[-1]]), 1, 64))
        for indices in split_indices(order, batch_size):
            batch = [documents[index] for index in indices]
            max_length = max(len(words) for document in batch for words in document)
            ids = np.zeros((len(batch), len(batch[-1]), max_length), np.int64)
            for row, document in enumerate(batch):
                for position, words in enumerate(document):
                    ids[row, position, : len(words)] = [self.word_ids.get(w, 1) for w in words]
            yield indices, torch.from_numpy(ids)

    def fit(self, texts, labels):
        import torch

        from support.padded_networks import PaddedNetwork, train_epoch

        documents = list(map(self._tokenize, texts))
        words = dict.fromkeys(
            word for document in documents for sentence in document for word in sentence
        )
        self.word_ids = {word: index for index, word in enumerate(words, 2)}
        self.classes, targets = np.unique(labels, return_inverse=True)
        self.network = PaddedNetwork(len(words), len(self.classes))
        batches = self._iter_batches(documents)
        train_epoch(self.network, ((ids, torch.from_numpy(targets[rows])) for rows, ids in batches))
        self.network.requires_grad_(False)
        return self

    def _compute_logits(self, documents):
        """Return each document's logits, in input order."""
        results = [(rows, self.network(ids).numpy()) for rows, ids in self._iter_batches(documents)]
        indices, outputs = map(np.concatenate, zip(*results, strict=True))
        return outputs[np.argsort(indices)]

    def predict(self, texts):
        logits = self._compute_logits(list(map(self._tokenize, texts)))
        return self.classes[logits.argmax(axis=1)].tolist()

    def explain(self, text):
        """Return the logits with each sentence occluded. There are no word attributions."""
        document = self._tokenize(text)
        occluded = [document[:i] + document[i + 1 :] or [[""]] for i in range(len(document))]
        return self._compute_logits([document, *occluded]).tolist()


class SentenceTransformerProbe(Peer):
    """Logistic regression on the mean of the sentence-transformers vectors of a text's windows."""

    display_name = "sentence-transformers"

    def _load_encoder(self, name):
        from sentence_transformers import SentenceTransformer

        self.encoder = SentenceTransformer(name, device="cpu")

    def _encode_windows(self, texts):
        """Return a `[windows, width]` array for each text."""
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        span_lists = self.encoder.tokenizer(texts, **options)["offset_mapping"]
        window_lists = [
            [
                text[spans[start][0] : spans[start : start + _WINDOW_TOKENS][-1][1]]
                for start in range(0, len(spans), _WINDOW_TOKENS)
            ]
            for text, spans in zip(texts, span_lists, strict=True)
        ]
        vectors = self.encoder.encode([window for windows in window_lists for window in windows])
        return np.split(vectors, np.cumsum(list(map(len, window_lists)))[:-1])

    def embed(self, texts):
        return np.stack([vectors.mean(axis=0) for vectors in self._encode_windows(texts)])

    def fit(self, texts, labels):
        from sklearn.linear_model import LogisticRegression

        self._load_encoder(ENCODER)
        self.classifier = LogisticRegression(alpha=0.05).fit(self.embed(texts), labels)
        return self

    def predict(self, texts):
        return self.classifier.predict(self.embed(texts)).tolist()

    def explain(self, text):
        return self.classifier.decision_function(self._encode_windows([text])[0]).tolist()

    def detach_weights(self, directory):
        vars(self).pop("encoder").save(str(directory / "encoder"), create_model_card=False)

    def load_weights(self, directory):
        self._load_encoder(str(directory / "encoder"))
