"""Queues that batch requests and run them off the event loop."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import HTTPException

from longfold.system import cache

type BatchHandler = Callable[[list[Any]], list[Any]]  # returns a response for each request

_SIZE_LIMITS = (1 << 13, 1 << 18)  # bytes: the largest request of each queue but the last


class QueueFullError(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, "The queue is full. Retry.", {"Retry-After": "1"})


class _BatchQueue:
    """Never waits for a batch to fill: it takes whatever arrived during the previous one."""

    def __init__(self, handler: BatchHandler, capacity: int, batch_bytes: int, threads: int):
        self._handler = handler
        self._capacity = capacity
        self._batch_bytes = batch_bytes
        self._waiting = deque[tuple[Any, int, asyncio.Future[Any]]]()
        self._max_consumers = threads
        self._pool = ThreadPoolExecutor(threads)
        self._consumers = set[asyncio.Task[None] | None]()

    def submit(self, request: Any, size: int) -> asyncio.Future[Any]:
        if len(self._waiting) >= self._capacity:
            raise QueueFullError
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, size, future))
        if len(self._consumers) < self._max_consumers:
            self._consumers.add(asyncio.create_task(self._consume_batches()))
        return future

    def _run_batch(self, requests: list[Any]) -> list[Any]:
        """Return a response or an exception for each request. A failed batch is retried singly."""
        try:
            with cache.disable_cache():  # Nothing derived from a request is stored.
                return self._handler(requests)
        except Exception as error:
            return [error] if len(requests) == 1 else [self._run_batch([r])[0] for r in requests]

    async def _consume_batches(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            size = batch[0][1]
            while self._waiting and (size := size + self._waiting[0][1]) <= self._batch_bytes:
                batch.append(self._waiting.popleft())
            requests = [request for request, _, _ in batch]
            results = await asyncio.wrap_future(self._pool.submit(self._run_batch, requests))
            for (_, _, future), result in zip(batch, results, strict=True):
                if future.done():  # It was cancelled.
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._consumers.discard(asyncio.current_task())


class RequestQueues:
    """A queue for each range of body sizes, so that a large request does not delay small ones."""

    def __init__(self, handler: BatchHandler, capacity: int, batched: bool, threads: int = 1):
        batch_sizes = [16 * limit if batched else 0 for limit in (*_SIZE_LIMITS, 0)]
        self._queues = [_BatchQueue(handler, capacity, size, threads) for size in batch_sizes]

    def submit(self, request: Any, size: int) -> asyncio.Future[Any]:
        return self._queues[bisect_left(_SIZE_LIMITS, size)].submit(request, size)
