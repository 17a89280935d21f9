"""Replacing a recipe's `auto` settings, so that a saved model has only definite values."""

from longfold.engines.recipe_types import FinetuneRecipe, PretrainedRecipe, Recipe, WordRecipe
from longfold.engines.recipes import (
    BASE_ENCODER,
    DEFAULT_ENCODER,
    ENGLISH_ENCODERS,
    MULTILINGUAL_ENCODER,
)
from longfold.ragged import Ragged
from longfold.settings.parts import SMALL_ENCODER, SentenceSettings
from longfold.system.progress import log
from longfold.text.language import is_english
from longfold.text.turns import are_conversations

# A larger corpus trains a network well by itself, and more classes make soft labels too large.
_MAX_DISTILLATION_DOCUMENTS = 200_000
_MAX_DISTILLATION_CLASSES = 200


def _resolve_teacher(recipe: WordRecipe, document_count: int, class_count: int) -> Recipe:
    if recipe.words.teacher == "auto":
        is_small = (
            document_count <= _MAX_DISTILLATION_DOCUMENTS
            and class_count <= _MAX_DISTILLATION_CLASSES
        )
        recipe = recipe.with_settings({"teacher": "yes" if is_small else "no"})
    return recipe.with_settings(recipe.no_teacher_defaults if recipe.words.teacher == "no" else {})


def _resolve_encoder(name: str, texts: Ragged, recipe: Recipe) -> str:
    """Return the encoder for the language of `texts`. A search selects its own English one."""
    if name in ("auto", BASE_ENCODER, *ENGLISH_ENCODERS) and not is_english(texts):
        if name == "auto":
            log.info(f"The texts are not English, so the encoder is {MULTILINGUAL_ENCODER}.")
            return MULTILINGUAL_ENCODER
        log.warning(
            f"{name} supports only English, but the texts are not English. "
            f"Try `encoder={MULTILINGUAL_ENCODER!r}`."
        )
    if name != "auto" or recipe.budget is not None:
        return name
    if isinstance(recipe, FinetuneRecipe):
        return BASE_ENCODER
    return SMALL_ENCODER if isinstance(recipe, PretrainedRecipe) else DEFAULT_ENCODER


def resolve_defaults(recipe: Recipe, texts: Ragged, class_count: int, device: str | None) -> Recipe:
    """Return `recipe` with the defaults that depend on the training data.

    No default depends on `device`. It is checked here, so that an encoder that cannot run fails
    before any training.
    """
    if (sentences := recipe.find_part(SentenceSettings)) and sentences.turns == "auto":
        recipe = recipe.with_settings({"turns": "yes" if are_conversations(texts) else "no"})
    if settings := recipe.encoder_settings:
        from longfold.engines.backends import require_encoder_backend  # `fast` does not need it.

        require_encoder_backend(settings, device)
        encoder = _resolve_encoder(settings.encoder, texts, recipe)
        recipe = recipe.with_settings({"encoder": encoder})
    if isinstance(recipe, WordRecipe):
        recipe = _resolve_teacher(recipe, len(texts), class_count)
    return recipe
