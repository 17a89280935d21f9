"""`longfold embed`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions, SavedOptions
from longfold.errors import InputError

if TYPE_CHECKING:
    from longfold.model.embedder import Embedder
    from longfold.model.model import Model


def _load_embedder(
    source: str, device: str | None, settings: dict[str, str]
) -> tuple["Embedder | Model", SavedOptions]:
    """Return a model and its saved read options, or else a pretrained encoder."""
    from longfold.model.embedder import load_encoder
    from longfold.model.model import load

    # A mistyped directory must not be sent to the hub as a name.
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not Path(source).parent.exists()
    if is_hub_name or Path(source, "config.json").exists():
        return load_encoder(source, device=device, set=settings), SavedOptions()
    if settings:
        raise InputError("--set is for a pretrained encoder; a trained model's settings are fixed.")
    model = load(source, device=device)
    return model, model.saved_options


@reading.with_read_options(reading.TEXT_OPTIONS)
def embed(
    read_options: ReadOptions,
    source: Annotated[
        str,
        Argument(metavar="MODEL", help="A model, or an encoder's directory or OWNER/NAME."),
    ],
    data: options.Data,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="A .parquet, .jsonl, .csv or .npy file."),
    ],
    segments: Annotated[
        bool, Option("--segments", help="Give each segment's span and vector instead.")
    ] = False,
    settings: options.Settings = None,
    device: options.Device = None,
) -> None:
    """Write a vector for each document or segment."""
    import numpy as np

    from longfold.data.output import (
        OUTPUT_SUFFIXES,
        check_output_path,
        write_annotated,
        write_matrix,
    )
    from longfold.data.stream import open_documents

    check_output_path(output, OUTPUT_SUFFIXES if segments else (*OUTPUT_SUFFIXES, ".npy"))
    model, saved_options = _load_embedder(source, device, options.parse_settings(settings))
    stream = open_documents(data, replace(read_options, saved=saved_options))

    def compute_columns(texts: Any) -> dict[str, Any]:
        if not segments:
            import pyarrow as pa  # Imported here, since .npy output does not need it.

            matrix = model.embed(texts)
            return {"vector": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])}
        spans, vectors = zip(*model.embed_segments(texts), strict=True)
        return {"spans": [s.tolist() for s in spans], "vectors": [v.tolist() for v in vectors]}

    if output.suffix.lower() == ".npy":
        write_matrix(output, stream, model.embed)
    else:
        vector = [np.float32(0)]
        type_examples = {"vector": [vector], "vectors": [[vector]], "spans": [[[0]]]}
        write_annotated(stream, output, compute_columns, "Embedding", type_examples)
