"""The validated options of one training run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike

from longfold.data.options import SavedOptions
from longfold.engines.recipe_types import Recipe
from longfold.model.model import Model
from longfold.model.target import Target
from longfold.stats.metrics import check_metric
from longfold.tasks.class_descriptions import ClassDescriptions
from longfold.tasks.splits import check_seed


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingOptions:
    """The parameters of `longfold.train` that are not columns of the data."""

    recipe: Recipe
    seed: int
    metric: str | None
    ordinal: bool
    classes: ClassDescriptions | None
    encoder: str | PathLike[str] | None
    target: Target | None
    device: str | None
    checkpoint: str | PathLike[str] | None
    resume: bool
    report: str | PathLike[str] | None
    saved_options: SavedOptions = field(default_factory=SavedOptions)
    on_improvement: Callable[[Model], None] | None = None
    start_time: float = field(default_factory=time.monotonic)  # A budget counts from here.

    def __post_init__(self) -> None:
        check_metric(self.metric)
        check_seed(self.seed)
