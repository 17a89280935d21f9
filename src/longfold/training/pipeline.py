"""The training pipeline: resolve -> split -> pseudo-label -> fit -> calibrate -> refit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from longfold.engines.protocols import CheckpointDirectory, Engine
from longfold.engines.recipe_types import Recipe
from longfold.engines.recipes import DEFAULT_RECIPE, derive_recipe
from longfold.engines.resolve_defaults import resolve_defaults
from longfold.engines.top_k_scoring import score_top_k
from longfold.errors import InputError
from longfold.model.fingerprints import TrainingFingerprints
from longfold.model.model import Model
from longfold.model.novelty import NoveltyDetector
from longfold.model.target import Target
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.stats.label_leakage import find_leaking_terms
from longfold.system import limits
from longfold.system.progress import log
from longfold.system.threads import run_in_background
from longfold.tasks.examples import RawExamples
from longfold.tasks.task import Task
from longfold.training.calibration import Calibration, calibrate, get_validation_method
from longfold.training.data import (
    TrainingData,
    add_validation_set,
    make_training_data,
    split_by_time,
)
from longfold.training.fitting import FittedEngine, fit_engine
from longfold.training.options import TrainingOptions
from longfold.training.passages import estimate_evidence, fit_passage_stage
from longfold.training.resume import manage_checkpoints
from longfold.training.scoring import Repeats
from longfold.training.search import BudgetSearch
from longfold.training.semi_supervised.cross_validation import fit_with_pseudo_labels
from longfold.training.semi_supervised.strategy import Strategy, select_strategy
from longfold.training.semi_supervised.weak_supervision import PseudoLabels
from longfold.training.summary import (
    LeakingTerm,
    SearchSummary,
    TrainingSummary,
    UnlabelledSummary,
    format_leakage_warning,
)

_SCALE_SAMPLE_SIZE = 500  # documents


@dataclass(frozen=True, slots=True)
class TrainingResult:
    model: Model
    summary: TrainingSummary
    calibration: Calibration

    def with_model(self, model: Model, summary: TrainingSummary) -> Self:
        return replace(self, model=replace(model, validation=summary.to_dict()), summary=summary)


@dataclass(frozen=True, slots=True, kw_only=True)
class _ModelBuilder:
    """Calibrates fitted engines into models. A search builds one for each improvement."""

    data: TrainingData
    options: TrainingOptions
    target: Target | None
    fingerprints: TrainingFingerprints
    duplicate_count: int
    repeats: Repeats | None
    leaking_terms: list[LeakingTerm]
    pseudo_labels: PseudoLabels | None
    unlabelled: UnlabelledSummary | None = None

    def build_result(self, fitted: FittedEngine) -> TrainingResult:
        data = self.data
        metric = self.options.metric
        detector = NoveltyDetector.fit(data.context, fitted.held_out.training_overlap)
        calibration = calibrate(fitted, data, detector, self.repeats, metric, self.target)
        rule = calibration.evaluation.rule
        with_repeats = calibration.evaluation_with_repeats
        metrics: Any = calibration.evaluation.compute_metrics()
        if not data.task.is_single_label:
            metrics |= calibration.evaluation.compute_ranking_metrics(calibration.policy.positive)
        summary = TrainingSummary(
            trained_on=fitted.count_trained_documents(data.context),
            class_counts=data.y_true.sum(axis=0).tolist(),
            duplicate_count=self.duplicate_count,
            leaking_terms=self.leaking_terms,
            method=get_validation_method(data, fitted.recipe, calibration.held_out),
            metrics=metrics,
            metrics_with_repeats=with_repeats.compute_metrics() if with_repeats else None,
            target=calibration.target,
            unlabelled=self.unlabelled,
            evidence=estimate_evidence(data.task, fitted.held_out),
        )
        if self.pseudo_labels is not None:
            rule, summary = self.pseudo_labels.revise_estimate(fitted.engine, rule, summary)
        model = Model(
            engine=fitted.engine,
            recipe=fitted.recipe,
            decision_rule=rule,
            policy=calibration.policy,
            novelty_detector=detector,
            training_fingerprints=self.fingerprints,
            validation=summary.to_dict(),
            saved_options=self.options.saved_options,
            device=self.options.device,
        )
        return TrainingResult(model, summary, calibration)


def _resolve_recipe(options: TrainingOptions, examples: RawExamples, task: Task) -> Recipe:
    recipe = resolve_defaults(
        options.recipe, examples.majority_texts, len(task.classes), options.device
    )
    if examples.split_by is not None and recipe.budget is not None:
        return recipe.with_settings({"budget": recipe.budget / 2})  # The refit takes the rest.
    return recipe


def _split_data(
    data: TrainingData, valid: RawExamples | None, duplicates: DuplicateGroups
) -> TrainingData:
    """Return `data` with the validation set that the user chose, if any."""
    if data.examples.split_by is None:
        return data if valid is None else add_validation_set(data, valid, duplicates)
    if valid is not None:
        raise InputError("`valid` and `split_by` both choose the validation documents. Drop one.")
    return split_by_time(data)


def _find_repeats(
    all_data: TrainingData,
    data: TrainingData,
    valid: RawExamples | None,
    duplicates: DuplicateGroups,
) -> Repeats | None:
    """A validation set shows the traffic: texts recur no more often than they do in it."""
    max_fraction = 1 - len(data.valid.texts) / len(valid.texts) if valid and data.valid else 1
    return Repeats.from_duplicates(all_data.examples, duplicates, max_fraction)


def _find_leakage(examples: RawExamples, task: Task, strategy: Strategy) -> list[LeakingTerm]:
    if strategy is Strategy.WEAK_SUPERVISION:  # Pseudo-labels are derived from the texts' terms.
        return []
    found = find_leaking_terms(examples.texts, task.encode_labels(examples.labels).matrix)
    return [LeakingTerm(label=task.classes[index], word=word) for index, word in found]


def _search_models(recipe: Recipe, builder: _ModelBuilder) -> tuple[TrainingResult, bool]:
    """Return the best model within the budget, and whether Ctrl-C interrupted the search."""
    options = builder.options
    search = BudgetSearch(recipe, builder.data.context, options.metric, options.start_time)
    result = None
    title = ""
    is_interrupted = False

    def add_search_summary(result: TrainingResult) -> TrainingResult:
        search_summary = SearchSummary(title, [*search.tried], [*search.not_tried])
        return result.with_model(result.model, replace(result.summary, search=search_summary))

    try:
        for trial in search:
            fitted = FittedEngine(trial.recipe, trial.engine, trial.held_out, trial.valid)
            result = builder.build_result(fitted)
            title = trial.title
            if options.on_improvement is not None:
                options.on_improvement(add_search_summary(result).model)
    except KeyboardInterrupt:
        if result is None:
            raise
        log.warning("Interrupted. Keeping the best model so far.")
        is_interrupted = True
    assert result is not None
    return add_search_summary(result), is_interrupted


def _compute_logit_scale_ratio(model: Model, refitted: Engine, data: TrainingData) -> float:
    """Return the mean margin of `model` over that of `refitted`, on documents that both trained on.

    Each fit of `fast` learns its own logit scale, which is noise if held-out texts carry no signal.
    """
    corpus = data.context.corpus
    earlier = np.flatnonzero(~data.examples.get_latest_mask(corpus.duplicate_ids, one_in=10))
    texts = corpus.take(np.random.default_rng(0).permutation(earlier)[:_SCALE_SAMPLE_SIZE]).texts
    before, after = (
        task.compute_margins(score_top_k(task, engine, texts).logits).mean()
        for engine, task in (
            (model.engine, model.task.get_engine_task()),
            (refitted, data.context.task),
        )
    )
    return float(before / after) if before > 0 and after > 0 else 1.0


def _refit_model(
    result: TrainingResult,
    data: TrainingData,
    options: TrainingOptions,
    checkpoints: CheckpointDirectory | None,
) -> TrainingResult:
    """Fit the same recipe on all of `data`, and keep the calibration of `result`."""
    log.info("Training again, on all the documents.")
    context = fit_passage_stage(result.model.recipe, data, options.classes)
    context = replace(context, checkpoints=checkpoints and checkpoints.for_second_run())
    if options.recipe.budget is not None:  # On a GPU, nothing else bounds fine-tuning.
        context = replace(context, deadline=options.start_time + options.recipe.budget)
    try:
        fitted = fit_engine(result.model.recipe, context)
    except TimeoutError:
        log.warning("`budget` has run out, so the model is not trained on the latest documents.")
        return result
    priors = data.y_true.mean(axis=0).tolist()
    rule = replace(result.model.decision_rule, task=data.task, priors=priors)
    if not fitted.recipe.has_network:
        ratio = _compute_logit_scale_ratio(result.model, fitted.engine, data)
        rule = replace(rule, inverse_temperature=ratio * rule.inverse_temperature)
    model = replace(
        result.model,
        engine=fitted.engine,
        decision_rule=rule,
        novelty_detector=NoveltyDetector.fit(context, fitted.held_out.training_overlap),
    )
    summary = replace(
        result.summary,
        trained_on=fitted.count_trained_documents(context),
        class_counts=data.y_true.sum(axis=0).tolist(),
    )
    return result.with_model(model, summary)


def _fit_model(recipe: Recipe, builder: _ModelBuilder, all_data: TrainingData) -> TrainingResult:
    """Fit or search, calibrate, and after a time split refit on `all_data`."""
    data = builder.data
    options = builder.options
    with manage_checkpoints(data.context, recipe, options.checkpoint, options.resume) as directory:
        context = replace(fit_passage_stage(recipe, data, options.classes), checkpoints=directory)
        builder = replace(builder, data=replace(data, context=context))
        if recipe.budget is None:
            result = builder.build_result(fit_engine(recipe, context))
            is_interrupted = False
        else:
            result, is_interrupted = _search_models(recipe, builder)
        if data.examples.split_by is not None and not is_interrupted:
            result = _refit_model(result, all_data, options, directory)
        if options.on_improvement is not None:  # It may save, so it precedes the cleanup.
            options.on_improvement(result.model)
    return result


def run_pipeline(
    examples: RawExamples, valid: RawExamples | None, options: TrainingOptions
) -> TrainingResult:
    """Train a calibrated model on `examples`, which may include unlabelled documents."""
    strategy, task = select_strategy(examples, options, has_validation_set=valid is not None)
    if options.report is not None:
        limits.check_dense_classes(len(task.classes), "a report")
    recipe = _resolve_recipe(options, examples, task)

    pseudo_labels = None
    if strategy is Strategy.WEAK_SUPERVISION:
        pseudo_labels = PseudoLabels.from_examples(examples, task, recipe, options)
        examples = pseudo_labels.examples
        if recipe.budget is not None:  # A search would rank its models by the pseudo-labels.
            recipe = derive_recipe(DEFAULT_RECIPE, recipe)
    elif strategy is Strategy.SUPERVISED:
        examples = replace(examples, unlabelled=None)

    with run_in_background(_find_leakage, examples, task, strategy) as get_leaking_terms:
        duplicates = DuplicateGroups.from_texts(examples.texts)
        leaking_terms = get_leaking_terms()
    all_data = make_training_data(
        examples, duplicates.duplicate_ids, task, options.seed, options.device
    )
    data = _split_data(all_data, valid, duplicates)
    builder = _ModelBuilder(
        data=data,
        options=options,
        target=options.target and options.target.resolve_for_task(data.task),
        fingerprints=TrainingFingerprints.from_duplicate_groups(duplicates),
        duplicate_count=duplicates.duplicate_count,
        repeats=_find_repeats(all_data, data, valid, duplicates),
        leaking_terms=leaking_terms,
        pseudo_labels=pseudo_labels,
    )
    del duplicates  # Its sketch is proportional to the corpus, and fitting needs the memory.
    if leaking_terms:
        log.warning(format_leakage_warning(leaking_terms))

    if strategy is Strategy.SELF_TRAINING:
        first_stage, unlabelled = fit_with_pseudo_labels(recipe, data, options)
        data = replace(data, context=replace(data.context, first_stage=first_stage))
        builder = replace(builder, data=data, unlabelled=unlabelled)
    return _fit_model(recipe, builder, all_data)
