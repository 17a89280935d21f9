"""Training the probe, a linear classifier of single windows, on frozen vectors."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from longfold.encoders.segment_encoder import EncodeFunction
from longfold.engines.protocols import FitContext
from longfold.neural.batches import TokenizedExamples
from longfold.neural.heads import Standardize, build_vector_network
from longfold.neural.reducers import MeanReducer
from longfold.neural.runtime import use_seed
from longfold.neural.trainer import Trainer
from longfold.ragged import Ragged
from longfold.settings.parts import ReducerSettings, TrainingSettings
from longfold.text.tokenizer import TokenizedDocuments


def replace_tokens_with_vectors(
    examples: TokenizedExamples, encode: EncodeFunction
) -> TokenizedExamples:
    """Return the same documents, with each window as a sequence of one vector."""
    vectors = encode(examples.tokens.segments)
    windows = Ragged(vectors, np.arange(len(vectors) + 1))
    return replace(examples, tokens=TokenizedDocuments(windows, examples.tokens.documents))


def fit_probe(
    probe: nn.Linear, train: TokenizedExamples, valid: TokenizedExamples, context: FitContext
) -> None:
    """Train on standardized vectors, which converges faster, then fold that into `probe`."""
    standardize = Standardize(probe.in_features)
    standardize.fit(train.tokens.segments.data)
    mean = MeanReducer(probe.in_features, ReducerSettings())
    network = build_vector_network(mean, nn.Sequential(standardize, probe))
    settings = TrainingSettings(learning_rate=0.01, keep_best="loss")
    with use_seed(context.seed):
        Trainer(network, settings, context).fit(train, valid, "Probing")
    with torch.no_grad():
        probe.weight.div_(standardize.std)
        probe.bias.sub_(probe.weight @ standardize.mean)
