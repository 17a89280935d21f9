"""The routes. Each parses its own body, since FastAPI would do so before authorization."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from longfold.data.documents.parser_pool import ParserPool
from longfold.errors import InputError
from longfold.model.model import Model
from longfold.reporting.metadata import describe_model
from longfold.reporting.page import render_page
from longfold.server import schemas
from longfold.server.guard import RequestGuard
from longfold.server.queues import RequestQueues
from longfold.server.uploads import explain_upload, get_readable_suffixes, parse_upload
from longfold.system.progress import log

_MAX_TEXTS = 10_000
_UPLOAD_THREADS = 4  # for each queue, so that a parser that hangs does not block other files
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    401: {"description": "The bearer token is missing or wrong"},
    408: {"description": "The body came too slowly"},
    413: {"description": "The request is too large"},
    422: {"description": "The request is malformed"},
    429: {"description": "The queue is full"},
}


def _parse_json(schema: type[schemas.TextsRequest], _: Request, body: bytearray) -> Any:
    try:
        parsed = schema.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        location = ".".join(map(str, first["loc"]))[:60] or "the body"
        raise InputError(f'{first["msg"]}, at {location}. Send {{"texts": ["..."]}}.') from None
    if len(parsed.texts) > _MAX_TEXTS:
        raise HTTPException(413, f"A request may have at most {_MAX_TEXTS:,} texts.")
    return parsed


def _make_endpoint(
    guard: RequestGuard, parse: Callable[[Request, bytearray], Any], queues: RequestQueues
) -> Callable[[Request], Awaitable[Response]]:
    async def handle_request(request: Request) -> Response:
        try:
            async with guard.read_body(request) as body:
                content = await queues.submit(parse(request, body), len(body))
        except (InputError, ClientDisconnect) as error:
            raise HTTPException(422, str(error)) from None
        except HTTPException:
            raise
        except Exception as error:  # Its message may quote a user's text, so it is not logged.
            log.error(f"A request failed with {type(error).__name__}.")
            raise HTTPException(500, "The model failed on this request.") from None
        return Response(content, media_type="application/json")

    return handle_request


def _add_page_routes(
    app: FastAPI, model: Model, guard: RequestGuard, queue_size: int, model_name: str
) -> None:
    pool = app.state.parser_pool = ParserPool(encoding=None)
    handler = partial(explain_upload, model, pool)
    queues = RequestQueues(handler, queue_size, batched=False, threads=_UPLOAD_THREADS)
    app.add_route("/document", _make_endpoint(guard, parse_upload, queues), ["POST"])
    limits = {"max_bytes": guard.max_body_bytes, "suffixes": get_readable_suffixes()}
    page = render_page("playground", {})

    @app.post("/model", include_in_schema=False)
    async def get_model(request: Request) -> dict[str, Any]:
        """The page needs no token, and the classes may be private, so they are not part of it."""
        guard.authorize_request(request)
        return describe_model(model, model_name) | limits

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})


@asynccontextmanager
async def _close_parser_pool(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.parser_pool.close()


def create_app(model: Model, guard: RequestGuard, queue_size: int, model_name: str) -> FastAPI:
    # The interactive documentation pages would load scripts from another site.
    app = FastAPI(
        title="longfold",
        version=version("longfold"),
        docs_url=None,
        redoc_url=None,
        lifespan=_close_parser_pool,
    )
    for name, handler, request_schema, response_schema in (
        ("predict", schemas.predict_batch, schemas.PredictRequest, schemas.PredictResponse),
        ("explain", schemas.explain_batch, schemas.ExplainRequest, schemas.ExplainResponse),
        ("locate", schemas.locate_batch, schemas.LocateRequest, schemas.LocateResponse),
    ):
        queues = RequestQueues(partial(handler, model), queue_size, batched=name == "predict")
        content = {"application/json": {"schema": request_schema.model_json_schema()}}
        app.post(
            f"/{name}",
            name=name,
            response_model=response_schema,
            responses=_ERROR_RESPONSES,
            openapi_extra={"requestBody": {"required": True, "content": content}},
        )(_make_endpoint(guard, partial(_parse_json, request_schema), queues))

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    _add_page_routes(app, model, guard, queue_size, model_name)
    return app
