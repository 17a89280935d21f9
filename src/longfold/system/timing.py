"""Measuring throughput on this machine."""

import time
from collections.abc import Callable

from longfold.ragged import Ragged
from longfold.system import cache


def measure_seconds_per_item(
    function: Callable[[Ragged], object], inputs: Ragged, max_seconds: float
) -> float:
    """Return the seconds that `function` takes per item of `inputs.data`, without the cache.

    The batch doubles until a call takes `max_seconds`, since a GPU needs a large one.
    """
    count = 1
    with cache.disable_cache():
        function(inputs.get_slice(slice(0, 1)))  # warm-up
        while True:
            count *= 2
            batch = inputs.get_slice(slice(0, count))
            start_time = time.perf_counter()
            function(batch)
            seconds = time.perf_counter() - start_time
            if seconds > max_seconds or count >= len(inputs):
                return seconds / max(len(batch.data), 1)
