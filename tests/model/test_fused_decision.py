from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import corpora
import numpy as np
import pytest

import longfold
from longfold.model.decision.policy import Policy


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "policy",
    [Policy(), Policy(min_confidence=0.8), Policy(label_thresholds=[("garden", 0.95)])],
    ids=["default", "min_confidence", "label_thresholds"],
)
@pytest.mark.parametrize("class_boosts", [(), [("music", 5.0)]])
def test_predict_matches_general_path(class_count, policy, class_boosts):
    texts, labels = corpora.make_single_label_corpus(90, class_count)
    model = longfold.train(texts, labels)
    rule = replace(model.decision_rule, class_boosts=class_boosts)
    model = replace(model, decision_rule=rule, policy=policy)
    queries = [text[: 3 * row] for row, text in enumerate(texts)]
    queries += [" ", None, "unheard", "roses violin", "roses " + "xyz " * 50]
    queries += ["roses \ud800", "roses " * 1365 + "aa", "roses " + "é" * 5000, "violin " * 2000]
    general_model = replace(model)
    vars(general_model)["_fused_decision"] = None
    expected = general_model.predictions(queries)
    assert len(set(expected.labels)) > 2
    for size in (1, 3, 8, len(queries)):
        batches = [queries[start : start + size] for start in range(0, len(queries), size)]
        assert [label for batch in batches for label in model.predict(batch)] == expected.labels
        parts = list(map(model.predictions, batches))  # Later calls must not change earlier ones.
        for name in ("labels", "problems", "unfamiliar", "confidence", "probabilities"):
            values = np.array([value for part in parts for value in getattr(part, name)])
            np.testing.assert_array_equal(values, getattr(expected, name))
    assert model.predict([]) == model.predictions([]).labels == []


def test_predictions_from_several_threads_match_one_batch():
    texts, labels = corpora.make_single_label_corpus(60, 3)
    model = longfold.train(texts, labels)
    with ThreadPoolExecutor(4) as pool:
        confidence = pool.map(lambda text: model.predictions([text]).confidence[0], texts * 10)
    np.testing.assert_array_equal(list(confidence), model.predictions(texts * 10).confidence)
