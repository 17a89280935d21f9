"""The three ways to train a head over a pretrained encoder: frozen, window-tuned and end to end."""

from copy import deepcopy

import numpy as np
from torch import nn

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines.backends import create_encoder, select_backend
from longfold.engines.neural.probing import fit_probe, replace_tokens_with_vectors
from longfold.engines.neural.window_tuning import sample_single_windows, tune_on_windows
from longfold.engines.protocols import Corpus, FitContext
from longfold.engines.recipe_types import PretrainedRecipe
from longfold.neural.backend import TorchBackend
from longfold.neural.batches import TokenizedExamples
from longfold.neural.encoder import TorchEncoder
from longfold.neural.heads import WindowAggregator, build_classifier, build_vector_network
from longfold.neural.loading import load_torch_encoder
from longfold.neural.network import HierarchicalNetwork
from longfold.neural.reducers import LastState
from longfold.neural.runtime import scale_batch_tokens, use_seed
from longfold.neural.trainer import Trainer, get_training_device


def _train_end_to_end(
    recipe: PretrainedRecipe,
    context: FitContext,
    encoder: TorchEncoder,
    aggregator: WindowAggregator,
    classifier: nn.Module,
    splits: list[TokenizedExamples],
) -> None:
    settings = recipe.training.with_settings(recipe.get_end_to_end_overrides())
    max_tokens = scale_batch_tokens(settings.batch_tokens, get_training_device(context.device))
    network = HierarchicalNetwork(encoder, aggregator, classifier, max_tokens)
    learning_rates: dict[nn.Module, float] = {encoder: recipe.fine_tuning.encoder_learning_rate}
    with use_seed(context.seed):
        Trainer(network, settings, context, learning_rates).fit(splits[0], splits[1], "Training")


def _fit_head(
    recipe: PretrainedRecipe,
    context: FitContext,
    head: HierarchicalNetwork,
    train: TokenizedExamples,
    valid: TokenizedExamples,
) -> None:
    """Train `head`, and a copy that reads out its last state if the recipe has `last_state`.

    The copy is kept only if its validation score is better by about one standard error.
    """

    def fit_network(network: HierarchicalNetwork, stage: str) -> float:
        with use_seed(context.seed):
            trainer = Trainer(network, recipe.training, context)
            trainer.fit(train, valid, stage, is_pretrained=recipe.head.corrects_mean)
        return trainer.best_score

    with_last_state = deepcopy(head)
    last_states = [module for module in with_last_state.modules() if isinstance(module, LastState)]
    for last_state in last_states:
        last_state.gate.fill_(1)
    score = fit_network(head, "Training")
    min_score = score + 0.5 / max(len(valid), 1) ** 0.5
    if last_states and min_score < 1 and fit_network(with_last_state, "Retraining") > min_score:
        head.load_state_dict(with_last_state.state_dict())


def _train_on_vectors(
    recipe: PretrainedRecipe,
    context: FitContext,
    encoder: PretrainedEncoder,
    aggregator: WindowAggregator,
    classifier: nn.Module,
    splits: list[TokenizedExamples],
) -> None:
    """Encode the documents once with the frozen `encoder`, and train the head on the vectors."""
    head, tuning, (train, valid) = recipe.head, recipe.fine_tuning, splits
    if tuning.tuning == "windows":  # The probe is trained, so the aggregator needs only a sample.
        if not head.classifier:
            return
        order = np.random.default_rng(tuning.tuning_seed).permutation(len(train))
        train = train.take(np.sort(order[: tuning.aggregator_documents or None]))
    train, valid = (replace_tokens_with_vectors(part, encoder.encode) for part in (train, valid))
    if tuning.tuning == "frozen" and (head.corrects_mean or head.features != "vectors"):
        fit_probe(
            aggregator.probe, sample_single_windows(train), sample_single_windows(valid), context
        )
    if head.features == "vectors":
        aggregator.fit_standardization(train.tokens.segments.data)
    aggregator.probe.requires_grad_(False)
    if head.classifier:
        _fit_head(recipe, context, build_vector_network(aggregator, classifier), train, valid)


def train_transformer(
    recipe: PretrainedRecipe, context: FitContext, train: Corpus, valid: Corpus
) -> tuple[PretrainedEncoder, WindowAggregator, nn.Module]:
    """Return the frozen encoder, and the trained aggregator and classifier."""
    tuning, device = recipe.fine_tuning, get_training_device(context.device)
    is_tuned = tuning.tuning != "frozen"
    with use_seed(context.seed):
        module, tokenizer = load_torch_encoder(
            recipe.encoding, tuning.tuning_dropout if is_tuned else None
        )
    select_backend(module.to_weights(), recipe.encoding.precision, str(device))  # Fails early.
    module.model.get_input_embeddings().requires_grad_(tuning.tuning_embeddings)
    with use_seed(context.seed):
        aggregator = WindowAggregator(recipe.head, recipe.reducers, module.width, context.task)
        classifier = build_classifier(recipe.head, aggregator.to(device), context.task)
    splits = [
        TokenizedExamples.from_nonempty(tokenizer.tokenize(part.texts), part.y_true, part.weights)
        for part in (train, valid)
    ]

    if tuning.tuning == "end_to_end":
        _train_end_to_end(recipe, context, module, aggregator, classifier, splits)
    elif tuning.tuning == "windows":
        backend = TorchBackend(module, tokenizer, str(device))
        tune_on_windows(recipe, context, backend, aggregator.probe, *splits)
    encoder = create_encoder(tokenizer, module.to_weights(), str(device), is_tuned, module)
    if tuning.tuning != "end_to_end":
        _train_on_vectors(recipe, context, encoder, aggregator, classifier, splits)
    return encoder, aggregator, classifier
