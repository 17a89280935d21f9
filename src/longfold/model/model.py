"""The trained model: an engine, a decision rule and a policy."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np

from longfold.data.options import SavedOptions
from longfold.engines.protocols import Engine
from longfold.engines.recipe_types import Recipe
from longfold.engines.recipes import RECIPES_WITH_EMBEDDINGS, recipe_from_config, recipe_to_config
from longfold.engines.registry import restore_engine
from longfold.engines.top_k_scoring import score_top_k
from longfold.errors import InputError, format_values
from longfold.model.decision.policy import Policy
from longfold.model.decision.registry import restore_decision_rule
from longfold.model.decision.rule import DecisionInput, DecisionOutput, DecisionRule
from longfold.model.embedder import Embedder
from longfold.model.evaluation import LENGTH_BINS, Evaluation
from longfold.model.explanation import Explanation, explain_document
from longfold.model.fingerprints import TrainingFingerprints
from longfold.model.fused_decision import FusedDecision
from longfold.model.locating import LocatedPassage, check_locate_arguments, locate_passages
from longfold.model.migration import FORMAT_VERSION, Manifest, StateDict, migrate_saved_model
from longfold.model.novelty import NoveltyDetector, NoveltyResult
from longfold.model.predictions import Predictions, get_pandas_index
from longfold.model.serialization import load_model_files, save_model_files
from longfold.ragged import Array, Ragged
from longfold.system.paths import expand_path
from longfold.system.threads import parallel_map
from longfold.tasks.examples import RawExamples
from longfold.tasks.labels import Label
from longfold.tasks.task import Task
from longfold.text.columns import Column, as_texts, split_strings

_MIN_CHUNKED_TEXTS = 32


def _remove_training_terms(validation: dict[str, Any]) -> dict[str, Any]:
    """Return `validation` without the words of the training texts, for saving."""
    redacted = dict(validation)
    if leaking_terms := validation.get("giveaways"):
        redacted["giveaways"] = [term | {"word": None} for term in leaking_terms]
    if top_terms := validation.get("unlabelled", {}).get("telling_words"):
        redacted["unlabelled"] = validation["unlabelled"] | {
            "telling_words": [[] for _ in top_terms]
        }
    return redacted


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained classifier, made by `train` or `load`.

    It may be called from several threads, pickled, and used after a fork. A forked child runs
    PyTorch on one thread, and cannot use CUDA.

    Attributes:
        recipe: What it was trained as. `recipe.name` is a string and `recipe.settings()` a
            dictionary. After a budget it is the winner's, so `train(..., recipe=model.recipe)`
            trains that again.
        validation: The estimate made in training, as a dictionary.
        device: The device that was asked for, or None.
    """

    engine: Engine
    recipe: Recipe
    decision_rule: DecisionRule
    policy: Policy
    novelty_detector: NoveltyDetector
    training_fingerprints: TrainingFingerprints
    validation: dict[str, Any]
    saved_options: SavedOptions
    device: str | None

    def __repr__(self) -> str:
        return f"<longfold.Model {self.recipe.name}: {format_values(self.classes, 5)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what `save` writes, so that later versions can migrate it."""
        from longfold import _unpickle

        reducers = self.recipe.get_custom_reducers()
        return _unpickle, (self.to_config(), self.state_dict(), self.device, reducers)

    @property
    def task(self) -> Task:
        return self.decision_rule.task

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of `predict_proba`'s columns."""
        return list(self.task.classes)

    def _score(self, texts: Ragged, policy: Policy) -> tuple[DecisionInput, NoveltyResult]:
        positive = None if policy.positive is None else self.task.get_class_index(policy.positive)
        scores = score_top_k(self.task, self.engine, texts, required_class=positive)
        novelty = self.novelty_detector.detect_novelty(texts, scores)
        return DecisionInput.from_scores(scores, texts.lengths, novelty.shrinkage_weights), novelty

    def predict_proba(self, texts: Column) -> Array:
        """Return calibrated probabilities, as an array of `[documents, classes]`.

        An empty text gets the class frequencies of the training data. With more than 150 classes,
        all but a text's most probable ones get 0.
        """
        inputs, _ = self._score(as_texts(texts), self.policy)
        rule = self.decision_rule
        return rule.to_dense_probabilities(rule.compute_probabilities(inputs), inputs)

    def predict(
        self,
        texts: Column,
        *,
        threshold: float | None = None,
        positive: Label | None = None,
        min_confidence: float | None = None,
    ) -> list[Any]:
        """Predict each text. Each option replaces what a `target` chose in training.

        Args:
            texts: The documents.
            threshold: The probability from which the positive class is predicted.
            positive: That class. By default it is the second of two, or each of several labels.
            min_confidence: The confidence below which the model abstains. 0 switches that off.

        Returns:
            For each text a label, a list of labels for multi-label, or a number for a continuous
            score. It is None where the model abstains, and for an empty or missing text.
        """
        policy = self.policy.with_overrides(self.task, threshold, positive, min_confidence)
        if type(texts) is not list or len(texts) < _MIN_CHUNKED_TEXTS or self.recipe.has_network:
            return self._predict_labels(texts, policy)
        # Encoding and deciding hold the GIL, so each thread does them while the others score.
        chunks = parallel_map(partial(self._predict_labels, policy=policy), split_strings(texts))
        return list(chain.from_iterable(chunks))

    def _predict_labels(self, texts: Column, policy: Policy) -> list[Any]:
        if policy is self.policy and (fused := self._fused_decision) is not None:
            return fused.predict_labels(texts)
        inputs, novelty = self._score(as_texts(texts), policy)
        return self._decode_labels(self.decision_rule.decide(inputs, policy), novelty)

    @cached_property
    def _fused_decision(self) -> FusedDecision | None:
        parts = self.engine, self.decision_rule, self.policy, self.novelty_detector
        return FusedDecision.from_parts(*parts)

    def _decode_labels(self, output: DecisionOutput, novelty: NoveltyResult) -> list[Any]:
        labels = self.decision_rule.decode_predictions(output)
        for row in novelty.find_empty_rows():
            labels[row] = None
        return labels

    def predictions(
        self,
        texts: Column,
        *,
        threshold: float | None = None,
        positive: Label | None = None,
        min_confidence: float | None = None,
    ) -> Predictions:
        """Return what `predict` does, with confidences, probabilities and problems."""
        policy = self.policy.with_overrides(self.task, threshold, positive, min_confidence)
        if policy is self.policy and (fused := self._fused_decision) is not None:
            return fused.compute_predictions(texts)
        inputs, novelty = self._score(as_texts(texts), policy)
        output = self.decision_rule.decide(inputs, policy)
        return Predictions(
            labels=self._decode_labels(output, novelty),
            confidence=output.confidence,
            expected_rating=output.expected_ratings,
            unfamiliar=novelty.unfamiliar,
            problems=novelty.get_problems(),
            classes=self.task.classes,
            _class_ids=output.class_ids,
            _probabilities=output.probabilities,
            _to_dense=partial(self.decision_rule.to_dense_probabilities, inputs=inputs),
            _pandas_index=get_pandas_index(texts),
        )

    def get_column_examples(self, scores: bool, top: int | None = None) -> dict[str, list[Any]]:
        """Return values from which the type of each of `Predictions.columns` can be inferred."""
        names = self.predictions(as_texts([""])).columns(scores, top)
        examples: dict[str, list[Any]] = {name: [0.0] for name in names}
        label_columns = (f"top_{rank + 1}" for rank in range(top or 0))
        examples |= dict.fromkeys(examples.keys() & label_columns, self.classes)
        predictions = self.decision_rule.get_example_predictions()
        return examples | {"prediction": predictions, "problem": [""]}

    def evaluate_examples(
        self, examples: RawExamples, policy: Policy
    ) -> tuple[Evaluation, DecisionInput, NoveltyResult]:
        labels = self.task.encode_labels(examples.labels)
        self.task.check_known_labels(labels)
        inputs, novelty = self._score(examples.texts, policy)
        output = self.decision_rule.decide(inputs, policy)
        return Evaluation(self.decision_rule, output, labels), inputs, novelty

    def evaluate(
        self,
        texts: Column,
        labels: Column | None = None,
        *,
        spans: Column | None = None,
        by: Column | None = None,
        label_separator: str | None = None,
        length_bins: Sequence[int] = LENGTH_BINS,
        threshold: float | None = None,
        positive: Label | None = None,
        min_confidence: float | None = None,
        against: "Model | str | PathLike[str] | None" = None,
        report: str | PathLike[str] | None = None,
        names: Column | None = None,
    ) -> dict[str, Any]:
        """Measure the model on labelled documents. Unlabelled and empty ones are excluded.

        Args:
            texts: The documents.
            labels: Their labels, in any form that `train` accepts. By default, those of `spans`.
            spans: For each text, `None` or a list of `{"label", "start", "end"}`. It adds the key
                `evidence`, which measures the passages of `locate` against them.
            by: A value for each text, such as its language. It adds the key `by_group`, with the
                metrics for each value.
            label_separator: A string to split each label on. By default, that of training.
            length_bins: The word counts at which the rows of `by_length` start.
            threshold: As in `predict`.
            positive: As in `predict`.
            min_confidence: As in `predict`.
            against: An older model, or its directory, to compare with on the same documents.
            report: An HTML file to write the report to.
            names: A name for each text in the report and the comparison. By default, its
                position from 1.

        Returns:
            A dictionary with the keys of `longfold evaluate --json`.
        """
        from longfold.api.evaluate import evaluate_model

        return evaluate_model(
            self,
            texts,
            labels,
            spans=spans,
            by=by,
            label_separator=label_separator,
            length_bins=length_bins,
            threshold=threshold,
            positive=positive,
            min_confidence=min_confidence,
            against=against,
            report=report,
            names=names,
        )

    def explain(self, text: Any, label: Label | None = None) -> Explanation:
        """Attribute the prediction of one text to its passages and words.

        Args:
            text: The document. For a list of turns, spans count the characters of its
                `Speaker: words` lines.
            label: The class to explain. By default it is the predicted one.
        """
        document = as_texts([text])
        rule = self.decision_rule
        inputs, novelty = self._score(document, self.policy)
        output = rule.decide(inputs, self.policy).to_dense(len(self.task.classes))
        if label is None:
            class_index = int(np.argmax(output.probabilities + output.y_pred))
        else:
            class_index = self.task.get_class_index(label)
        problem = novelty.get_problems()[0]
        return explain_document(self.engine, rule, document, inputs, output, class_index, problem)

    def locate(
        self, texts: Column, label: Label | None = None, *, top: int = 1
    ) -> list[LocatedPassage]:
        """Find the passages that are the strongest evidence for a label.

        Args:
            texts: The documents.
            label: The label to search every document for. By default, each label that the model
                chooses for the document, even if it abstains.
            top: The number of passages for each document and label.

        Returns:
            The passages by document, then label, then descending score. An empty text has none.
        """
        check_locate_arguments(self.task, top)
        documents = as_texts(texts)
        class_index = None if label is None else self.task.get_class_index(label)
        inputs, _ = self._score(documents, self.policy if label is None else Policy(positive=label))
        output = self.decision_rule.decide(inputs, self.policy)
        return locate_passages(self.engine, self.task, documents, output, class_index, top)

    def _get_embedder(self) -> Embedder:
        if self.engine.embedder is None:
            raise InputError(
                f"The recipe {self.recipe.name} makes no vectors. Train one that does, such as "
                f"{format_values(RECIPES_WITH_EMBEDDINGS[:2])}."
            )
        return Embedder(self.engine.embedder)

    def embed(self, texts: Column) -> Array:
        """Return a vector for each text, as `[documents, width]`. An empty text gets zeros.

        A recipe that has no vectors, such as `fast`, raises `InputError`.
        """
        return self._get_embedder().embed(texts)

    def embed_segments(self, texts: Column) -> list[tuple[Array, Array]]:
        """Return, for each text, its segments' `[segments, 2]` character spans and vectors."""
        return self._get_embedder().embed_segments(texts)

    def to_config(self) -> Manifest:
        """Return everything but the arrays, as JSON values."""
        return {
            "format": FORMAT_VERSION,
            "recipe": recipe_to_config(self.recipe),
            "task": self.task.to_config(),
            "decision": self.decision_rule.to_config(),
            "policy": asdict(self.policy),
            "novelty": self.novelty_detector.to_config(),
            "training_fingerprints": self.training_fingerprints.to_config(),
            "saved_options": asdict(self.saved_options),
            "validation": _remove_training_terms(self.validation),
        }

    def state_dict(self) -> StateDict:
        parts = self.engine, self.novelty_detector, self.training_fingerprints
        return {name: array for part in parts for name, array in part.state_dict().items()}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model to a directory that is new, is empty, or holds a model to replace."""
        save_model_files(expand_path(folder), self.to_config(), self.state_dict())


def restore_model(
    config: Manifest, arrays: StateDict, device: str | None, reducers: Iterable[type]
) -> Model:
    """Invert `Model.to_config` and `Model.state_dict` of any format."""
    config, arrays = migrate_saved_model(config, arrays)
    recipe = recipe_from_config(config["recipe"], reducers)
    rule = restore_decision_rule(config["task"], config["decision"])
    fingerprints = TrainingFingerprints.from_state_dict(config["training_fingerprints"], arrays)
    return Model(
        engine=restore_engine(recipe, rule.task.get_engine_task(), arrays, device),
        recipe=recipe,
        decision_rule=rule,
        policy=Policy(**config["policy"]),
        novelty_detector=NoveltyDetector.from_state_dict(config["novelty"], arrays),
        training_fingerprints=fingerprints,
        validation=config["validation"],
        saved_options=SavedOptions(**config["saved_options"]),
        device=device,
    )


def load(
    folder: str | PathLike[str], *, device: str | None = None, reducers: Iterable[type] = ()
) -> Model:
    """Open a saved or exported model. Nothing is downloaded, and no code from it is run.

    Args:
        folder: What `Model.save`, `export` or `longfold train` wrote.
        device: As in `train`.
        reducers: Any `Reducer` classes of your own that the model was trained with.
    """
    return restore_model(*load_model_files(expand_path(folder)), device, reducers)
