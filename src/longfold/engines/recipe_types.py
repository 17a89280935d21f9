"""Recipe types: an engine's typed settings, also addressable by the flat names of `--set`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from longfold.errors import InputError, format_values
from longfold.settings import parts
from longfold.settings.parsing import Settings, get_custom_reducer_name


@dataclass(frozen=True)
class Recipe:
    """A named model configuration. Subclasses add one `Settings` field for each part."""

    name: str
    summary: str = field(compare=False)
    # The published settings, if the recipe is from a paper.
    paper: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)

    engine: ClassVar[str]  # the type's key in saved models
    has_network: ClassVar[bool] = True
    trains_in_steps: ClassVar[bool] = False  # If so, it saves checkpoints and holds out a tenth.

    @property
    def budget(self) -> float | None:
        """The seconds for a model search, or None if this recipe is a single model."""
        return None

    @property
    def first_stage(self) -> "SparseRecipe | None":
        """The sparse model that this recipe is, or starts with."""
        return None

    @property
    def encoder_settings(self) -> parts.EncoderSettings | None:
        """The settings of the recipe's pretrained encoder, or None if it has none."""
        cascade = self.find_part(parts.CascadeSettings)
        return cascade.encoding if cascade else self.find_part(parts.EncoderSettings)

    def _get_parts(self) -> dict[str, Settings]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Settings)}

    def find_part[Part: Settings](self, part_type: type[Part]) -> Part | None:
        """Return this recipe's settings of `part_type`, or None if it has none."""
        return next((part for part in vars(self).values() if isinstance(part, part_type)), None)

    def get_descriptions(self) -> dict[str, str]:
        entries = (entry for part in self._get_parts().values() for entry in fields(part))
        return {entry.name: entry.metadata["description"] for entry in entries}

    def _get_values(self) -> dict[str, Any]:
        return dict(item for part in self._get_parts().values() for item in vars(part).items())

    def settings(self) -> dict[str, Any]:
        """Return every setting by name, as JSON values: a custom reducer becomes its name."""
        return {
            name: get_custom_reducer_name(value) if isinstance(value, type) else value
            for name, value in self._get_values().items()
        }

    def get_custom_reducers(self) -> list[type]:
        return [value for value in self._get_values().values() if isinstance(value, type)]

    def get_unused_settings(self) -> set[str]:
        """Return the settings that have no effect, given the values of the others."""
        return set()

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with `settings`, which are parsed and validated."""
        if unknown := sorted(settings.keys() - self._get_values().keys(), key=str):
            raise InputError(
                f"The recipe {self.name} has no setting {format_values(unknown)}. "
                f"`longfold recipes {self.name}` lists its settings."
            )
        new_parts: dict[str, Any] = {}
        for field_name, part in self._get_parts().items():
            values = {name: settings[name] for name in vars(part) if name in settings}
            new_parts[field_name] = part.with_settings(values)
        return replace(self, **new_parts)


@dataclass(frozen=True, kw_only=True)
class SparseRecipe(Recipe):
    engine = "sparse"
    has_network = False
    sentences: parts.SentenceSettings = field(default_factory=parts.SentenceSettings)
    linear: parts.LinearSettings = field(default_factory=parts.LinearSettings)

    @property
    def first_stage(self) -> "SparseRecipe":
        return self


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe(Recipe):
    trains_in_steps = True
    reducers: parts.ReducerSettings = field(default_factory=parts.ReducerSettings)
    training: parts.TrainingSettings = field(default_factory=parts.TrainingSettings)


@dataclass(frozen=True, kw_only=True)
class WordRecipe(NetworkRecipe):
    engine = "words"
    sentences: parts.SentenceSettings = field(default_factory=parts.SentenceSettings)
    words: parts.WordSettings = field(default_factory=parts.WordSettings)
    # The defaults that differ when `teacher` is "no".
    no_teacher_defaults: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy with `settings`, which `no_teacher_defaults` will not override."""
        defaults = self.no_teacher_defaults.items()
        remaining = {name: value for name, value in defaults if name not in settings}
        return replace(super().with_settings(settings), no_teacher_defaults=remaining)

    def get_unused_settings(self) -> set[str]:
        reducers = {self.words.word_reducer, self.reducers.aggregator}
        unused = self.reducers.get_unused_settings(reducers) | {"last_state"}
        if self.training.optimiser == "sgd":
            unused |= {"embedding_learning_rate", "adagrad_initial_accumulator"}
        if self.words.teacher == "no":
            unused.add("teacher_tokens")
        return unused


@dataclass(frozen=True, kw_only=True)
class PretrainedRecipe(NetworkRecipe):
    engine = "pretrained"
    encoding: parts.EncoderSettings = field(
        default_factory=lambda: parts.EncoderSettings(encoder="auto")
    )
    head: parts.HeadSettings = field(default_factory=parts.HeadSettings)
    fine_tuning: parts.TuningSettings = field(default_factory=parts.TuningSettings)

    def __post_init__(self) -> None:
        head = self.head
        is_mean = head.features != "vectors" and self.reducers.aggregator == "mean"
        if not head.classifier and not is_mean:
            raise InputError(
                "Without a classifier (classifier=false), the settings must have aggregator=mean, "
                "and features=posteriors or features=votes."
            )
        if head.features == "votes" and self.fine_tuning.tuning == "end_to_end":
            raise InputError("features=votes has no gradient, so it excludes tuning=end_to_end.")

    def get_unused_settings(self) -> set[str]:
        unused = self.reducers.get_unused_settings({self.reducers.aggregator})
        unused |= self.fine_tuning.get_unused_settings()
        if self.head.features == "vectors":  # The head also applies dropout to its input.
            unused.discard("dropout")
        if not self.head.classifier:
            unused |= {"start_as_mean", "aggregator_documents"}
        if self.fine_tuning.tuning == "end_to_end":
            unused |= {"last_state", *self.get_end_to_end_overrides()}
        elif not self.head.classifier:
            unused |= self.training.get_names() - {"mixed_precision"}
        return unused

    def get_end_to_end_overrides(self) -> dict[str, Any]:
        """Return the `training` settings that the encoder's replace in end-to-end tuning."""
        return {
            "epochs": self.fine_tuning.tuning_epochs,
            "min_steps": 0,
            "evaluation_count": 3,
            "batch_documents": self.fine_tuning.tuning_batch,
            "batch_tokens": self.encoding.encoder_tokens,
        }


@dataclass(frozen=True, kw_only=True)
class StackedRecipe(Recipe):
    """A recipe whose first stage is `fast`, with the default linear model."""

    sentences: parts.SentenceSettings = field(default_factory=parts.SentenceSettings)

    @property
    def first_stage(self) -> SparseRecipe:
        return SparseRecipe(self.name, self.summary, sentences=self.sentences)


@dataclass(frozen=True, kw_only=True)
class BlendRecipe(StackedRecipe, PretrainedRecipe):
    engine = "blend"


@dataclass(frozen=True, kw_only=True)
class WordBlendRecipe(StackedRecipe, WordRecipe):
    engine = "word_blend"


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe(StackedRecipe):
    engine = "finetune"
    trains_in_steps = True
    encoding: parts.EncoderSettings = field(default_factory=parts.EncoderSettings)
    training: parts.TrainingSettings = field(default_factory=parts.TrainingSettings)
    finetuning: parts.FinetuneSettings = field(default_factory=parts.FinetuneSettings)

    def get_unused_settings(self) -> set[str]:
        return {"pooling", "evaluation_count", "patience", "keep_best"}


@dataclass(frozen=True, kw_only=True)
class HybridRecipe(SparseRecipe):
    engine = "hybrid"
    has_network = True
    cascade: parts.CascadeSettings = field(default_factory=parts.CascadeSettings)
    excerpts: parts.ExcerptSettings = field(default_factory=parts.ExcerptSettings)


@dataclass(frozen=True, kw_only=True)
class AutoRecipe(StackedRecipe):
    engine = "auto"
    cascade: parts.CascadeSettings = field(default_factory=parts.CascadeSettings)
    search: parts.SearchSettings = field(default_factory=parts.SearchSettings)

    @property
    def budget(self) -> float:
        return self.search.budget


RECIPE_TYPES: dict[str, type[Recipe]] = {
    recipe_type.engine: recipe_type
    for recipe_type in (
        SparseRecipe,
        WordRecipe,
        PretrainedRecipe,
        BlendRecipe,
        WordBlendRecipe,
        FinetuneRecipe,
        HybridRecipe,
    )
}
