from pathlib import Path

import numpy as np
import pytest

import longfold
from longfold.model.novelty import NoveltyDetector

SAVED = Path(__file__).parents[1] / "saved"


def make_reviews(count, seed=0, words="w", length=80):
    """Return texts of Zipf-distributed words, so that each has new ones, plus label words."""
    rng, labels = np.random.default_rng(seed), ["bad", "good"] * (count // 2)
    texts = []
    for label in labels:
        ranks = rng.zipf(1.3, int(length * rng.lognormal(0, 0.3)))
        texts.append(
            " ".join([*(f"{words}{rank}" for rank in ranks), label, label, "?" * (label == "bad")])
        )
    return texts, labels


@pytest.fixture(scope="module")
def review_model():
    return longfold.train(*make_reviews(600))


@pytest.mark.parametrize(("count", "max_rate"), [(20, 0.06), (200, 0.04), (2000, 0.03)])
def test_predictions_flag_foreign_documents_and_few_ordinary_ones(count, max_rate):
    model = longfold.train(*make_reviews(count))
    assert model.predictions(make_reviews(1000, seed=1)[0]).unfamiliar.mean() <= max_rate
    assert model.predictions(make_reviews(100, words="x")[0]).unfamiliar.all()


def test_fit_duplicates_in_training_do_not_raise_unfamiliar_rate():
    texts, labels = make_reviews(200)
    model = longfold.train([*texts, *(f"{text} w1" for text in texts)] * 2, labels * 4)
    assert model.predictions(make_reviews(500, seed=1)[0]).unfamiliar.mean() <= 0.04


@pytest.mark.parametrize("pool_size", [4, 150])
def test_fit_shared_passages_do_not_make_new_documents_unfamiliar(pool_size):
    rng = np.random.default_rng(0)
    texts, labels = make_reviews(200)
    pool = [" ".join(f"w{rank}" for rank in rng.zipf(1.3, 80)) for _ in range(pool_size)]
    paragraphs = ([text, *rng.choice(pool, 4, replace=False)] for text in texts)
    model = longfold.train(
        ["".join(f"{p.capitalize()}.\n" for p in ps) for ps in paragraphs], labels
    )
    assert model.predictions(make_reviews(500, seed=1)[0]).unfamiliar.mean() <= 0.05
    assert model.predictions(["\n".join([texts[0], *pool[:4]])]).problems == [None]
    assert model.predictions(make_reviews(100, words="x")[0]).unfamiliar.all()


def test_predictions_problem_names_cause(review_model):
    ordinary = make_reviews(2, seed=2)[0][0]
    causes = {
        "": "empty",
        "日本語のテキスト": "none of its words",
        make_reviews(2, words="x")[0][0]: "few of its words",
        "w1 w2 good": "much shorter",
        " ".join([ordinary] * 30): "much longer",
        " ".join(f"w1 w1 w2 x{number} x{number}" for number in range(16)): "wording",
    }
    *problems, none = review_model.predictions([*causes, ordinary]).problems
    assert none is None
    for problem, cause in zip(problems, causes.values(), strict=True):
        assert cause in problem


def test_predictions_confidence_grows_with_evidence(review_model):
    foreign, full_text = make_reviews(2, words="x")[0][1], make_reviews(2, seed=3)[0][1]
    predictions = review_model.predictions([foreign, "w1 w2 good good", full_text])
    assert predictions.labels[1:] == ["good", "good"]
    assert predictions.confidence[0] < 0.55
    assert predictions.confidence[1:].min() > 0.7
    single_token_confidence = review_model.predictions(["?"]).confidence[0]
    assert (
        single_token_confidence
        < review_model.predictions([" ".join([full_text.replace("good", "bad"), "?"])]).confidence[
            0
        ]
    )


def test_predictions_format_1_model_flags_only_unknown_texts():
    predictions = longfold.load(SAVED / "fast").predictions(["rocket", "日本語", "rocket " * 5000])
    assert predictions.unfamiliar.tolist() == [False, True, False]


def test_fit_after_time_split_includes_latest_documents():
    (early, labels), (late, more) = make_reviews(360), make_reviews(40, words="x")
    model = longfold.train(early + late, labels + more, split_by=range(400))
    assert model.predictions(make_reviews(100, seed=1, words="x")[0]).unfamiliar.mean() < 0.3


@pytest.mark.parametrize(
    ("training_rate", "unfamiliar_count", "document_count", "should_warn"),
    [
        (0.015, 0, 0, False),
        (0.015, 3, 3, False),
        (0.015, 5, 50, False),
        (0.015, 10, 10, True),
        (0.015, 400, 10_000, False),
        (0.015, 1000, 10_000, True),
        (0.3, 3500, 10_000, False),
        (0.8, 10_000, 10_000, True),
    ],
)
def test_get_drift_warning_requires_significant_excess(
    training_rate, unfamiliar_count, document_count, should_warn
):
    warning = NoveltyDetector(unfamiliar_rate=training_rate).get_drift_warning(
        unfamiliar_count, document_count
    )
    assert bool(warning) == should_warn


def test_evaluate_warns_of_drift_for_foreign_but_not_empty_texts(review_model, caplog):
    texts, labels = make_reviews(40, seed=1)
    review_model.evaluate([""] * 20 + texts[20:], labels)
    assert "unlike those" not in caplog.text
    review_model.evaluate(*make_reviews(40, words="x"))
    assert "100% of these documents are unlike those" in caplog.text


@pytest.mark.parametrize("sentence_count", [0, 1, 12])
def test_predictions_template_with_new_slot_values_is_familiar(sentence_count):
    boilerplate = " ".join(
        f"Clause c{i} of d{i} applies to e{i} now." for i in range(sentence_count)
    )

    def make_alerts(host, day):
        labels = ["disk", "memory"] * 100
        template = "Alert from {} on {}: the {} of unit {} is almost full, please check it. {}"
        texts = [
            template.format(host, day, label, index % 7, boilerplate)
            for index, label in enumerate(labels)
        ]
        return texts, labels

    model = longfold.train(*make_alerts("hercules", "Monday"))
    texts, labels = make_alerts("poseidon", "Thursday")
    predictions = model.predictions(texts)
    assert predictions.labels == labels
    assert not predictions.unfamiliar.any()
    assert model.predictions(make_reviews(20, length=len(texts[0].split()))[0]).unfamiliar.all()
