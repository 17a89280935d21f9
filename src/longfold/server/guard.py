"""Authorization, and the limits on a request body's size, rate and memory.

Starlette's trusted-host and body-limit middleware answer with other statuses and no explanation,
and have no limit on slow bodies or on the memory of all bodies together.
"""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from hmac import compare_digest

from fastapi import HTTPException, Request

from longfold.server.queues import QueueFullError

_MIN_EVICTABLE_BYTES = 1 << 18  # A smaller body is never refused for lack of memory.
_MAX_BUFFERED_BODIES = 8  # of `max_body_bytes` each
_BODY_TIMEOUT_SECONDS = 10.0  # how far a body may fall behind the minimum rate
_MIN_BYTES_PER_SECOND = 1 << 13


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


@dataclass(eq=False)
class _PendingBody:
    timeout: asyncio.Timeout
    content: bytearray
    is_evicted: bool = False


@dataclass
class RequestGuard:
    token: str | None
    allow_any_host: bool
    max_body_bytes: int
    _buffered_bytes: int = 0
    _pending: set[_PendingBody] = field(default_factory=set)

    def authorize_request(self, request: Request) -> None:
        headers = request.headers
        if self.token:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            matches = compare_digest(credentials.strip().encode("latin-1"), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                raise HTTPException(401, "Give the server's token.", {"WWW-Authenticate": "Bearer"})
            return
        # These stop DNS rebinding and cross-site requests from pages that the user visits.
        host = headers.get("host", "")
        name = host.partition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        if not (self.allow_any_host or is_loopback(name)):
            raise HTTPException(403, "Without a token, this server answers only to localhost.")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise HTTPException(403, "Without a token, other sites' pages are refused.")

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            message = f"The request is over the limit of {self.max_body_bytes:,} bytes."
            raise HTTPException(413, message)

    def _evict_slow_bodies(self) -> None:
        """Drop the large bodies that are furthest behind, until the rest fit in memory."""
        while self._buffered_bytes > _MAX_BUFFERED_BODIES * self.max_body_bytes:
            large = [body for body in self._pending if len(body.content) > _MIN_EVICTABLE_BYTES]
            if not large:
                return
            slowest = min(large, key=lambda body: body.timeout.when() or 0)
            self._buffered_bytes -= len(slowest.content)
            slowest.content.clear()
            slowest.is_evicted = True
            if not slowest.timeout.expired():
                slowest.timeout.reschedule(0)

    async def _receive_chunks(self, request: Request, body: _PendingBody) -> None:
        async for chunk in request.stream():
            if body.is_evicted:
                return
            body.content += chunk
            self._buffered_bytes += len(chunk)
            self._check_size(len(body.content))
            # Each chunk extends the deadline, but time cannot be saved up for a long stall.
            deadline = (body.timeout.when() or 0) + len(chunk) / _MIN_BYTES_PER_SECOND
            latest = asyncio.get_running_loop().time() + _BODY_TIMEOUT_SECONDS
            body.timeout.reschedule(min(deadline, latest))
            self._evict_slow_bodies()

    @asynccontextmanager
    async def read_body(self, request: Request) -> AsyncIterator[bytearray]:
        """Yield the body of an authorized request. Its memory is counted until the block ends."""
        self.authorize_request(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        body = _PendingBody(asyncio.timeout(_BODY_TIMEOUT_SECONDS), bytearray())
        self._pending.add(body)
        try:
            with suppress(TimeoutError):
                async with body.timeout:
                    await self._receive_chunks(request, body)
            self._pending.remove(body)
            if body.is_evicted:
                raise QueueFullError
            if body.timeout.expired():
                raise HTTPException(408, "The body came too slowly.", {"Connection": "close"})
            yield body.content
        finally:
            self._pending.discard(body)
            self._buffered_bytes -= len(body.content)
