"""The engine class of a network recipe, imported on demand: PyTorch takes seconds to import."""

from longfold.engines.protocols import Engine, EngineType
from longfold.engines.recipe_types import FinetuneRecipe, Recipe, WordRecipe
from longfold.errors import require_extra
from longfold.ragged import Array
from longfold.tasks.task import Task


def get_network_engine_type(recipe: Recipe) -> EngineType:
    with require_extra("neural"):
        if isinstance(recipe, WordRecipe):
            from longfold.engines.neural.word_network import WordNetworkEngine

            return WordNetworkEngine
        from longfold.engines.neural.transformer import TransformerEngine

        return TransformerEngine


def restore_network_engine(
    recipe: Recipe, task: Task, arrays: dict[str, Array], device: str | None
) -> Engine:
    """Rebuild a network's engine. An exported one does not need PyTorch."""
    if isinstance(recipe, FinetuneRecipe):
        from longfold.engines.passage_attention import PassageAttentionEngine

        return PassageAttentionEngine.from_state_dict(recipe.encoding, arrays, device)
    if "onnx.aggregator" not in arrays:
        return get_network_engine_type(recipe).from_state_dict(recipe, task, arrays, device)
    from longfold.engines.hierarchical import OnnxEngine

    return OnnxEngine.from_state_dict(recipe, arrays, device)
