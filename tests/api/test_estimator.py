import inspect
import pickle

import corpora
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer

import longfold
from longfold import Classifier

TEXTS, LABELS = corpora.make_single_label_corpus(90)


def test_classifier_parameters_match_train():
    per_run = {"texts", "labels", "valid", "group", "split_by", "checkpoint", "resume"}
    per_run |= {"report", "names", "on_improvement", "sample_weight", "spans"}
    assert (
        set(Classifier().get_params())
        == set(inspect.signature(longfold.train).parameters) - per_run
    )


def test_classifier_in_pipeline_cross_validates():
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), Classifier())
    assert cross_val_score(pipeline, TEXTS, LABELS, cv=3).min() > 0.9


def test_classifier_in_parallel_grid_search_is_picklable():
    grid = {"set": [{"pooling": True}, {"pooling": False}]}
    search = GridSearchCV(Classifier(), grid, n_jobs=2, cv=2, scoring="neg_log_loss")
    search.fit(TEXTS, LABELS)
    assert pickle.loads(pickle.dumps(search)).predict(TEXTS).tolist() == LABELS


def test_clone_of_fitted_classifier_is_unfitted():
    with pytest.raises(NotFittedError):
        clone(Classifier(seed=2).fit(TEXTS, LABELS)).predict(TEXTS)


def test_predict_proba_columns_follow_sklearn_class_order():
    labels = [{"garden": "10", "music": "2", "space": "3"}[label] for label in LABELS]
    classifier = Classifier().fit(TEXTS, labels)
    assert classifier.classes_.tolist() == ["10", "2", "3"]
    assert classifier.classes_[classifier.predict_proba(TEXTS).argmax(axis=1)].tolist() == labels


def test_predict_multilabel_matches_format_of_y():
    texts, label_lists = corpora.make_multilabel_corpus(200)
    matrix = np.pad(MultiLabelBinarizer().fit_transform(label_lists), [(0, 0), (1, 0)])
    np.testing.assert_array_equal(Classifier().fit(texts, matrix).predict(texts), matrix)
    assert Classifier().fit(texts, label_lists).score(texts, label_lists) == 1


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1_macro"])
@pytest.mark.parametrize("count", [2, 3])
def test_grid_search_multilabel_supports_ranking_scorers(scoring, count):
    texts, label_lists = corpora.make_multilabel_corpus(200)
    matrix = MultiLabelBinarizer().fit_transform(label_lists)[:, :count]
    search = GridSearchCV(Classifier(), {"seed": [0]}, scoring=scoring, cv=2, error_score="raise")
    assert search.fit(texts, matrix).best_score_ > 0.9


def test_fit_with_groups_passes_them_to_splits():
    with pytest.raises(longfold.InputError, match="join all the documents"):
        Classifier().fit(TEXTS, LABELS, groups=["one"] * len(TEXTS))


def test_score_with_abstentions_counts_them_as_errors():
    texts, labels = corpora.make_noisy_corpus(600)
    classifier = Classifier(target="precision=0.9").fit(texts, labels)
    y_pred = classifier.predict(texts).tolist()
    assert None in y_pred
    assert classifier.score(texts, labels) == np.mean(np.array(y_pred) == labels)


def test_score_with_missing_labels_skips_those_rows():
    classifier = Classifier().fit(TEXTS, LABELS)
    labels = [None, float("nan"), "music", *LABELS[3:]]
    assert classifier.score(TEXTS, labels) == pytest.approx(87 / 88)
    assert classifier.score(TEXTS, labels, [100, 100, 87] + [1] * 87) == pytest.approx(0.5)
    assert classifier.score(["", None, *TEXTS[2:]], LABELS) == 1


def test_score_with_labels_of_another_type_agrees_with_evaluate():
    labels = [list(corpora.TOPICS).index(label) for label in LABELS]
    assert Classifier().fit(TEXTS, labels).score(TEXTS, list(map(str, labels))) == 1


def test_score_of_continuous_labels_with_missing_values_is_r_squared():
    rng = np.random.default_rng(0)
    scores = [list(corpora.TOPICS).index(label) + rng.uniform(0, 0.2) for label in LABELS]
    classifier = Classifier(ordinal=True).fit(TEXTS, scores)
    labels = [None, *scores[1:]]
    expected = classifier.model_.evaluate(TEXTS, labels)["r_squared"]
    assert classifier.score(TEXTS, labels) == pytest.approx(expected)


def test_score_with_label_frame_matches_columns_by_name():
    frame = pd.get_dummies(pd.Series(LABELS), dtype=float)
    classifier = Classifier().fit(TEXTS, frame)
    assert classifier.score(TEXTS, frame.iloc[:, ::-1]) == 1
    assert classifier.score(TEXTS, frame.to_numpy()) == 1
    frame.iloc[:10] = np.nan
    assert classifier.score(TEXTS, frame) == 1
    with pytest.raises(longfold.InputError, match="'gardening'"):
        classifier.score(TEXTS, frame.rename(columns={"garden": "gardening"}))
    with pytest.raises(longfold.InputError, match="2 columns"):
        classifier.score(TEXTS, frame.to_numpy()[:, :2])


@pytest.mark.parametrize(
    "parameters",
    [
        {"ordinal": True, "classes": list(corpora.TOPICS)},
        {"target": "recall=0.8", "positive": "music"},
        {"label_separator": ";"},
    ],
)
def test_cross_val_predict_with_encoded_labels_names_the_cause(parameters):
    with pytest.raises(longfold.InputError, match="cross_val_predict"):
        cross_val_predict(Classifier(**parameters), TEXTS, LABELS, method="predict_proba")


def test_cross_val_predict_with_integer_classes_returns_probabilities():
    labels = [list(corpora.TOPICS).index(label) for label in LABELS]
    classifier = Classifier(ordinal=True, classes=[0, 1, 2])
    probabilities = cross_val_predict(classifier, TEXTS, labels, cv=3, method="predict_proba")
    assert probabilities.argmax(axis=1).tolist() == labels


@pytest.mark.parametrize("column", [list, pd.Series])
def test_cross_validation_with_label_lists_and_a_splitter_scores_them(column):
    texts, label_lists = corpora.make_multilabel_corpus(150)
    assert cross_val_score(Classifier(), texts, column(label_lists), cv=KFold(3)).min() > 0.9
    y_pred = cross_val_predict(Classifier(), texts, column(label_lists), cv=KFold(3))
    assert np.mean([a == b for a, b in zip(y_pred, label_lists, strict=True)]) > 0.9
