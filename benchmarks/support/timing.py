"""Measure the time and peak memory of a Python call or a process."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from support.harness import REPOSITORY_ROOT, get_peak_rss_mib, time_call

LONGFOLD_COMMAND = sys.executable, "-m", "longfold"
PEER_COMMAND = sys.executable, "-m", "support.peer_cli"
_CALL_SECONDS, _COMMAND_SECONDS = 0.5, 2.0  # A measurement repeats for this long.
_MAX_REPEATS = 50
_POLL_SECONDS = 0.02


class Measurement(NamedTuple):
    seconds: float
    peak_mib: float


def _time_repeatedly(function, total_seconds, setup):
    """Return the median seconds of the calls that start within `total_seconds`."""
    times = []
    while sum(times) < total_seconds and len(times) < _MAX_REPEATS:
        setup()
        times.append(time_call(function)[1])
    return median(times)


def measure_call(function, setup=lambda: None):
    """Return the median time of `function()`, and this process's peak memory meanwhile."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    return Measurement(_time_repeatedly(function, _CALL_SECONDS, setup), get_peak_rss_mib())


def _start_process(command, environment=None, **popen_options):
    # `PEER_COMMAND` imports this package, from any working directory.
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY_ROOT / "benchmarks")])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (environment or {})
    return subprocess.Popen(list(map(str, command)), env=variables, **popen_options)


def measure_process(*command, environment=None):
    """Run `command` once, with the variables of `environment` added. It must exit with status 0."""
    with tempfile.TemporaryFile() as stderr, ThreadPoolExecutor(1) as pool:
        start_time, peak_mib = time.perf_counter(), 0
        process = _start_process(command, environment, stdout=subprocess.DEVNULL, stderr=stderr)
        # With a timeout, `Popen.wait` polls, which would add to the measured time.
        exit_status = pool.submit(process.wait)
        while not wait([exit_status], _POLL_SECONDS).done:
            with suppress(TypeError, OSError):  # The process has just exited.
                peak_mib = get_peak_rss_mib(process.pid)
        seconds = time.perf_counter() - start_time
        if exit_status.result() != 0:
            stderr.seek(0)
            raise RuntimeError(f"Exit status {process.returncode}: {stderr.read().decode()}")
    return Measurement(seconds, peak_mib)


def measure_longfold(*arguments, **options):
    return measure_process(*LONGFOLD_COMMAND, *arguments, **options)


def measure_median_seconds(run_count, *command, **options):
    return median(measure_process(*command, **options).seconds for _ in range(run_count))


def measure_command(command, setup):
    """Return the median time and the highest peak memory of repeated runs of `command`."""
    peaks = []
    seconds = _time_repeatedly(
        lambda: peaks.append(measure_process(*command).peak_mib), _COMMAND_SECONDS, setup
    )
    return Measurement(seconds, max(peaks))


@contextmanager
def run_server(command):
    """Yield the port and process id of a server that prints its address to stderr."""
    with _start_process(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"127\.0\.0\.1:(\d+)/", line) for line in process.stderr)
            yield int(next(filter(None, matches))[1]), process.pid
        finally:
            process.terminate()
