"""Running GIL-free kernels on all usable cores.

Numba's `parallel=True` changes PyTorch's thread count and is unsafe after a fork, so the kernels
are serial and a short-lived thread pool runs them concurrently.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from longfold.errors import InputError

_MAX_PENDING_PER_THREAD = 16  # results computed before the caller consumes them
_is_serial = ContextVar("is_serial", default=False)


@cache
def _count_usable_cores() -> int:
    # Unlike os.cpu_count, joblib's count respects affinity and container quotas.
    from joblib import cpu_count

    return int(cpu_count())


def get_thread_count() -> int:
    """Return `LONGFOLD_THREADS` if it is set, or else the number of usable cores."""
    setting = os.environ.get("LONGFOLD_THREADS")
    if not setting:
        return _count_usable_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"LONGFOLD_THREADS is {setting!r}; set it to a whole number above 0.")
    return int(setting)


def get_process_count() -> int:
    """Return the number of processes that `accelerate launch` or `torchrun` started."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    return get_process_count() == 1 or os.environ.get("RANK", "0") == "0"


@contextmanager
def run_serially(enabled: bool) -> Iterator[None]:
    """Make `parallel_map` use the calling thread, where starting threads would cost more."""
    previous = _is_serial.set(enabled)
    try:
        yield
    finally:
        _is_serial.reset(previous)


def _is_single_threaded() -> bool:
    return get_thread_count() == 1 or _is_serial.get()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], *, max_workers: int | None = None
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order, from at most `max_workers` threads."""
    if len(items) < 2 or _is_single_threaded():
        yield from map(function, items)
        return
    thread_count = min(get_thread_count(), max_workers or len(items), len(items))
    uses_all_cores = thread_count == get_thread_count()  # If so, nested calls start no threads.
    pool = ThreadPoolExecutor(thread_count, initializer=_is_serial.set, initargs=(uses_all_cores,))
    pending = deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _MAX_PENDING_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def run_in_background[**Parameters, Result](
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Iterator[Callable[[], Result]]:
    """Call `function` on another thread, and yield a function that waits for its result.

    It uses a core that the serial stages of the `with` block would leave idle.
    """
    if _is_single_threaded():
        result = function(*args, **kwargs)
        yield lambda: result
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(function, *args, **kwargs).result


@cache
def _get_thread_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread, for small products. Its idle threads spin long after each call."""
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        yield
