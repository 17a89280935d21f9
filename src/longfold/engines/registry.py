"""The engine class for each recipe type. Engines are imported on demand, to keep start-up fast."""

from longfold.engines import networks
from longfold.engines.protocols import Engine, EngineType
from longfold.engines.recipe_types import (
    BlendRecipe,
    FinetuneRecipe,
    HybridRecipe,
    Recipe,
    WordBlendRecipe,
)
from longfold.engines.sparse.engine import SparseEngine
from longfold.ragged import Array
from longfold.tasks.task import Task


def get_engine_type(recipe: Recipe, task: Task) -> EngineType:
    """Return the class that fits and restores `recipe`."""
    if task.top_k:
        from longfold.engines.sparse.extreme import ExtremeClassificationEngine

        return ExtremeClassificationEngine
    if isinstance(recipe, HybridRecipe):
        from longfold.engines.cascade.hybrid import HybridEngine

        return HybridEngine
    if isinstance(recipe, FinetuneRecipe):
        from longfold.engines.cascade.finetune import FinetuneEngine

        return FinetuneEngine
    if isinstance(recipe, BlendRecipe | WordBlendRecipe):
        from longfold.engines.cascade.blend import BlendEngine

        return BlendEngine
    return networks.get_network_engine_type(recipe) if recipe.has_network else SparseEngine


def restore_engine(
    recipe: Recipe, task: Task, arrays: dict[str, Array], device: str | None
) -> Engine:
    """Rebuild an engine from its `state_dict()` or `export_state_dict()`."""
    if recipe.first_stage is None:
        return networks.restore_network_engine(recipe, task, arrays, device)
    return get_engine_type(recipe, task).from_state_dict(recipe, task, arrays, device)
