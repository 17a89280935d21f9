"""Running the application under uvicorn: the socket, its timeouts, and shutdown."""

import asyncio
import os
import socket
from contextlib import suppress
from threading import Timer

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from longfold.errors import InputError
from longfold.model.model import Model
from longfold.server.app import create_app
from longfold.server.guard import RequestGuard, is_loopback
from longfold.system import cache
from longfold.system.progress import hide_progress, log

TOKEN_VARIABLE = "LONGFOLD_TOKEN"
_HEADER_TIMEOUT_SECONDS = 10.0
_SHUTDOWN_TIMEOUT_SECONDS = 8  # Docker sends SIGKILL ten seconds after SIGTERM.


class _HeaderTimeoutProtocol(HttpToolsProtocol):
    """Closes a connection that does not complete a request's headers in time.

    uvicorn's keep-alive timer starts only after a response, and any byte cancels it.
    """

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(_HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._header_timer = self.loop.call_later(_HEADER_TIMEOUT_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)


def _abort_shutdown() -> None:
    log.warning(f"Dropping requests that are unfinished after {_SHUTDOWN_TIMEOUT_SECONDS} seconds.")
    os._exit(1)  # A normal exit, as after uvicorn's own timeout, would wait for their threads.


class HttpServer(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        protocol = _HeaderTimeoutProtocol
        super().__init__(
            uvicorn.Config(app, http=protocol, ws="none", log_level="warning", access_log=False)
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        timer = Timer(_SHUTDOWN_TIMEOUT_SECONDS, _abort_shutdown)
        timer.daemon = True
        timer.start()
        await super().shutdown(sockets)
        if not self.force_exit:  # After a second Ctrl-C, threads may still be running.
            timer.cancel()


def create_guard(host: str, allow_unauthenticated: bool, max_body_bytes: int) -> RequestGuard:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not (token or allow_unauthenticated or is_loopback(host)):
        raise InputError(
            f"On {host!r}, others could reach the model. Set {TOKEN_VARIABLE} to a secret that "
            "clients must send, or add --allow-unauthenticated."
        )
    return RequestGuard(token, allow_unauthenticated, max_body_bytes)


def run_server(
    model: Model, model_name: str, guard: RequestGuard, host: str, port: int, queue_size: int
) -> None:
    with cache.disable_cache(), hide_progress():
        model.predictions(["The first calls load the kernels."])
        model.explain("The first calls load the kernels.")
    server = HttpServer(create_app(model, guard, queue_size, model_name))
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        log.info(f"Serving {model.recipe.name} at http://{url_host}:{listener.getsockname()[1]}/")
        server.run([listener])
