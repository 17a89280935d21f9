import corpora
import numpy as np
import pytest

import longfold

FILLER = "The committee met on Tuesday and, après le café, adjourned without any further business. "


@pytest.fixture(scope="module")
def texts(model):
    return corpora.make_single_label_corpus(6, seed=5)[0]


def test_locate_default_label_is_prediction_with_its_probability(model, texts):
    passages = model.locate(["", *texts, " \n"])
    assert [passage.document for passage in passages] == list(range(1, len(texts) + 1))
    assert [passage.label for passage in passages] == model.predict(texts)
    expected = model.predict_proba(texts).max(axis=1)
    np.testing.assert_allclose([passage.probability for passage in passages], expected)


def test_locate_label_finds_its_passage_among_filler(model, texts):
    evidence, label = texts[0], model.predict(texts[:1])[0]
    text = f"{FILLER * 5}\n{evidence}\n{FILLER * 5}"
    passages = model.locate([text], label, top=3)
    assert [passage.text for passage in passages] == [text[p.start : p.end] for p in passages]
    assert passages[0].score >= passages[1].score >= passages[2].score
    assert passages[0].text in evidence


def test_locate_result_does_not_depend_on_batch(model, texts):
    together = model.locate(texts, top=2)
    apart = [passage for text in texts for passage in model.locate([text], top=2)]
    assert [(p.start, p.score) for p in together] == [(p.start, p.score) for p in apart]
    assert model.locate([]) == []


@pytest.mark.parametrize(("arguments", "message"), [({"top": 0}, "top=0"), ({"label": "x"}, "'x'")])
def test_locate_invalid_argument_raises(model, arguments, message):
    with pytest.raises(longfold.InputError, match=message):
        model.locate(["text"], **arguments)
