"""Measure the accuracy, time and size of scikit-learn and fastText on a corpus."""

import pickle

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from support.harness import get_peak_rss_mib, read_split, time_call
from support.peers import FastText, is_cjk, make_vectorizer


def compute_metrics(y_true, y_pred):
    if not isinstance(y_true[0], list):
        return {"accuracy": accuracy_score(y_true, y_pred)}
    binarizer = MultiLabelBinarizer().fit([*y_true, *y_pred])
    matrices = binarizer.transform(y_true), binarizer.transform(y_pred)
    return {f"{kind}_f1": f1_score(*matrices, average=kind) for kind in ("micro", "macro")}


def make_word_and_character_vectorizer(texts, max_ngram):
    """Add character n-grams to word n-grams: within words, if the script has spaces."""
    analyzer, lengths = ("char", (2, 4)) if is_cjk(texts) else ("char_wb", (2, 5))
    characters = TfidfVectorizer(
        analyzer=analyzer, ngram_range=lengths, sublinear_tf=True, min_df=2
    )
    return make_union(make_vectorizer(texts, max_ngram), characters)


def make_classifiers(is_multilabel):
    options = {"class_weight": "balanced"} if is_multilabel else {}  # Rare labels need it.
    return {
        "LinearSVC": OneVsRestClassifier(LinearSVC(**options)) if is_multilabel else LinearSVC(),
        "LogisticRegression": OneVsRestClassifier(
            LogisticRegression(alpha=0.05, solver="liblinear", dual=True, **options)
        ),
    }


def measure_scikit_learn(corpus, max_ngram, with_characters=False):
    """Return results by classifier name. Each one's time includes the shared vectorization.

    With `with_characters`, only the SVM runs.
    """
    texts, labels = read_split(corpus, "train")
    test_texts, y_true = read_split(corpus, "test")
    binarizer = MultiLabelBinarizer() if isinstance(labels[0], list) else None
    targets = binarizer.fit_transform(labels) if binarizer else labels
    classifiers, factory = make_classifiers(binarizer is not None), make_vectorizer
    if with_characters:
        factory = make_word_and_character_vectorizer
        del classifiers["LogisticRegression"]
    vectorizer = factory(texts, max_ngram)
    features, fit_transform_seconds = time_call(vectorizer.fit_transform, texts)
    test_features, transform_seconds = time_call(vectorizer.transform, test_texts)
    results = {}
    for name, classifier in classifiers.items():
        _, fit_seconds = time_call(classifier.fit, features, targets)
        y_pred, predict_seconds = time_call(classifier.predict, test_features)
        y_pred = binarizer.inverse_transform(y_pred) if binarizer else y_pred
        results[name] = compute_metrics(y_true, y_pred) | {
            "train_seconds": fit_transform_seconds + fit_seconds,
            "predict_seconds": transform_seconds + predict_seconds,
            "peak_mib": get_peak_rss_mib(),
            "model_mib": len(pickle.dumps(make_pipeline(vectorizer, classifier))) / 2**20,
        }
    return results


def measure_fasttext(corpus):
    texts, labels = read_split(corpus, "train")
    test_texts, y_true = read_split(corpus, "test")
    model, train_seconds = time_call(FastText().fit, texts, labels)
    y_pred, predict_seconds = time_call(model.predict, test_texts)
    times = {"train_seconds": train_seconds, "predict_seconds": predict_seconds}
    return compute_metrics(y_true, y_pred) | times
