"""Compare `longfold serve` with a plain FastAPI app around scikit-learn's bigram pipeline."""

import asyncio
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from support.harness import parse_corpora, publish_table, read_memory_mib, read_split, run_cached
from support.peers import BigramSvm
from support.timing import LONGFOLD_COMMAND, PEER_COMMAND, run_server

import longfold

CLIENT_COUNT, REQUEST_COUNT, PEER_REQUEST_COUNT = 32, 50_000, 3000


async def run_client(port, requests, request_numbers, on_response):
    """Send requests on one connection. Raw HTTP leaves most of the CPU to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number in request_numbers:
        index, start_time = number % len(requests), time.perf_counter()
        writer.write(requests[index])
        headers = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
        on_response(index, json.loads(body)["predictions"], time.perf_counter() - start_time)
    writer.close()


def run_load_test(port, pid, texts, request_count, is_correct):
    """Send one text per request, and check each with `is_correct(text_index, prediction)`."""
    bodies = [json.dumps({"texts": [text]}).encode() for text in texts]
    headers = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    requests = [headers + b"Content-Length: %d\r\n\r\n" % len(body) + body for body in bodies]
    latencies, checks, memory_samples = [], [], []

    def record_response(index, predictions, latency):
        latencies.append(latency)
        checks.append(len(predictions) == 1 and is_correct(index, predictions[0]))
        if len(latencies) in (request_count // 10, request_count):
            memory_samples.append(read_memory_mib(pid, "VmRSS"))

    async def run_clients():
        numbers = iter(range(request_count))  # shared, so that each number is sent once
        clients = (
            run_client(port, requests, numbers, record_response) for _ in range(CLIENT_COUNT)
        )
        await asyncio.gather(*clients)

    start_time = time.perf_counter()
    asyncio.run(run_clients())
    return {
        "request_count": request_count,
        "rate": request_count / (time.perf_counter() - start_time),
        "p99_ms": 1000 * np.quantile(latencies, 0.99),
        "error_count": request_count - int(sum(checks)),
        "memory_mib": memory_samples,
    }


def measure_longfold_server(corpus):
    model, (texts, _) = longfold.train(*read_split(corpus, "train")), read_split(corpus, "test")
    expected = model.predictions(texts)

    def is_correct(index, actual):
        is_close = abs(actual["confidence"] - expected.confidence[index]) < 1e-4
        return is_close and actual["prediction"] == expected.labels[index]

    with tempfile.TemporaryDirectory() as directory:
        model.save(directory)
        with run_server([*LONGFOLD_COMMAND, "serve", directory, "--port", "0"]) as (port, pid):
            return run_load_test(port, pid, texts, REQUEST_COUNT, is_correct)


def measure_peer_server(corpus):
    texts = read_split(corpus, "test")[0][:PEER_REQUEST_COUNT]
    model = BigramSvm().fit(*read_split(corpus, "train"))
    expected = model.predict(texts)

    def is_correct(index, actual):
        return actual["prediction"] == expected[index]

    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory))
        with run_server([*PEER_COMMAND, BigramSvm.__name__, "serve", directory]) as (port, pid):
            return run_load_test(port, pid, texts, PEER_REQUEST_COUNT, is_correct)


def main():
    (corpus,) = parse_corpora(__doc__, "imdb")
    results = {
        "longfold": run_cached("serving/longfold", measure_longfold_server, corpus),
        "plain FastAPI": run_cached("serving/fastapi", measure_peer_server, corpus),
    }
    peer_rate = results["plain FastAPI"]["rate"]
    rows = [
        [
            name,
            f"{result['request_count']:,}",
            f"{result['rate']:,.0f} ({result['rate'] / peer_rate:.1f}×)",
            f"{result['p99_ms']:.0f}",
            result["error_count"],
            ", ".join(f"{mib:.0f}" for mib in result["memory_mib"]),
        ]
        for name, result in results.items()
    ]
    header = ["server", "requests", "requests/s", "99th percentile, ms", "lost or wrong"]
    publish_table("serving", [*header, "MiB after 10% and 100%"], rows)


if __name__ == "__main__":
    main()
