"""The engine of Pappagari et al. (2019): a pretrained transformer under an aggregator."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines.backends import restore_encoder
from longfold.engines.hierarchical import HierarchicalEngine
from longfold.engines.protocols import FitContext, HeldOutScores
from longfold.engines.recipe_types import PretrainedRecipe
from longfold.errors import require_extra
from longfold.neural.heads import WindowAggregator, build_classifier, build_vector_network
from longfold.neural.network import load_module_arrays, module_to_arrays
from longfold.neural.runtime import (
    BatchedAggregator,
    convert_out_of_memory,
    preserve_random_state,
    select_device,
)
from longfold.ragged import Array
from longfold.tasks.task import Task


@dataclass(frozen=True)
class TransformerEngine(HierarchicalEngine):
    aggregate: BatchedAggregator
    encoder: PretrainedEncoder

    @classmethod
    def _from_modules(
        cls,
        encoder: PretrainedEncoder,
        aggregator: WindowAggregator,
        classifier: nn.Module,
        device: str | None,
    ) -> Self:
        head = build_vector_network(aggregator, classifier)
        head_device = select_device("cpu" if encoder.runtime.backend == "onnx" else device)
        aggregate = BatchedAggregator(head, aggregator.outputs, head_device)
        return cls(encoder.tokenizer, encoder.encode, aggregate, encoder)

    @classmethod
    def fit(cls, recipe: PretrainedRecipe, context: FitContext) -> tuple[Self, HeldOutScores]:
        with require_extra("neural"):  # Prediction does not need these slow imports.
            from longfold.engines.neural.transformer_training import train_transformer

        train, valid = context.split_validation()
        with convert_out_of_memory():
            engine = cls._from_modules(
                *train_transformer(recipe, context, train, valid), context.device
            )
            return engine, HeldOutScores.from_engine(engine, valid)

    @classmethod
    def from_state_dict(
        cls, recipe: PretrainedRecipe, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Self:
        encoder = restore_encoder(recipe.encoding, arrays, device)
        with preserve_random_state():
            aggregator = WindowAggregator(recipe.head, recipe.reducers, encoder.backend.width, task)
            classifier = build_classifier(recipe.head, aggregator, task)
        engine = cls._from_modules(encoder, aggregator, classifier, device)
        load_module_arrays(engine.aggregate.network, arrays)
        return engine

    def state_dict(self) -> dict[str, Array]:
        return self.encoder.state_dict() | module_to_arrays(self.aggregate.network)

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        from longfold.neural.onnx_export import export_aggregator

        aggregator = export_aggregator(self.aggregate, self.encoder.backend.width)
        return self.encoder.export_state_dict(int8) | aggregator.state_dict()
