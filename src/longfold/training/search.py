"""The `auto` recipe: trials in a fixed order, under a deadline.

`fast` always comes first. With a GPU, one hybrid follows, and `finetune` gets all the remaining
time. On a CPU, each hybrid changes one thing in the best so far: the encoder, longer excerpts,
a second encoder, more documents, a larger encoder. `finetune` gets whatever time those leave.
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import PurePath
from threading import Thread
from typing import Any

import numpy as np

from longfold.encoders.hub import resolve_encoder_directory
from longfold.engines import backends, recipes
from longfold.engines.cascade.hybrid import fit_first_stage
from longfold.engines.protocols import Engine, FitContext, HeldOutScores
from longfold.engines.recipe_types import AutoRecipe, Recipe
from longfold.engines.registry import get_engine_type
from longfold.errors import InputError
from longfold.system.progress import log
from longfold.system.threads import get_process_count
from longfold.system.timing import measure_seconds_per_item
from longfold.tasks.splits import has_few_labels
from longfold.training.hybrid_trials import EXCERPT_SIZES, HybridFitter, HybridPlan
from longfold.training.selection import Z_THRESHOLD, Trial, select_best_trial

LARGE_ENCODER = recipes.BASE_ENCODER
_LARGE_ENCODER_COST = 3  # relative to the slowest small encoder, until it is measured

# Fractions of the budget: for the first hybrid, for each trial's validation, and for saving.
_FIRST_HYBRID_FRACTION = 0.03
_VALIDATION_FRACTION = 0.02
_SAVING_FRACTION = 0.02
_OPTIONAL_FRACTION = 0.4  # of the remaining time, for work that must leave time for later trials
_MIN_LOADING_SECONDS = 5.0
_MIN_VALIDATED_DOCUMENTS = 100
_FIRST_DOCUMENTS = 1500  # in the first hybrid on a CPU
_GPU_DOCUMENTS = 20_000  # in the only hybrid on a GPU
_MAX_FIRST_EXCERPT = 4400  # bytes
_GROWTH = 2.5  # of the document count
_MIN_GROWTH = 1.15
_MIN_OVERLAP = 0.6  # of the best hybrid's documents, for another to be comparable with it

_MIN_FINETUNE_DOCUMENTS = 500  # It is validated on a tenth of them.
_MIN_FINETUNE_SPANS = 500  # suffice instead
# The fewest training tokens, unless the corpus has fewer, for a small and for a base encoder.
_MIN_SMALL_TOKENS = 300_000
_MIN_BASE_TOKENS = 2_000_000
_TRAINING_COST = 7  # relative to encoding, with start-up and validation
_BYTES_PER_TOKEN = 4.3
_MAX_SMALL_WIDTH = 512
_SMALL_LEARNING_RATE = 1e-4


def _download_encoder(name: str, timeout: float) -> None:
    """Raise `TimeoutError` after `timeout` seconds. The download continues in the background."""
    future = Future[object]()

    def download() -> None:
        try:
            future.set_result(resolve_encoder_directory(name))
        except Exception as error:
            future.set_exception(error)

    Thread(target=download, daemon=True).start()
    future.result(timeout)


class BudgetSearch:
    """Iterating runs the search, and yields each trial that becomes the best so far."""

    def __init__(
        self, recipe: Recipe, context: FitContext, metric: str | None, start_time: float
    ) -> None:
        if get_process_count() > 1:
            raise InputError("`budget` needs a single process. Start longfold without a launcher.")
        assert isinstance(recipe, AutoRecipe)
        self._recipe = recipe
        self._metric = metric
        self._start_time = start_time
        self._context = replace(context, valid=None)
        self._valid = context.valid
        self.tried: list[dict[str, Any]] = []
        self.not_tried: list[str] = []
        self._trials: list[Trial] = []  # `fast`, then `finetune`
        self._hybrids: dict[HybridPlan, Trial] = {}
        self._best_plan = HybridPlan((), 0, 0)  # the hybrid that the next one builds on
        self._fitter: HybridFitter

    def __iter__(self) -> Iterator[Trial]:
        best = None
        for _ in self._run_trials():
            # A lucky result on few documents must not outrank one on many.
            min_count = min(self._best_plan.document_count / 2, self._fitter.hard_count)
            hybrids = [t for plan, t in self._hybrids.items() if plan.document_count >= min_count]
            if (trial := select_best_trial(self._trials + hybrids)) is not best:
                yield (best := trial)

    def _run_trials(self) -> Iterator[object]:
        """Yield after each trial."""
        yield self._fit_fast()
        if not (self._trials[0].has_errors or has_few_labels(self._context.corpus.y_true)):
            self.not_tried.append("pretrained encoders: fast made no held-out errors.")
            return
        is_auto = self._recipe.cascade.encoder == "auto"
        small = recipes.ENGLISH_ENCODERS if is_auto else (self._recipe.cascade.encoder,)
        gpu_encoders = (LARGE_ENCODER, *small) if is_auto else small
        skip_reason = self._find_reason_to_skip_finetune()
        device = backends.resolve_device(self._context.device, self._recipe.cascade.precision)
        if device == "cpu" or skip_reason:
            yield from self._try_hybrids(small)
        elif name := next(filter(self._load_encoder, gpu_encoders), None):
            yield self._try_first_hybrid(name, _GPU_DOCUMENTS)
        if skip_reason:
            self.not_tried.append(f"{recipes.FINETUNE}: {skip_reason}")
        elif self._fitter.encoders:
            yield self._try_finetune(device)

    @property
    def _remaining_seconds(self) -> float:
        """The time for training and encoding, less what must follow them."""
        reserved = _SAVING_FRACTION + (0 if self._valid is None else _VALIDATION_FRACTION)
        deadline = self._start_time + (1 - reserved) * self._recipe.budget
        return deadline - 2 * self._fitter.fit_seconds - time.monotonic()

    def _measure_prediction_seconds(self, engine: Engine) -> float:
        texts = self._context.corpus.texts
        sample = texts.take(np.random.default_rng(0).permutation(len(texts))[:256])
        mean_bytes = max(float(texts.lengths.mean()), 1.0)
        return measure_seconds_per_item(engine.score, sample, 0.1) * mean_bytes

    def _record_trial(
        self, title: str, recipe: Recipe, fitted: tuple[Engine, HeldOutScores], seconds: float
    ) -> Trial:
        """Validate and log a trial that takes `seconds` to predict a document."""
        valid = None
        if self._valid is not None:
            count = int(_VALIDATION_FRACTION * self._recipe.budget / seconds)
            rows = np.random.default_rng(0).permutation(len(self._valid))
            sample = self._valid.take(np.sort(rows[: max(count, _MIN_VALIDATED_DOCUMENTS)]))
            valid = HeldOutScores.from_engine(fitted[0], sample)
        trial = Trial(title, recipe, *fitted, seconds, self._context, self._metric, valid)
        # Trials hold out different samples, so report the value of `fast` plus the paired gain.
        fast = self._trials[0] if self._trials else trial
        gain, error = trial.compute_gain(fast)
        value = min(max(fast.metric_value + gain, 0), 1)
        elapsed = time.monotonic() - self._start_time
        self.tried.append(
            {"model": title, "metric": trial.metric_name, "value": value, "gain": gain}
            | {"gain_error": error, "documents_per_second": 1 / seconds, "seconds": elapsed}
        )
        result = f"{trial.metric_name} {value:.1%} ({100 * gain:+.1f})"
        log.info(f"After {elapsed:,.0f} s, {title}: {result}")
        return trial

    def _fit_fast(self) -> Trial:
        recipe = recipes.derive_recipe(recipes.DEFAULT_RECIPE, self._recipe)
        fitted = fit_first_stage(recipe, self._context)
        seconds = self._measure_prediction_seconds(fitted[0])
        self._trials.append(fast := self._record_trial(recipe.name, recipe, fitted, seconds))
        self._fitter = HybridFitter(fast)
        return fast

    def _record_failure(self, subject: object, error: Exception) -> bool:
        """Add to `not_tried`, and return False."""
        resource = "memory" if isinstance(error, MemoryError) else "time"
        reason = error if isinstance(error, InputError) else f"there was not enough {resource}."
        self.not_tried.append(f"{subject}: {reason}")
        return False

    def _load_encoder(self, name: str) -> bool:
        settings = replace(self._recipe.cascade.encoding, encoder=name)
        has_fallback = self._fitter.encoders or name == LARGE_ENCODER
        try:
            if (seconds := self._remaining_seconds) < _MIN_LOADING_SECONDS:
                raise TimeoutError
            _download_encoder(name, seconds * (_OPTIONAL_FRACTION if has_fallback else 1))
            encoder = backends.load_pretrained_encoder(settings, self._context.device)
            self._fitter.add_encoder(name, encoder)
        except (InputError, TimeoutError, MemoryError) as error:
            return self._record_failure(name, error)
        return True

    def _try_hybrid(
        self, plan: HybridPlan, min_documents: float, time_fraction: float = 1
    ) -> HybridPlan | None:
        """Fit and return `plan` with the documents that the time allows, or else return None."""
        seconds = time_fraction * self._remaining_seconds
        try:
            affordable = self._fitter.limit_documents(plan, seconds)
            if affordable.document_count >= min_documents:
                deadline = time.monotonic() + self._remaining_seconds
                affordable = self._fitter.encode(affordable, deadline)
            if affordable.document_count < min_documents:
                raise TimeoutError
            fitted = self._fitter.fit(affordable)
        except (InputError, TimeoutError, MemoryError) as error:
            self._record_failure(f"hybrid, {plan}", error)
            return None
        recipe = recipes.derive_recipe(recipes.HYBRID, self._recipe, affordable.to_settings())
        seconds = self._fitter.estimate_prediction_seconds(affordable, fitted[0])
        title = f"{recipe.name}, {affordable}"
        self._hybrids[affordable] = self._record_trial(title, recipe, fitted, seconds)
        return affordable

    def _try_first_hybrid(self, encoder: str, max_documents: int) -> HybridPlan:
        fitter = self._fitter
        seconds = _FIRST_HYBRID_FRACTION * self._recipe.budget
        plan = HybridPlan((encoder,), EXCERPT_SIZES[0], min(max_documents, fitter.max_documents))
        # A corpus that fits gets long excerpts untested: few documents could not show their gain.
        for size in fitter.list_longer_sizes(plan.excerpt_size):
            longer = replace(plan, excerpt_size=size)
            fits = fitter.limit_documents(longer, seconds).document_count == fitter.max_documents
            plan = longer if fits and size <= _MAX_FIRST_EXCERPT else plan
        count = max(fitter.limit_documents(plan, seconds).document_count, fitter.min_documents)
        plan = replace(plan, document_count=count)
        self._best_plan = self._try_hybrid(plan, fitter.min_documents) or self._best_plan
        return self._best_plan

    def _has_lower_loss(self, plan: HybridPlan, z_threshold: float) -> bool:
        scores, best = (self._hybrids[key].training_scores for key in (plan, self._best_plan))
        return scores.has_lower_loss(best, z_threshold)

    def _get_comparable_count(self, overlap: float = _MIN_OVERLAP) -> int:
        """Return the documents that a hybrid needs to be compared with the best one."""
        sufficient_count = max(self._fitter.hard_count, _FIRST_DOCUMENTS)
        return min(math.ceil(overlap * self._best_plan.document_count), sufficient_count)

    def _try_variant(
        self, z_threshold: float = Z_THRESHOLD, is_last: bool = False, **changes: Any
    ) -> bool:
        """Fit the best plan with `changes`, and return whether that becomes the best plan."""
        best = self._best_plan
        can_grow = best.document_count < self._fitter.max_documents and not is_last
        time_fraction = _OPTIONAL_FRACTION if can_grow else 1
        plan = self._try_hybrid(
            replace(best, **changes), self._get_comparable_count(), time_fraction
        )
        if plan and self._has_lower_loss(plan, z_threshold):
            self._best_plan = plan
        return self._best_plan != best

    def _add_documents(self, target_count: float = math.inf) -> Iterator[None]:
        """Grow the best plan until it has `target_count` documents or its loss stops falling."""
        is_gaining = True
        max_count = self._fitter.max_documents
        while is_gaining and self._best_plan.document_count < min(target_count, max_count):
            count = self._best_plan.document_count
            target = math.ceil(_GROWTH * count)
            target = max_count if _MIN_GROWTH * target > max_count else target
            larger = replace(self._best_plan, document_count=target)
            if not (plan := self._try_hybrid(larger, min(_MIN_GROWTH * count, target))):
                break
            is_gaining = count < self._fitter.hard_count or self._has_lower_loss(plan, 0)
            self._best_plan = plan
            yield

    def _try_large_encoder(self) -> Iterator[object]:
        best = self._best_plan
        fitter = self._fitter
        count = self._get_comparable_count(overlap=1)
        seconds_per_byte = _LARGE_ENCODER_COST * max(fitter.seconds_per_byte.values())
        byte_count = self._get_comparable_count() * fitter.get_mean_bytes(best.excerpt_size)
        if seconds_per_byte * byte_count > self._remaining_seconds:  # Avoid a useless download.
            self._record_failure(LARGE_ENCODER, TimeoutError())
        elif self._load_encoder(LARGE_ENCODER):
            for names in ((LARGE_ENCODER,), (LARGE_ENCODER, best.encoders[-1])):
                yield self._try_variant(is_last=True, encoders=names, document_count=count)
            if self._best_plan != best:
                yield from self._add_documents()

    def _try_hybrids(self, encoders: tuple[str, ...]) -> Iterator[object]:
        for name in filter(self._load_encoder, encoders):
            if self._hybrids:  # The encoders are of a similar size, so any gain is enough.
                yield self._try_variant(0, encoders=(name,))
            else:
                yield self._try_first_hybrid(name, _FIRST_DOCUMENTS)
        if not self._hybrids:
            return
        for size in self._fitter.list_longer_sizes(self._best_plan.excerpt_size):
            yield (is_better := self._try_variant(excerpt_size=size))
            if not is_better:
                break
        if len(self._fitter.encoders) > 1:
            yield from self._add_documents(_FIRST_DOCUMENTS)  # Fewer cannot show a pair's gain.
            yield self._try_variant(encoders=tuple(reversed(self._fitter.encoders)))
        yield from self._add_documents()
        if self._recipe.cascade.encoder == "auto":
            yield from self._try_large_encoder()

    def _find_reason_to_skip_finetune(self) -> str | None:
        corpus = self._context.corpus
        has_few_documents = has_few_labels(corpus.y_true) or len(corpus) < _MIN_FINETUNE_DOCUMENTS
        has_few_spans = corpus.spans is None or len(corpus.spans.data) < _MIN_FINETUNE_SPANS
        if has_few_documents and has_few_spans:
            return "there are too few labels for it."
        return None if backends.is_torch_installed() else "it needs the neural extra."

    def _plan_finetune(self, device: str) -> dict[str, Any]:
        """Return the settings for the largest encoder that the time allows."""
        fitter = self._fitter
        corpus_tokens = len(self._context.corpus.texts.data) / _BYTES_PER_TOKEN
        # The best hybrid's small encoder or, if it has none, the first that was loaded.
        small = [name for name in self._best_plan.encoders if name != LARGE_ENCODER]
        name = [*small, *fitter.encoders][0]
        seconds_per_token = _TRAINING_COST * _BYTES_PER_TOKEN * fitter.seconds_per_byte[name]
        token_count = int(self._remaining_seconds / seconds_per_token)
        settings: dict[str, Any] = {"max_tokens": token_count} if device == "cpu" else {}
        is_small = fitter.encoders[name].backend.width <= _MAX_SMALL_WIDTH
        if device != "cpu" and self._recipe.cascade.encoder == "auto" and name == LARGE_ENCODER:
            is_small = token_count < min(_MIN_BASE_TOKENS, corpus_tokens)
            name = recipes.DEFAULT_ENCODER if is_small else recipes.BASE_ENCODER
            _download_encoder(name, self._remaining_seconds)
        elif token_count < min(_MIN_SMALL_TOKENS, corpus_tokens):
            raise TimeoutError
        if is_small:
            settings["encoder_learning_rate"] = _SMALL_LEARNING_RATE
        return settings | {"encoder": name}

    def _try_finetune(self, device: str) -> Trial | None:
        fast = self._trials[0]
        try:
            settings = self._plan_finetune(device)
            recipe = recipes.derive_recipe(recipes.FINETUNE, self._recipe, settings)
            # With spans, the held-out documents are encoded again to rank their passages.
            must_reserve = device == "cpu" and self._context.corpus.spans is not None
            deadline = time.monotonic() + self._remaining_seconds * (0.75 if must_reserve else 1)
            first_stage = fast.engine, fast.held_out
            context = replace(self._context, first_stage=first_stage, deadline=deadline)
            fitted = get_engine_type(recipe, context.task).fit(recipe, context)
        except (InputError, TimeoutError, MemoryError) as error:
            self._record_failure(recipes.FINETUNE, error)
            return None
        title = f"{recipe.name}, {PurePath(settings['encoder']).name}"
        seconds = self._measure_prediction_seconds(fitted[0])
        self._trials.append(self._record_trial(title, recipe, fitted, seconds))
        return self._trials[-1]
