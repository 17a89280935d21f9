"""The real hub client, against a mock hub on this machine. Each test has its own hub cache."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from safetensors.torch import load_file

COMMIT, NEXT_COMMIT = "1" * 40, "2" * 40
LOAD_ENCODER = """
import longfold
try:
    print(longfold.load_encoder("owner/name").embed(["rocket"]).shape)
except longfold.InputError as error:
    print(error)
"""
SUCCESS = "(1, 64)\n"


def compute_digest(content):
    return hashlib.sha1(content).hexdigest()


class MockHub(BaseHTTPRequestHandler):
    def get_content(self):
        files, path = self.server.files, self.path.partition("?")[0]
        if "/resolve/" in path:
            return files[path.split("/", 5)[5]]
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": compute_digest(data)}
                for name, data in files.items()
            ]
            return json.dumps(entries).encode()
        return json.dumps({"id": "owner/name", "sha": self.server.commit}).encode()

    def send_content(self):
        self.server.requests.append(self.path)
        status, content = self.server.get_status(self.path), self.get_content()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", compute_digest(content))
        self.send_header("X-Repo-Commit", COMMIT if COMMIT in self.path else self.server.commit)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD = send_content  # noqa: N815


@pytest.fixture
def hub(tiny_encoder):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.files = {path.name: path.read_bytes() for path in Path(tiny_encoder).iterdir()}
        server.requests, server.commit, server.get_status = [], COMMIT, lambda path: 200
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def load_in_subprocess(port, home):
    """The hub client reads its environment once, on import."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home)}
    environment["no_proxy"] = "127.0.0.1"
    command = [sys.executable, "-c", LOAD_ENCODER]
    return subprocess.run(command, env=environment, text=True, capture_output=True, check=True)


def test_download_fetches_only_required_files_once(hub, tmp_path):
    hub.files |= {"pytorch_model.bin": b"copy", "onnx/model.onnx": b"copy", "own.py": b"code"}
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS
    assert all("owner/name" in path for path in hub.requests)
    assert not any(path.endswith((".bin", ".onnx", ".py")) for path in hub.requests)
    hub.requests.clear()
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS
    assert hub.requests == []


def test_download_pickled_weights_requests_no_conversion(hub, tiny_encoder, tmp_path):
    torch.save(load_file(Path(tiny_encoder, "model.safetensors")), tmp_path / "weights")
    hub.files["pytorch_model.bin"] = (tmp_path / "weights").read_bytes()
    del hub.files["model.safetensors"]
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS
    assert not any("safetensors" in path or "discussions" in path for path in hub.requests)


def test_download_interrupted_is_completed_by_next_run(hub, tmp_path):
    modules = [("Transformer", "0_Transformer"), ("Pooling", "1_Pooling")]
    entries = [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in modules]
    hub.files = {f"0_Transformer/{name}": content for name, content in hub.files.items()}
    hub.files |= {"modules.json": json.dumps(entries).encode(), "1_Pooling/config.json": b"{}"}
    hub.get_status = lambda path: 403 if "1_Pooling" in path else 200
    assert "Cannot load" in load_in_subprocess(hub.server_port, tmp_path).stdout
    hub.get_status = lambda path: 200
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS


def test_download_during_a_push_takes_all_files_from_one_commit(hub, tmp_path):
    def push_after_first_file(path):
        if "/resolve/" in path:
            hub.commit = NEXT_COMMIT
        return 200

    hub.get_status = push_after_first_file
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS
    assert all(COMMIT in path for path in hub.requests if "/resolve/" in path)


@pytest.mark.parametrize("failing_request", [1, 2])
def test_download_transient_error_is_retried(failing_request, hub, tmp_path):
    hub.get_status = lambda path: 503 if len(hub.requests) == failing_request else 200
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS


def test_snapshot_without_listing_is_used_offline_and_completed_online(
    hub, closed_port, tiny_encoder, tmp_path
):
    repository = tmp_path / "hub/models--owner--name"
    snapshot = shutil.copytree(tiny_encoder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    result = load_in_subprocess(closed_port, tmp_path)
    assert "Check its name and the network" in result.stdout
    assert "Retrying" not in result.stderr

    (snapshot / "modules.json").write_text("[]")  # As sentence-transformers leaves its cache.
    assert load_in_subprocess(closed_port, tmp_path).stdout == SUCCESS
    (snapshot / "model.safetensors").unlink()
    assert load_in_subprocess(hub.server_port, tmp_path).stdout == SUCCESS
