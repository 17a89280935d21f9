"""Fine-tuning on single windows, each with its document's label: Pappagari et al.'s first stage."""

import json
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import nn
from xxhash import xxh3_128, xxh3_128_digest

from longfold.engines.neural.probing import fit_probe, replace_tokens_with_vectors
from longfold.engines.protocols import FitContext
from longfold.engines.recipe_types import PretrainedRecipe
from longfold.neural.backend import TorchBackend
from longfold.neural.batches import TokenizedExamples
from longfold.neural.network import HierarchicalNetwork
from longfold.neural.reducers import MeanReducer
from longfold.neural.runtime import scale_batch_tokens, use_seed
from longfold.neural.trainer import Trainer
from longfold.ragged import get_position_ids, lengths_to_offsets
from longfold.settings.parts import TrainingSettings
from longfold.system import cache
from longfold.system.progress import log
from longfold.system.threads import get_process_count
from longfold.text.tokenizer import TokenizedDocuments

_VALIDATION_TOKENS = 30_000
_MAX_EPOCHS = 3  # when a small sample is repeated to reach `tuning_min_steps`


def sample_single_windows(examples: TokenizedExamples, max_tokens: int = 0) -> TokenizedExamples:
    """Return windows as documents, with about `max_tokens` in total, or all if that is 0.

    Every document contributes one window before any contributes two, so long ones do not dominate.
    """
    windows, counts = examples.tokens.segments, np.diff(examples.tokens.documents)
    document_ids, rng = np.repeat(np.arange(len(counts)), counts), np.random.default_rng(0)
    # A document's last window may have only a few tokens, so longer windows are taken first.
    by_document = np.lexsort((rng.random(len(windows)), -windows.lengths, document_ids))
    order = by_document[np.lexsort((rng.random(len(windows)), get_position_ids(counts)))]
    selected = order[lengths_to_offsets(windows.lengths[order])[:-1] < (max_tokens or np.inf)]
    return TokenizedExamples(
        TokenizedDocuments(windows.take(selected), np.arange(len(selected) + 1)),
        examples.targets[document_ids[selected]],
        None if examples.weights is None else examples.weights[document_ids[selected]],
    )


def _get_training_settings(recipe: PretrainedRecipe) -> TrainingSettings:
    """Return this stage's settings, which are independent of the aggregator's."""
    return TrainingSettings(
        learning_rate=recipe.fine_tuning.probe_learning_rate,
        max_grad_norm=1.0,
        batch_documents=recipe.fine_tuning.tuning_batch,
        batch_tokens=1 << 20,
        epochs=recipe.fine_tuning.tuning_epochs,
        min_steps=recipe.fine_tuning.tuning_min_steps,
        max_epochs=_MAX_EPOCHS,
        evaluation_count=3,
        patience=0,
        keep_best="loss",
        mixed_precision=recipe.training.mixed_precision,
    )


def _get_parameters_by_cache_key(
    network: nn.Module, configuration: list[object], splits: list[TokenizedExamples]
) -> dict[bytes, nn.Parameter]:
    digest = xxh3_128(json.dumps(configuration).encode())
    for split in splits:
        digest.update(split.tokens.segments.data.tobytes() + split.targets.tobytes())
        digest.update(b"" if split.weights is None else split.weights.tobytes())
    return {
        xxh3_128_digest(digest.digest() + name.encode()): parameter
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }


@torch.no_grad()
def _load_from_cache(parameters: dict[bytes, nn.Parameter]) -> bool:
    """Overwrite `parameters` and return True, if the cache has all of them."""
    # With several processes, a cache hit in only some would leave the others waiting.
    entries = cache.read_entries(list(parameters)) if get_process_count() == 1 else {}
    if len(entries) < len(parameters):
        return False
    for key, parameter in parameters.items():
        values = torch.frombuffer(bytearray(entries[key]), dtype=parameter.dtype)
        parameter.copy_(values.view_as(parameter))
    return True


def tune_on_windows(
    recipe: PretrainedRecipe,
    context: FitContext,
    backend: TorchBackend,
    probe: nn.Linear,
    train: TokenizedExamples,
    valid: TokenizedExamples,
) -> None:
    """Train `backend.module` and `probe`.

    The result is cached, and is seeded by `tuning_seed` alone, so that other recipes and seeds can
    share it.
    """
    tuning, settings, encoder = recipe.fine_tuning, _get_training_settings(recipe), backend.module
    max_tokens = scale_batch_tokens(recipe.encoding.encoder_tokens, backend.device)
    network = HierarchicalNetwork(
        encoder, MeanReducer(encoder.width, recipe.reducers), probe, max_tokens
    )
    train = sample_single_windows(train, tuning.tuning_tokens)
    valid = sample_single_windows(valid, _VALIDATION_TOKENS)
    digest, uses_softmax = encoder.to_weights().compute_digest(), context.task.is_single_label
    configuration = [digest, asdict(tuning), asdict(settings), uses_softmax]
    parameters = _get_parameters_by_cache_key(network, configuration, [train, valid])
    if _load_from_cache(parameters):
        log.info("Using the cached encoder that was fine-tuned on these documents.")
        return

    context = replace(context, seed=tuning.tuning_seed)
    with use_seed(context.seed):
        probe.reset_parameters()
    # From a random probe, a short run would spend its steps on the probe and distort the encoder.
    if is_probed := bool(tuning.probe_tokens and len(train)):
        sample = replace_tokens_with_vectors(
            sample_single_windows(train, tuning.probe_tokens), backend
        )
        fit_probe(probe, sample, replace_tokens_with_vectors(valid, backend), context)
    with use_seed(context.seed):
        trainer = Trainer(network, settings, context, {encoder: tuning.encoder_learning_rate})
        trainer.fit(train, valid, "Fine-tuning", is_pretrained=is_probed)
    cache.write_entries({key: p.detach().cpu().numpy().tobytes() for key, p in parameters.items()})
