"""The engine for networks that learn their own word embeddings (Zheng et al., 2019)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.hierarchical import HierarchicalEngine
from longfold.engines.protocols import FitContext, HeldOutScores
from longfold.engines.recipe_types import WordRecipe
from longfold.neural import reducers
from longfold.neural.batches import TokenizedExamples
from longfold.neural.network import HierarchicalNetwork, load_module_arrays, module_to_arrays
from longfold.neural.optimizers import SparseEmbedding
from longfold.neural.runtime import (
    BatchedAggregator,
    BatchedEncoder,
    preserve_random_state,
    select_device,
    use_seed,
)
from longfold.neural.sequences import Sequences
from longfold.ragged import Array
from longfold.tasks.task import Task


class WordEncoder(nn.Module):
    """Maps word ids to `[segments, width]`. The table's last row is for unknown words."""

    def __init__(self, vocabulary_size: int, recipe: WordRecipe) -> None:
        super().__init__()
        self.table = SparseEmbedding(vocabulary_size + 1, recipe.words)
        nn.init.normal_(self.table.weight, std=recipe.words.embedding_spread)
        self.reducer = reducers.build_reducer(
            recipe.words.word_reducer, recipe.words.embedding, recipe.reducers
        )
        self.word_dropout = recipe.words.word_dropout

    def forward(self, segments: Sequences) -> Tensor:
        """`segments.data` is `[tokens, ids]`; a token's vector is the mean of its ids' rows."""
        ids, table = segments.data.long(), self.table
        if self.training and self.word_dropout:
            dropped = torch.rand(len(ids), 1, device=ids.device) < self.word_dropout
            ids = ids.masked_fill(dropped, table.num_embeddings - 1)
        # `embedding_bag` computes a mean without materializing each word's vector.
        if type(self.reducer) is reducers.MeanReducer and not torch.compiler.is_exporting():
            starts = segments.to_tensor(segments.offsets[:-1] * ids.shape[1])
            return nn.functional.embedding_bag(
                ids.ravel(), table.weight, starts, sparse=table.sparse
            )
        words = table(ids[:, 0]) if ids.shape[1] == 1 else table(ids).mean(dim=1)
        vectors: Tensor = self.reducer(segments.like(words))
        return vectors


def build_word_network(
    recipe: WordRecipe, vocabulary_size: int, class_count: int
) -> HierarchicalNetwork:
    encoder = WordEncoder(vocabulary_size, recipe)
    aggregator = reducers.build_reducer(
        recipe.reducers.aggregator, encoder.reducer.outputs, recipe.reducers
    )
    network = HierarchicalNetwork(
        encoder,
        aggregator,
        nn.Linear(aggregator.outputs, class_count),
        recipe.training.batch_tokens,
    )
    if recipe.words.xavier:
        for weight in network.parameters():
            if weight.dim() > 1 and weight is not encoder.table.weight:
                nn.init.xavier_uniform_(weight)
    return network


@dataclass(frozen=True)
class WordNetworkEngine(HierarchicalEngine):
    tokenizer: WordTokenizer
    encode: BatchedEncoder
    aggregate: BatchedAggregator

    @classmethod
    def _from_network(
        cls, tokenizer: WordTokenizer, network: HierarchicalNetwork, device: torch.device
    ) -> Self:
        segment_reducer: Any = network.get_submodule("encoder.reducer")
        aggregator: Any = network.aggregator
        encode = BatchedEncoder(
            network.encoder, segment_reducer.outputs, device, network.max_tokens
        )
        return cls(tokenizer, encode, BatchedAggregator(network, aggregator.outputs, device))

    @classmethod
    def fit(cls, recipe: WordRecipe, context: FitContext) -> tuple[Self, HeldOutScores]:
        # Prediction does not need these slow imports.
        from longfold.engines.neural.distillation import distill_teacher
        from longfold.neural.trainer import Trainer

        train, valid = context.split_validation()
        tokenizer = WordTokenizer.fit(recipe, train.texts)
        train_examples, valid_examples = (
            TokenizedExamples.from_nonempty(
                tokenizer.tokenize(part.texts), part.y_true, part.weights
            )
            for part in (train, valid)
        )
        has_teacher, settings = recipe.words.teacher != "no", recipe.training
        with use_seed(context.seed):
            network = build_word_network(
                recipe, len(tokenizer.vocabulary), len(context.task.classes)
            )
            if has_teacher:
                settings = distill_teacher(recipe, network, tokenizer, context, train)
            trainer = Trainer(network, settings, context)
            trainer.fit(train_examples, valid_examples, "Training", is_pretrained=has_teacher)
        engine = cls._from_network(tokenizer, network, trainer.device)
        return engine, HeldOutScores.from_engine(engine, valid)

    @classmethod
    def from_state_dict(
        cls, recipe: WordRecipe, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Self:
        tokenizer = WordTokenizer.from_state_dict(recipe, arrays)
        with preserve_random_state():
            network = build_word_network(recipe, len(tokenizer.vocabulary), len(task.classes))
        load_module_arrays(network, arrays)
        return cls._from_network(tokenizer, network, select_device(device))

    def state_dict(self) -> dict[str, Array]:
        return self.tokenizer.state_dict() | module_to_arrays(self.aggregate.network)

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        from longfold.neural.onnx_export import export_aggregator, export_encoder

        example = np.zeros((3, 9, 1 + self.tokenizer.settings.words.pairs), np.int32)
        encoder = export_encoder(self.encode.module, example, is_transformer=False, int8=int8)
        aggregator = export_aggregator(self.aggregate, self.encode.width)
        return self.tokenizer.state_dict() | encoder.state_dict() | aggregator.state_dict()
