"""`longfold export`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.errors import InputError
from longfold.reporting.terminal import print_line

_CHECK_SAMPLE_SIZE = 200


@reading.with_read_options(reading.TEXT_OPTIONS)
def export(
    read_options: ReadOptions,
    model_directory: options.ModelDirectory,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIRECTORY", help="The directory to write.")
    ],
    int8: Annotated[bool, Option("--int8", help="Use 8-bit weights, and report the cost.")] = False,
    check: Annotated[
        str | None,
        Option(metavar="DATA", help=f"Compare on {_CHECK_SAMPLE_SIZE} of these documents."),
    ] = None,
) -> None:
    """Save a model so that it runs on ONNX Runtime, without PyTorch."""
    import numpy as np

    from longfold.api.export import export as export_model
    from longfold.data.stream import open_documents
    from longfold.model.model import load

    if output.resolve() == model_directory.resolve():
        raise InputError(f"{output} is the model itself. Choose another directory for the export.")
    model = load(model_directory, device="cpu")
    texts = None
    if check is not None:
        stream = open_documents([check], replace(read_options, saved=model.saved_options))
        texts = next(stream.batches).texts
        texts = texts.take(np.random.default_rng(0).permutation(len(texts))[:_CHECK_SAMPLE_SIZE])
    report = export_model(model, output, int8=int8, check=texts)
    print_line(f"Exported {model.recipe.name} to {output}.")
    if not model.recipe.has_network:
        print_line("It has no network, so it is unchanged, and runs on the plain install.")
        return
    text_kind = "documents" if check else "synthetic texts"
    print_line(f"Compared with its source, on {report.documents} {text_kind}:")
    print_line(f"  Same prediction             {report.same_predictions:.1%}")
    print_line(f"  Largest gap in probability  {report.largest_gap:.6f}")
    print_line(f"  Speed on this machine       {report.speed_up:.2f} times")
    if int8 and check is None:
        print_line("For the cost on your own documents, add --check DATA.")
