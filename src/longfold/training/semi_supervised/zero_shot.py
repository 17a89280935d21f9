"""Class probabilities from the descriptions: by their terms, and by an encoder if there is one."""

import math
import time
from collections.abc import Sequence
from itertools import compress

import numpy as np

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines import backends
from longfold.engines.recipe_types import Recipe
from longfold.engines.recipes import DEFAULT_ENCODER
from longfold.errors import InputError, format_values
from longfold.ragged import Array, Ragged
from longfold.settings.parts import EncoderSettings
from longfold.system.progress import log, track_progress
from longfold.tasks.labels import Label
from longfold.text.columns import as_texts, get_preview
from longfold.training.options import TrainingOptions
from longfold.training.semi_supervised import self_training
from longfold.training.semi_supervised.self_training import LabelledSubset
from longfold.training.semi_supervised.unlabelled_sample import EmbeddedSample

_MAX_DOCUMENT_CHARS = 2000
_MAX_DOCUMENTS_WITHOUT_BUDGET = 2000
_BATCH_SIZE = 64
_MIN_BUDGET_SECONDS = 12.5  # Loading an encoder would take much of a shorter budget.


def _embed_until(encoder: PretrainedEncoder, texts: Ragged, deadline: float) -> Array:
    """Return vectors for the first `texts`, as many as `deadline` allows."""
    count = min(len(texts), _MAX_DOCUMENTS_WITHOUT_BUDGET) if math.isinf(deadline) else len(texts)
    batches = []
    with track_progress("Encoding", count, hide_nested=True) as advance:
        for start in range(0, count, _BATCH_SIZE):
            rows = range(start, min(start + _BATCH_SIZE, count))
            previews = [get_preview(texts, row, _MAX_DOCUMENT_CHARS) for row in rows]
            batches.append(encoder.embed(as_texts(previews)))
            advance(len(rows))
            if time.monotonic() > deadline:
                break
    return np.concatenate(batches)


def predict_zero_shot(
    classes: Sequence[Label],
    embedded: EmbeddedSample,
    labelled: LabelledSubset,
    recipe: Recipe,
    options: TrainingOptions,
    budget_fraction: float,
) -> Array | None:
    """Return `[unlabelled documents, classes]`, or None if no description occurs in them.

    `labelled` contributes only if some class has no label. Otherwise the result is independent of
    the labels, so that cross-validation can share it between folds.
    """
    if options.classes is None:
        return None
    texts = options.classes.get_texts(classes)
    documents = embedded.unlabelled
    descriptions = embedded.lsa.embed_descriptions(texts)
    has_known_terms = descriptions.vectors.any(axis=1)
    has_labels = labelled.y_true.any(axis=0)
    if has_labels.all():
        labelled = labelled.make_empty()
    similarity, mentions = self_training.compute_description_similarity(documents, descriptions)

    name = recipe.encoder_settings.encoder if recipe.encoder_settings else options.encoder
    if name is not None and (budget := recipe.budget or math.inf) >= _MIN_BUDGET_SECONDS:
        settings = EncoderSettings(encoder=DEFAULT_ENCODER if name == "auto" else str(name))
        encoder = backends.load_pretrained_encoder(settings, options.device)
        deadline = options.start_time + budget_fraction * budget
        vectors = _embed_until(encoder, embedded.sample.texts, deadline)
        log.info(f"{settings.encoder} encoded the class names and {len(vectors):,} documents.")
        return self_training.predict_from_encoder(
            documents, similarity, vectors, encoder.embed(texts), labelled
        )
    if unknown := list(compress(classes, ~has_labels & ~has_known_terms)):
        raise InputError(
            f"The documents do not use the words for {format_values(unknown)}, or hardly ever. "
            "Give each class a description in words that they do use: `classes` takes a table "
            "with the columns label and description, and in Python a dictionary."
        )
    if not has_known_terms.any():
        return None
    return self_training.predict_from_descriptions(documents, similarity, mentions, labelled)
