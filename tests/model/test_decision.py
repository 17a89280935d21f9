import random

import corpora
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import longfold
from longfold import InputError
from longfold.model.decision.multiclass import MulticlassRule
from longfold.model.decision.multilabel import MultilabelRule
from longfold.model.decision.policy import Policy
from longfold.model.decision.rule import CalibrationData, DecisionInput
from longfold.stats.metrics import ConfusionCounts, compute_calibration_error
from longfold.stats.stacking import StackingWeights, fit_stacker, sigmoid, softmax
from longfold.stats.top_k import ALL_CLASSES
from longfold.tasks.task import MulticlassTask, MultilabelTask


def fit_overconfident_logits(shift, metric=None, std=1):
    rng = np.random.default_rng(0)
    logits = std * rng.normal(size=(6000, len(shift))) + shift
    y_true = rng.multinomial(1, softmax(logits)).astype(bool)
    inputs = DecisionInput(4 * logits, np.zeros(6000, bool), np.ones(6000))
    data = CalibrationData(inputs, y_true, None, y_true, np.arange(len(y_true)), metric)
    rule = MulticlassRule.fit(MulticlassTask(tuple(range(len(shift)))), data)
    return rule.decide(inputs, Policy()), logits, y_true


@pytest.mark.parametrize("classes", [2, 5])
def test_fit_overconfident_logits_calibrates_and_keeps_argmax(classes):
    output, logits, y_true = fit_overconfident_logits(np.zeros(classes))
    np.testing.assert_array_equal(output.y_pred.argmax(axis=1), logits.argmax(axis=1))
    is_correct = (output.y_pred == y_true).all(axis=1)
    assert compute_calibration_error(output.confidence, is_correct) < 0.025


def test_fit_macro_f1_metric_helps_rare_classes():
    def macro_f1(metric):
        output, _, y_true = fit_overconfident_logits(np.array([3, 0, 0, -1]), metric)
        return ConfusionCounts.from_label_matrices(y_true, output.y_pred).macro_f1

    assert macro_f1("macro_f1") > macro_f1("accuracy") + 0.02


def test_fit_default_metric_predicts_rare_class_at_low_cost():
    def count_outcomes(metric):
        output, _, y_true = fit_overconfident_logits(np.array([4.5, 0]), metric, std=1.05)
        return ConfusionCounts.from_label_matrices(y_true, output.y_pred)

    default_counts, argmax_counts = count_outcomes(None), count_outcomes("accuracy")
    assert default_counts.recall[1] > max(0.1, 2 * argmax_counts.recall[1])
    assert default_counts.macro_f1 - argmax_counts.macro_f1 > 2 * (
        argmax_counts.micro_f1 - default_counts.micro_f1
    )


def test_fit_small_sample_seldom_selects_rarity_exponent():
    def has_rarity_exponent(seed):
        rng = np.random.default_rng(seed)
        logits = rng.normal(size=(100, 5)) + np.log([0.08, 0.1, 0.15, 0.3, 0.37])
        y_true = rng.multinomial(1, softmax(logits)).astype(bool)
        inputs = DecisionInput(logits, np.zeros(100, bool), np.ones(100))
        data = CalibrationData(inputs, y_true, None, y_true, np.arange(len(y_true)), None)
        return MulticlassRule.fit(MulticlassTask(tuple(range(5))), data).rarity_exponent > 0

    assert sum(map(has_rarity_exponent, range(60))) <= 5


def predict_row(rule, probabilities, threshold, positive=None):
    policy = Policy().with_overrides(rule.task, threshold, positive)
    return rule.task.decode_labels(
        rule.select_classes(np.array([probabilities]), policy, ALL_CLASSES)
    )[0]


def test_select_classes_threshold_applies_to_positive_or_second_class():
    two = MulticlassRule(task=MulticlassTask(("a", "b")), priors=[0.5, 0.5])
    three = MulticlassRule(task=MulticlassTask(("a", "b", "c")), priors=[0.3, 0.3, 0.4])
    assert predict_row(two, [0.7, 0.3], 0.2) == "b"
    assert predict_row(two, [0.7, 0.3], 0.8, "a") == "b"
    assert predict_row(three, [0.5, 0.3, 0.2], 0.2, "c") == "c"
    assert predict_row(three, [0.5, 0.3, 0.2], 0.6, "a") == "b"
    with pytest.raises(InputError, match="`positive`"):
        predict_row(three, [0.5, 0.3, 0.2], 0.2)
    with pytest.raises(InputError, match="no class 'd'"):
        predict_row(three, [0.5, 0.3, 0.2], 0.2, "d")


def test_select_classes_threshold_for_one_label_keeps_other_labels():
    rule = MultilabelRule(task=MultilabelTask(("a", "b", "c")), priors=[0.3, 0.3, 0.3])
    assert predict_row(rule, [0.6, 0.3, 0.3], 0.2) == ["a", "b", "c"]
    assert predict_row(rule, [0.6, 0.3, 0.3], 0.2, "c") == ["a", "c"]


def test_compute_probabilities_weak_evidence_moves_to_priors():
    rule = MulticlassRule(task=MulticlassTask(("a", "b")), priors=[0.8, 0.2])
    inputs = DecisionInput(
        np.array([[0, 5.0]] * 3), np.zeros(3, bool), np.ones(3), np.array([1, 0.5, 0])
    )
    full, half, none = rule.compute_probabilities(inputs)[:, 1]
    assert full > half > none == pytest.approx(0.2)


def test_fit_stacker_matches_logistic_regression():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(800, 3))
    y_true = rng.random(800) < sigmoid(inputs @ [1, -2, 0.5])
    prior, ridge = (
        StackingWeights(np.zeros(2), np.zeros((1, 1))),
        StackingWeights(np.ones(2), np.ones((1, 1))),
    )
    fitted = fit_stacker(inputs.T[:2, :, None], inputs[:, 2:], y_true[:, None], False, prior, ridge)
    expected = LogisticRegression(fit_intercept=False).fit(inputs, y_true).coef_[0]
    np.testing.assert_allclose(fitted.to_vector(), expected, atol=0.05)


def fit_rare_class_rule(seed, separation, metric=None):
    """Return a rule fitted to 15 positives in 500, and its confusion counts on new documents."""
    rng = np.random.default_rng(seed)

    def make_data(count):
        y_true = np.eye(2, dtype=bool)[(np.arange(count) < 0.03 * count).astype(int)]
        scores = rng.normal(separation * y_true[:, 1])
        log_odds = separation * (scores - separation / 2) + np.log(0.03 / 0.97)
        inputs = DecisionInput(np.outer(log_odds, [0, 1]), np.zeros(count, bool), np.ones(count))
        return CalibrationData(inputs, y_true, None, y_true, np.arange(count), metric)

    rule, test = MulticlassRule.fit(MulticlassTask((0, 1)), make_data(500)), make_data(5000)
    y_pred = rule.decide(test.inputs, Policy()).y_pred
    return rule, ConfusionCounts.from_label_matrices(test.y_true, y_pred)


@pytest.mark.parametrize("seed", range(10))
def test_fit_rare_class_with_weak_signal_is_predicted(seed):
    _, counts = fit_rare_class_rule(seed, separation=0.8)
    assert counts.true_positives[1] > 0
    assert counts.precision[1] > 2 * 0.03
    assert counts.micro_f1 > 0.9


@pytest.mark.parametrize(("separation", "metric"), [(0.05, None), (0.8, "accuracy")])
def test_fit_rare_class_without_signal_or_for_accuracy_is_not_boosted(separation, metric):
    rule, counts = fit_rare_class_rule(0, separation, metric)
    assert not rule.class_boosts
    assert counts.predicted[1] <= 1


@pytest.mark.parametrize("count", [6, 8, 12])
@pytest.mark.parametrize("seed", range(4))
def test_train_tiny_multilabel_corpus_reproduces_its_labels(count, seed):
    rng, tags = random.Random(seed), [*corpora.TOPICS["garden"], *corpora.TOPICS["space"]]
    labels = [sorted(rng.sample(tags, rng.choice([1, 1, 2]))) for _ in range(count)]
    texts = [" ".join([*row, "today"]) for row in labels]
    assert longfold.train(texts, labels).predict(texts) == labels


@pytest.mark.parametrize("name", ["threshold", "min_confidence"])
@pytest.mark.parametrize("value", ["0.5", [0.5], np.array([0.2, 0.5]), True, float("nan"), 1.5])
def test_with_overrides_invalid_probability_raises_input_error(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be a number from 0 to 1"):
        Policy().with_overrides(MulticlassTask(("a", "b")), **{name: value})


def test_with_overrides_list_as_positive_raises_input_error():
    with pytest.raises(InputError, match="no class"):
        Policy().with_overrides(MulticlassTask(("a", "b")), np.float32(0.5), ["a"])
