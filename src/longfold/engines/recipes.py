"""The table of named recipes, which the CLI, the docs and the contract tests all read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from longfold.engines.recipe_types import (
    RECIPE_TYPES,
    AutoRecipe,
    BlendRecipe,
    FinetuneRecipe,
    HybridRecipe,
    PretrainedRecipe,
    Recipe,
    SparseRecipe,
    WordBlendRecipe,
    WordRecipe,
)
from longfold.errors import InputError, format_values
from longfold.settings.parsing import get_custom_reducer_name
from longfold.settings.parts import SMALL_ENCODER

DEFAULT_RECIPE = "fast"
HYBRID = "hybrid"
FINETUNE = "finetune"
AUTO = "auto"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
# The first is twice as fast and better on topics. The second is far better on sentiment.
ENGLISH_ENCODERS = SMALL_ENCODER, DEFAULT_ENCODER
BASE_ENCODER = "intfloat/e5-base-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_ZHENG: dict[str, Any] = {
    "teacher": "no",
    "embedding": 200,
    "embedding_spread": 0.1,
    "width": 200,
    "pairs": False,
    "lemmas": True,
    "min_segment_tokens": 1,
    "hidden": 80,
    "layers": 3,
    "batch_norm": True,
    "filter_widths": (1, 2, 3, 4, 5, 6, 7),
    "filters": 32,
    "dropout": 0.5,
    "word_dropout": 0.0,
    "shortcut": False,
    "xavier": True,
    "optimiser": "adam",  # Plain SGD barely converges at the paper's rate of 0.001.
    "embedding_learning_rate": 0.3,
    "learning_rate": 0.001,
    "schedule": "constant",
    "max_grad_norm": 5.0,
    "batch_documents": 30,
    "batch_tokens": 1 << 16,
    "steps": 10_000,
    "evaluation_count": 10,
    "patience": 0,
}
# The embeddings start as the teacher's word vectors, which a high learning rate would overwrite.
_WITH_TEACHER: dict[str, Any] = {
    "pairs": True,
    "embedding": 32,
    "embedding_learning_rate": 0.1,
    "word_dropout": 0.0,
    "epochs": 1.0,
}
_MEAN: dict[str, Any] = {
    "word_reducer": "mean",
    "pairs": True,
    "embedding": 16,
    "embedding_learning_rate": 0.7,
    "learning_rate": 0.02,
    "word_dropout": 0.0,
    "max_grad_norm": 0.0,
    "batch_documents": 128,
    "batch_tokens": 1 << 16,
    "with_teacher": {"learning_rate": 0.07, "embedding_learning_rate": 0.05},
    "paper": _ZHENG,
}
_CNN: dict[str, Any] = {
    "word_reducer": "cnn",
    "shortcut": True,
    "min_steps": 500,
    "with_teacher": {"learning_rate": 0.003},
    "paper": _ZHENG,
}
_RNN: dict[str, Any] = {
    "shortcut": True,
    "learning_rate": 0.003,
    "epochs": 2.0,
    "min_steps": 450,
    "with_teacher": {"learning_rate": 0.005},
}
_LSTM: dict[str, Any] = _RNN | {"word_reducer": "bilstm", "paper": _ZHENG | {"readout": "last"}}

_PAPPAGARI: dict[str, Any] = {
    "encoder": "google-bert/bert-base-uncased",
    "pooling": "pooler",
    "window": 200,
    "shift": 50,
    "tuning": "windows",
    "tuning_tokens": 0,
    "tuning_epochs": 3.0,
    "tuning_min_steps": 0,
    "tuning_batch": 32,
    "aggregator_documents": 0,
    "start_as_mean": False,
    "last_state": False,
    "encoder_learning_rate": 2e-5,
    "probe_learning_rate": 2e-5,
    "probe_tokens": 0,
    "tuning_dropout": 0.1,
    "tuning_embeddings": True,
    "batch_documents": 32,
    "epochs": 30.0,
    "evaluation_count": 0,
    "patience": 0,
}
_AGGREGATOR: dict[str, Any] = {
    "epochs": 6.0,
    "dropout": 0.1,
    "batch_documents": 32,
    "learning_rate": 0.001,
}
_TOBERT: dict[str, Any] = _AGGREGATOR | {"aggregator": "transformer", "layers": 2, "width": 128}
_WINDOW_TUNED: dict[str, Any] = {"tuning": "windows", "start_as_mean": True, "last_state": True}
_NO_CLASSIFIER: dict[str, Any] = {"tuning": "windows", "classifier": False, "paper": _PAPPAGARI}


def _define_recipe[R: Recipe](recipe_type: type[R], name: str, summary: str, **settings: Any) -> R:
    return recipe_type(name, summary, paper=settings.pop("paper", {})).with_settings(settings)


def _define_word_recipe(name: str, summary: str, **settings: Any) -> Recipe:
    """`settings` apply without a teacher. With one, `with_teacher` overrides some of them."""
    overrides = _WITH_TEACHER | settings.pop("with_teacher", {})
    recipe = _define_recipe(WordRecipe, name, summary, **settings)
    overridden = {key: recipe.settings()[key] for key in overrides}
    return replace(recipe.with_settings(overrides), no_teacher_defaults=overridden)


_MAIN_RECIPES = [
    SparseRecipe(DEFAULT_RECIPE, "Hashed words and word pairs, pooled over sentences"),
    HybridRecipe(HYBRID, "fast, and a frozen encoder on excerpts of uncertain documents"),
    _define_recipe(
        FinetuneRecipe,
        FINETUNE,
        "fast, stacked with an encoder that is fine-tuned end to end; for a GPU",
        encoder="auto",
        window=500,
        learning_rate=5e-4,
        max_grad_norm=1.0,
        batch_tokens=1 << 15,
        epochs=3.0,
        min_steps=1000,
        max_epochs=10,
    ),
    _define_recipe(
        BlendRecipe, "blend", "fast, and a frozen tobert on uncertain documents", **_TOBERT
    ),
    _define_recipe(
        WordBlendRecipe,
        "wordblend",
        "fast, and hcnn on uncertain documents, for large corpora",
        word_reducer="cnn",
        aggregator="cnn",
        shortcut=True,
        teacher="no",  # A student of `fast` would add little to it.
    ),
    AutoRecipe(AUTO, "The most accurate model found within --budget"),
]
_PAPER_RECIPES = [
    _define_word_recipe("hft", "TextHFT: the mean of words, then of sentences", **_MEAN),
    _define_word_recipe(
        "hcnn", "TextHCNN: a CNN over words, then sentences", aggregator="cnn", **_CNN
    ),
    _define_word_recipe(
        "hrnn", "TextHRNN: a BiLSTM over words, then sentences", aggregator="bilstm", **_LSTM
    ),
    _define_word_recipe(
        "han",
        "A BiGRU with attention over words, then sentences",
        word_reducer="bigru",
        aggregator="bigru",
        readout="attention",
        paper=_ZHENG | {"hidden": 50, "layers": 1, "batch_norm": False},
        **_RNN,
    ),
    _define_word_recipe("fasttext", "The mean of all the words", flat=True, **_MEAN),
    _define_word_recipe("textcnn", "A CNN over all the words", flat=True, **_CNN),
    _define_word_recipe("textrnn", "A BiLSTM over all the words", flat=True, **_LSTM),
    _define_word_recipe(
        "mscnn",
        "A multi-scale CNN, averaged over all the words",
        flat=True,
        word_reducer="mscnn",
        filter_widths=(1, 4, 7),
        with_teacher={"shortcut": True, "learning_rate": 0.005},
    ),
    _define_recipe(
        PretrainedRecipe,
        "robert",
        "RoBERT: a pretrained transformer over windows, then an LSTM",
        aggregator="lstm",
        hidden=100,
        paper=_PAPPAGARI
        | {
            "width": 30,
            "readout": "last",
            "optimiser": "adam",
            "learning_rate": 0.001,
            "schedule": "plateau",
            "dropout": 0.0,
            "max_grad_norm": 0.0,
        },
        **_AGGREGATOR,
        **_WINDOW_TUNED,
    ),
    _define_recipe(
        PretrainedRecipe,
        "tobert",
        "ToBERT: a pretrained transformer over windows, then a small Transformer",
        paper=_PAPPAGARI | {"width": 256, "learning_rate": 5e-5, "max_grad_norm": 1.0},
        **_TOBERT,
        **_WINDOW_TUNED,
    ),
    _define_recipe(
        PretrainedRecipe,
        "average",
        "The mean of the windows' posteriors",
        features="posteriors",
        **_NO_CLASSIFIER,
    ),
    _define_recipe(
        PretrainedRecipe,
        "vote",
        "The windows' most frequent class",
        features="votes",
        **_NO_CLASSIFIER,
    ),
]
RECIPE_GROUPS = {
    "Start here": _MAIN_RECIPES,
    "From the papers, with the neural extra": _PAPER_RECIPES,
}
RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in _MAIN_RECIPES + _PAPER_RECIPES}
RECIPES_WITH_EMBEDDINGS = [recipe.name for recipe in _PAPER_RECIPES]


def get_recipe(
    name: str | Recipe, settings: Mapping[str, Any] | None = None, paper: bool = False
) -> Recipe:
    """Return the named recipe, with its published settings if `paper`, then with `settings`."""
    recipe = name if isinstance(name, Recipe) else RECIPES.get(name)
    if recipe is None:
        raise InputError(f"There is no recipe {name!r}. Choose from {format_values(RECIPES, 99)}.")
    if paper and not recipe.paper:
        published = format_values((other.name for other in RECIPES.values() if other.paper), 99)
        raise InputError(
            f"The recipe {recipe.name} has no published settings. These have: {published}."
        )
    return recipe.with_settings({**(recipe.paper if paper else {}), **(settings or {})})


def derive_recipe(name: str, source: Recipe, settings: Mapping[str, Any] | None = None) -> Any:
    """Return the named recipe with the settings that it shares with `source`, then `settings`."""
    keys = RECIPES[name].settings()
    shared = {key: value for key, value in source.settings().items() if key in keys}
    return get_recipe(name, {**shared, **(settings or {})})


def select_recipe(
    name: str | Recipe | None, settings: Mapping[str, Any], paper: bool, budget: object
) -> Recipe:
    """Return the recipe for a user's options. `budget` implies `auto`; unused settings raise."""
    if budget is not None:
        recipe = get_recipe(name or AUTO)
        if recipe.budget is None:
            raise InputError(
                f"The recipe {recipe.name} does not take a `budget`. Omit one of them."
            )
        return get_recipe(recipe, {**settings, "budget": budget}, paper)
    recipe = get_recipe(name or DEFAULT_RECIPE, settings, paper)
    if unused := sorted(recipe.get_unused_settings() & settings.keys()):
        raise InputError(
            f"With its other settings, {recipe.name} does not use {format_values(unused)}. "
            "Omit that, or also change the reducers, tuning or optimiser."
        )
    return recipe


def recipe_to_config(recipe: Recipe) -> dict[str, Any]:
    return {"name": recipe.name, "engine": recipe.engine, "settings": recipe.settings()}


def recipe_from_config(config: Mapping[str, Any], reducers: Iterable[type]) -> Recipe:
    """Invert `recipe_to_config`, given the custom `reducers`. The table's defaults are not used."""
    custom = {get_custom_reducer_name(reducer): reducer for reducer in reducers}
    settings = {key: custom.get(str(value), value) for key, value in config["settings"].items()}
    return RECIPE_TYPES[config["engine"]](config["name"], "").with_settings(settings)


def to_cli_arguments(recipe: Recipe) -> list[str]:
    """Return the `longfold train` options that select this recipe and its settings."""
    defaults = RECIPES[recipe.name].settings()
    arguments = ["--recipe", recipe.name]
    for key, value in recipe.settings().items():
        if value != defaults[key]:
            arguments += ["--set", f"{key}={value}"]
    return arguments
