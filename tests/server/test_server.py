import logging
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import corpora
import faulty_parser
import httpx
import pytest
from servers import run_server

from longfold.server.guard import RequestGuard
from longfold.server.queues import _BatchQueue

LARGE_REQUEST = {"texts": ["wait " * 60_000]}


class BlockingModel:
    """A model that blocks on any batch with `wait` in it until `released` is set."""

    def __init__(self, model):
        self.model, self.batches = model, []
        self.entered, self.released = threading.Event(), threading.Event()

    def predictions(self, texts):
        self.batches.append(texts)
        if any("wait" in text for text in texts):
            self.entered.set()
            assert self.released.wait(30)
        if "failure" in texts:
            raise RuntimeError(texts)
        return self.model.predictions(texts)


@contextmanager
def open_stalled_request(port, size):
    """A request whose last byte never comes."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
        connection.sendall(head.encode() + b" " * (size - 1))
        yield connection


def is_readable(connection):
    return bool(select.select([connection], [], [], 0.05)[0])


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def start_serve_command(model_directory, program=("-m", "longfold")):
    command = [sys.executable, *program, "serve", model_directory, "--port", "0"]
    environment = {key: value for key, value in os.environ.items() if key != "LONGFOLD_TOKEN"}
    with subprocess.Popen(
        command, stdout=-1, stderr=subprocess.STDOUT, text=True, env=environment
    ) as server:
        try:
            # With a cold kernel cache, a notice precedes the address.
            matches = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stdout)
            yield server, next(filter(None, matches))[0]
        finally:
            server.kill()


def test_server_responses_match_model(model):
    texts = [
        "Many said the rocket and the comet orbit near some place today, after the galaxy.",
        "",
        "Roses 😀",
    ]
    with run_server(model) as client:
        rows = client.post("/predict", json={"texts": texts, "scores": True}).json()["predictions"]
        assert [row["prediction"] for row in rows] == ["space", None, "garden"]
        assert [row["problem"] for row in rows[:2]] == [None, "the text is empty"]
        assert rows[0]["confidence"] == rows[0]["scores"]["space"]
        assert client.post("/predict", json={"texts": []}).json() == {"predictions": []}
        explanation, empty = client.post("/explain", json={"texts": texts[:2]}).json()[
            "explanations"
        ]
        assert (empty["prediction"], empty["confidence"]) == (None, None)
        assert explanation["passages"][0]["text"] == texts[0]
        assert set(client.get("/openapi.json").json()["paths"]) == {
            "/predict",
            "/explain",
            "/locate",
            "/health",
        }


def test_server_batches_waiting_requests_and_isolates_failure(model, monkeypatch, caplog):
    blocking, texts, submit = (
        BlockingModel(model),
        ["failure", *corpora.make_single_label_corpus(11)[0]],
        _BatchQueue.submit,
    )
    queued = threading.Semaphore(0)
    monkeypatch.setattr(
        _BatchQueue, "submit", lambda *arguments: (queued.release(), submit(*arguments))[1]
    )
    with run_server(blocking, queue_size=12) as client, ThreadPoolExecutor(13) as pool:
        pool.submit(client.post, "/predict", json={"texts": ["wait"]})
        assert blocking.entered.wait(30)
        replies = [pool.submit(client.post, "/predict", json={"texts": [text]}) for text in texts]
        assert all(queued.acquire(timeout=30) for _ in range(13))
        assert client.post("/predict", json={"texts": ["one more"]}).status_code == 429
        blocking.released.set()
        failed, *others = (reply.result() for reply in replies)
    assert sorted(blocking.batches[1]) == sorted(texts)
    confidences = [reply.json()["predictions"][0]["confidence"] for reply in others]
    assert confidences == pytest.approx(model.predictions(texts[1:]).confidence)
    assert failed.status_code == 500
    assert [r.message for r in caplog.records if r.levelno > logging.INFO] == [
        "A request failed with RuntimeError."
    ]


def test_server_large_request_blocks_neither_small_requests_nor_health(model):
    blocking = BlockingModel(model)
    with run_server(blocking) as client, ThreadPoolExecutor() as pool:
        huge = pool.submit(client.post, "/predict", json=LARGE_REQUEST)
        assert blocking.entered.wait(30)
        assert client.post("/predict", json={"texts": ["roses"]}).status_code == 200
        assert (client.get("/health").status_code, huge.done()) == (200, False)
        blocking.released.set()
        assert huge.result().status_code == 200


def test_server_refuses_invalid_requests(model):
    malformed = [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b'{"text": "a"}',
        b'{"texts": "a"}',
        b'{"texts": [1]}',
        b"[" * 9000,
    ]
    with run_server(model) as client:
        assert {client.post("/predict", content=body).status_code for body in malformed} == {422}
        assert client.post("/explain", json={"texts": ["a"], "label": "no"}).status_code == 422
        assert client.post("/predict", json={"texts": [""] * 10_001}).status_code == 413
        assert client.post("/predict", content=b" " * (1 << 20 | 1)).status_code == 413
        assert client.post("/predict", content=iter([b" " * (1 << 20 | 1)])).status_code == 413
        for headers in ({"Host": "example.org"}, {"Origin": "https://example.org"}):
            assert client.post("/predict", json={"texts": []}, headers=headers).status_code == 403


def test_server_token_protects_all_model_routes(model, cli, model_directory, monkeypatch):
    with run_server(model, "secret") as client:
        for path in ("/predict", "/explain", "/document", "/model"):
            for header, status in ((b"", 401), (b"Bearer s\xe9cret", 401), (b"Bearer secret", 200)):
                reply = client.post(path, json={"texts": []}, headers={"Authorization": header})
                assert reply.status_code == status
        assert client.get("/health").status_code == 200
        assert "Cannot listen" in cli("serve", model_directory, "--port", client.base_url.port).err
    monkeypatch.setenv("LONGFOLD_TOKEN", " ")
    monkeypatch.setattr("longfold.server.runner.run_server", None)
    assert "--allow-unauthenticated" in cli("serve", model_directory, "--host", "0.0.0.0").err


def test_serve_on_sigterm_finishes_requests_and_logs_no_text(model_directory):
    with start_serve_command(model_directory) as (server, address):

        def body():
            yield b'{"texts": ["private '
            httpx.get(f"{address}/health", trust_env=False)
            server.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            yield b'rocket"]}'

        reply = httpx.post(f"{address}/predict", content=body(), trust_env=False, timeout=30)
        assert reply.json()["predictions"][0]["prediction"] == "space"
        assert server.communicate(timeout=30)[0] == ""


def test_server_times_out_stalled_or_slow_body(model, monkeypatch):
    monkeypatch.setattr("longfold.server.guard._BODY_TIMEOUT_SECONDS", 0.3)
    with run_server(model) as client:
        with open_stalled_request(client.base_url.port, 500_000) as connection:
            assert b" 408 " in connection.recv(100)
        with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n")
            connection.sendall(b"Content-Length: 600\r\n\r\n")
            while not is_readable(connection):
                connection.sendall(b" ")
            assert b" 408 " in connection.recv(100)


def test_server_evicts_stalled_uploads_for_new_request(model, monkeypatch):
    monkeypatch.setattr("longfold.server.guard._BODY_TIMEOUT_SECONDS", 600)
    guard = RequestGuard(None, False, 1 << 20)
    with run_server(model, guard=guard) as client, ExitStack() as stack:
        uploads = [
            stack.enter_context(open_stalled_request(client.base_url.port, 1 << 20))
            for _ in range(8)
        ]
        wait_until(lambda: guard._buffered_bytes == 8 * ((1 << 20) - 1))
        assert client.post("/predict", json=LARGE_REQUEST).status_code == 200
        (evicted,) = select.select(uploads, [], [], 30)[0]
        assert b" 429 " in evicted.recv(100)
    assert guard._buffered_bytes == 0


def test_serve_on_sigterm_drops_request_that_never_ends(model_directory):
    script = (
        "from longfold.server import guard, runner\n"
        "runner._SHUTDOWN_TIMEOUT_SECONDS, guard._BODY_TIMEOUT_SECONDS = 0.2, 600\n"
        "from longfold.__main__ import launch_cli; launch_cli()"
    )
    with (
        start_serve_command(model_directory, ["-c", script]) as (server, address),
        open_stalled_request(httpx.URL(address).port, 100),
    ):
        httpx.get(f"{address}/health", trust_env=False)
        server.terminate()
        (notice,) = server.communicate(timeout=30)[0].splitlines()
        assert "unfinished" in notice


def test_server_parser_crash_or_hang_affects_only_its_file(model, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "longfold.data.documents.parser_pool._WORKER_SCRIPT", faulty_parser.WORKER_SCRIPT
    )
    with run_server(model) as client, ThreadPoolExecutor() as pool:

        def send(name):
            headers = {"X-File-Name": str(tmp_path / name)}
            return client.post("/document", content="<p>rocket", headers=headers).json()

        hanging = pool.submit(send, "hang.html")
        wait_until((tmp_path / "hanging").exists)
        assert "crashed" in send("crash.html")["problem"]
        assert (send("fine.html")["prediction"], hanging.done()) == ("space", False)
        os.kill(int((tmp_path / "hanging").read_text()), signal.SIGKILL)
        assert "prediction" not in hanging.result()


HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.mark.parametrize("first_request", [b"", HEALTH_REQUEST])
@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_server_closes_connection_with_incomplete_headers(
    model, monkeypatch, first_request, trickle
):
    monkeypatch.setattr("longfold.server.runner._HEADER_TIMEOUT_SECONDS", 0.3)
    with run_server(model) as client:
        address = "127.0.0.1", client.base_url.port
        with socket.create_connection(address, 30) as connection, suppress(ConnectionError):
            connection.sendall(first_request)
            while first_request and not connection.recv(1000).endswith(b"}"):
                pass
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: ")
            wait_until(lambda: connection.sendall(trickle) or is_readable(connection))
            assert connection.recv(100) == b""


def test_server_header_timeout_spares_request_in_progress(model, monkeypatch):
    monkeypatch.setattr("longfold.server.runner._HEADER_TIMEOUT_SECONDS", 0.3)
    with run_server(model) as client, open_stalled_request(client.base_url.port, 9) as connection:
        time.sleep(0.5)
        connection.sendall(b" ")
        assert b" 422 " in connection.recv(100)
