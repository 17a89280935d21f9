"""`longfold serve`."""

from typing import Annotated

from typer import Option

from longfold.cli import options
from longfold.errors import require_extra
from longfold.system import limits


def serve(
    model_directory: options.ModelDirectory,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    max_body: Annotated[
        int,
        Option(
            min=1, max=limits.MAX_DOCUMENT_BYTES >> 20, metavar="MIB", help="The largest request."
        ),
    ] = 32,
    queue: Annotated[int, Option(min=1, metavar="N", help="Requests that may wait.")] = 512,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Serve other machines without a token.")
    ] = False,
    device: options.Device = None,
) -> None:
    """Answer POST /predict, /explain and /locate over HTTP. LONGFOLD_TOKEN sets a bearer token."""
    with require_extra("serve"):
        from longfold.server import runner
    from longfold.model.model import load

    guard = runner.create_guard(host, allow_unauthenticated, max_body << 20)
    model = load(model_directory, device=device)
    runner.run_server(model, model_directory.resolve().name, guard, host, port, queue)
