"""Measure the peers of `--budget`: SetFit with few labels, and Model2Vec with many."""

import os
import tempfile
import time

from budget import FEW_LABELS_TEST_SIZE, BudgetEntry, train_with_budget
from support.harness import (
    RESULTS_DIRECTORY,
    compute_accuracy,
    format_percent,
    parse_corpora,
    publish_table,
    read_split,
    sample_split,
    time_call,
)

import longfold
from longfold.engines.recipes import DEFAULT_ENCODER
from longfold.settings.parts import SMALL_ENCODER

ENTRIES = "imdb:200", "ohsumed"


def measure_setfit(entry, encoder, tuning_seconds):
    """Run contrastive tuning for `tuning_seconds`, and then fit the head with no time limit."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    texts, labels = entry.read_training_data()
    prefix, start_time = "query: " * ("e5" in encoder), time.perf_counter()

    class DeadlineCallback(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = time.perf_counter() - start_time > tuning_seconds

    model = SetFitModel.from_pretrained(encoder)
    dataset = Dataset.from_dict({"text": [prefix + text for text in texts], "label": labels})
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)  # The trainer writes checkpoints to the working directory.
        arguments = TrainingArguments(
            batch_size=4, num_iterations=20, warmup_proportion=0.0, max_length=256, report_to="none"
        )
        Trainer(model, arguments, train_dataset=dataset, callbacks=[DeadlineCallback()]).train()
    seconds = time.perf_counter() - start_time
    test_texts, y_true = sample_split(entry.corpus, "test", FEW_LABELS_TEST_SIZE)
    y_pred = model.predict([prefix + text for text in test_texts], as_numpy=True)
    return {"score": compute_accuracy(y_true, y_pred), "seconds": seconds}


def measure_model2vec(entry):
    """Train until its early stopping, without truncation. Distillation is not timed."""
    from model2vec import StaticModel
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    if not (static_directory := RESULTS_DIRECTORY / "budget" / "static").exists():
        distill(SMALL_ENCODER).save_pretrained(static_directory)
    static_model = StaticModel.from_pretrained(static_directory)
    model = StaticModelForClassification.from_static_model(model=static_model, max_length=None)
    _, seconds = time_call(model.fit, *entry.read_training_data())
    test_texts, y_true = read_split(entry.corpus, "test")
    return {"score": compute_accuracy(y_true, model.predict(test_texts)), "seconds": seconds}


def measure_peer(entry):
    """Return the peer's name, and its score and training seconds."""
    if entry.train_size is None:
        return "Model2Vec", entry.run_cached(measure_model2vec)
    tuning_seconds = entry.run_cached(train_with_budget)["seconds"]
    settings = longfold.load(entry.model_directory).recipe.encoder_settings
    encoder = settings.encoder if settings else DEFAULT_ENCODER
    return "SetFit", entry.run_cached(measure_setfit, encoder, tuning_seconds)


def main():
    rows = []
    for entry in map(BudgetEntry.from_path, parse_corpora(__doc__, *ENTRIES)):
        name, result = measure_peer(entry)
        rows.append([entry.name, name, format_percent(result["score"]), f"{result['seconds']:.0f}"])
    publish_table("budget-peers", ["corpus", "peer", "accuracy", "seconds"], rows)


if __name__ == "__main__":
    main()
