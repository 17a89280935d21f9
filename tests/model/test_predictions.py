import corpora
import pandas as pd
import pytest

import longfold

EMPTY_TEXTS = ["", None, " \n\t", float("nan")]


@pytest.mark.parametrize(
    "make_corpus", [corpora.make_single_label_corpus, corpora.make_multilabel_corpus]
)
def test_predict_empty_text_returns_none(make_corpus):
    model = longfold.train(*make_corpus(60))
    texts = [*EMPTY_TEXTS, "rocket comet galaxy", "未知"]
    predictions = model.predictions(texts)
    assert [label is None for label in model.predict(texts)] == [True] * 4 + [False] * 2
    assert predictions.labels == predictions.columns()["prediction"] == model.predict(texts)
    assert predictions.probabilities[0] == pytest.approx(model.decision_rule.priors)


@pytest.mark.parametrize("columns", ["text", ["text"]])
def test_to_pandas_shuffled_frame_keeps_index(model, columns):
    texts, labels = corpora.make_single_label_corpus(30, seed=1)
    frame = pd.DataFrame({"text": texts, "label": labels}).sample(frac=0.8, random_state=0)
    frame["prediction"] = model.predictions(frame[columns]).to_pandas()["prediction"]
    assert frame["prediction"].tolist() == frame["label"].tolist()


def test_to_pandas_list_input_has_default_index(model):
    assert model.predictions(["rocket", ""]).to_pandas().index.tolist() == [0, 1]
