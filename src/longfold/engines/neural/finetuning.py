"""Training the network of `finetune`."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from longfold.encoders.segment_encoder import tokenize_in_batches
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.engines.backends import create_encoder, select_backend
from longfold.engines.passage_attention import (
    PassageAttentionEngine,
    PassageHead,
    tokenize_passages,
)
from longfold.engines.protocols import Corpus, FitContext, HeldOutScores
from longfold.engines.recipe_types import FinetuneRecipe
from longfold.neural.backend import TorchBackend
from longfold.neural.loading import load_torch_encoder
from longfold.neural.passage_network import UNSUPERVISED, PassageExamples, PassageNetwork
from longfold.neural.runtime import convert_out_of_memory, scale_batch_tokens, use_seed
from longfold.neural.trainer import Trainer, get_training_device
from longfold.ragged import Ragged
from longfold.settings.parts import TrainingSettings
from longfold.system.progress import log
from longfold.system.timing import measure_seconds_per_item
from longfold.tasks.spans import make_passage_targets
from longfold.text.passages import split_passages
from longfold.text.tokenizer import TokenizedDocuments

# A small corpus gets smaller batches, so that an epoch has this many steps.
_MIN_STEPS_PER_EPOCH, _MIN_BATCH_DOCUMENTS = 200, 8
_MAX_VALIDATION_TIME_FRACTION = 0.15
_MIN_VALIDATION_DOCUMENTS = 30
_FREEZING_SECONDS = 8.0  # to copy the weights off the device, or to build an ONNX graph


def _make_passage_targets(corpus: Corpus) -> Ragged:
    """Return each document's `[passages, classes]` targets, with no columns if it has no spans."""
    passages = split_passages(corpus.texts)
    if corpus.spans is None or not len(corpus.spans.data):
        return Ragged(np.zeros((len(passages), 0), np.int8), passages.offsets)
    targets, is_supervised = make_passage_targets(passages, corpus.spans, corpus.y_true)
    mask = is_supervised[passages.document_indices]
    return Ragged(np.where(mask, targets, np.int8(UNSUPERVISED)), passages.offsets)


def make_passage_examples(
    corpus: Corpus, tokenizer: WindowTokenizer, max_windows: int, seed: int
) -> PassageExamples:
    """Tokenize `corpus`, dropping the documents that have no tokens."""
    parts = []
    for batch in tokenize_in_batches(corpus.texts, partial(tokenize_passages, tokenizer)):
        windows = batch.windows
        first_passages = np.repeat(batch.passages.offsets[:-1], windows.by_document.lengths)
        indices = np.maximum(batch.passage_ids - first_passages, -1)
        rows = np.column_stack([windows.segments.data, indices]).astype(np.int32)
        parts.append(replace(windows, segments=Ragged(rows, windows.segments.offsets)))
    tokens, targets = TokenizedDocuments.join(parts), _make_passage_targets(corpus)
    examples = PassageExamples(
        tokens,
        corpus.y_true,
        corpus.weights,
        passage_targets=targets,
        max_windows=max_windows,
        seed=seed,
    )
    return examples.take(np.flatnonzero((np.diff(tokens.documents) > 0) & (targets.lengths > 0)))


def _get_training_settings(recipe: FinetuneRecipe, examples: PassageExamples) -> TrainingSettings:
    settings = recipe.training
    batch_size = max(len(examples) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_DOCUMENTS)
    settings = replace(settings, batch_documents=min(settings.batch_documents, batch_size))
    if max_tokens := recipe.finetuning.max_tokens:
        max_epochs = max_tokens / max(int(examples.token_counts.sum()), 1)
        if max_epochs < settings.epochs:
            return replace(settings, epochs=max_epochs, min_steps=0)
        return replace(settings, max_epochs=min(settings.max_epochs, int(max_epochs)))
    return settings


def _reserve_validation_time(
    backend: TorchBackend, windows: Ragged, bytes_per_token: float, valid: Corpus, deadline: float
) -> tuple[Corpus, float]:
    """Return as much of `valid` as there is time to score, and the time when training must end."""

    def encode_windows(batch: Ragged) -> None:
        backend.sum_token_vectors(batch, np.zeros(len(batch.data), int), 1)

    seconds_per_byte = measure_seconds_per_item(encode_windows, windows, 0.5) / bytes_per_token

    # With spans, model selection and the training summary each rank the passages once more.
    pass_count = 1 if valid.spans is None else 3
    order = np.random.default_rng(0).permutation(len(valid))
    seconds = np.cumsum(valid.texts.lengths[order]) * seconds_per_byte * pass_count
    max_seconds = _MAX_VALIDATION_TIME_FRACTION * (deadline - time.monotonic())
    count = min(
        max(int(np.searchsorted(seconds, max_seconds)), _MIN_VALIDATION_DOCUMENTS), len(valid)
    )
    end_time = deadline - 1.25 * seconds[count - 1] - _FREEZING_SECONDS
    if end_time - time.monotonic() < seconds[count - 1]:
        raise TimeoutError
    return valid.take(np.sort(order[:count])), end_time


def _extract_head(network: PassageNetwork, has_spans: bool) -> PassageHead:
    tensors = (
        network.attention_weights,
        network.attention_bias,
        network.get_value_weights(),
        network.document_bias,
    )
    attention_weights, attention_bias, value_weights, document_bias = (
        tensor.detach().cpu().numpy() for tensor in tensors
    )
    return PassageHead(
        attention_weights, attention_bias, value_weights, document_bias, np.array([has_spans])
    )


@convert_out_of_memory()
def fit_passage_attention(
    recipe: FinetuneRecipe, context: FitContext
) -> tuple[PassageAttentionEngine, HeldOutScores]:
    """The held-out documents select no weights, so their scores are unbiased for stacking."""
    finetuning, device = recipe.finetuning, get_training_device(context.device)
    with use_seed(context.seed):
        encoder, tokenizer = load_torch_encoder(recipe.encoding, finetuning.dropout)
    encoder.pooling = "tokens"
    select_backend(encoder.to_weights(), recipe.encoding.precision, str(device))  # Fails early.
    train, valid = context.split_validation()
    examples = make_passage_examples(train, tokenizer, finetuning.max_windows, context.seed)
    end_time = math.inf
    if math.isfinite(context.deadline):
        backend = TorchBackend(encoder, tokenizer, str(device))
        windows = examples.get_token_ids()
        bytes_per_token = len(train.texts.data) / max(len(windows.data), 1)
        valid, end_time = _reserve_validation_time(
            backend, windows, bytes_per_token, valid, context.deadline
        )
    elif device.type == "cpu" and not finetuning.max_tokens:
        log.info("Fine-tuning on a CPU is slow. `budget` or the setting max_tokens limits it.")

    priors = (train.y_true.sum(axis=0) + 1) / (len(train) + 2)
    prior_logits = np.log(priors if context.task.is_single_label else priors / (1 - priors))
    has_spans = examples.passage_targets.data.shape[1] > 0
    max_tokens = scale_batch_tokens(recipe.encoding.encoder_tokens, device)
    network = PassageNetwork(encoder, prior_logits, has_spans, max_tokens)
    learning_rates: dict[nn.Module, float] = {encoder: finetuning.encoder_learning_rate}
    with use_seed(context.seed):
        trainer = Trainer(
            network, _get_training_settings(recipe, examples), context, learning_rates
        )
        trainer.fit(examples, None, "Fine-tuning", sort_by_length=False, end_time=end_time)
    del trainer  # Frees the optimizer's state on the device.

    frozen = create_encoder(tokenizer, encoder.to_weights(), str(device), True, encoder)
    engine = PassageAttentionEngine(frozen, _extract_head(network, has_spans))
    return engine, HeldOutScores.from_engine(engine, valid)
