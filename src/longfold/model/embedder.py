"""Vectors from a pretrained encoder alone, with no labels: for clustering and search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from longfold.engines.protocols import SupportsEmbedding
from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.settings.parts import EncoderSettings
from longfold.text.columns import Column, as_texts


@dataclass(frozen=True, eq=False, repr=False)
class Embedder:
    """The result of `load_encoder`."""

    source: SupportsEmbedding

    def embed(self, texts: Column) -> Array:
        """Return a vector for each text, as `[documents, width]`. An empty text gets zeros."""
        return self.source.embed(as_texts(texts))

    def embed_segments(self, texts: Column) -> list[tuple[Array, Array]]:
        """Return, for each text, its segments' `[segments, 2]` character spans and vectors."""
        documents = as_texts(texts)
        slices = (slice(row, row + 1) for row in range(len(documents)))
        return [self.source.embed_segments(documents.get_slice(rows)) for rows in slices]


def load_encoder(
    encoder: str,
    *,
    device: str | None = None,
    set: Mapping[str, Any] | None = None,  # noqa: A002
) -> Embedder:
    """Open a pretrained encoder by itself, for search or clustering.

    A text's vector is the mean of its windows' vectors, weighted by their lengths.

    Args:
        encoder: A Hugging Face name or a directory.
        device: As in `train`.
        set: Overrides of `window`, `shift`, `pooling`, `prefix`, `encoder_tokens` or `precision`.
            `{"precision": "float32"}` gives exact vectors.

    Returns:
        An `Embedder`.
    """
    from longfold.engines.backends import load_pretrained_encoder  # `fast` does not need it.

    settings = EncoderSettings(encoder=str(encoder))
    overrides = set or {}
    if unknown := [key for key in overrides if key not in settings.get_names()]:
        known = format_values(sorted(settings.get_names() - {"encoder"}))
        raise InputError(f"An encoder has no setting {format_values(unknown)}. It has {known}.")
    return Embedder(load_pretrained_encoder(settings.with_settings(overrides), device))
