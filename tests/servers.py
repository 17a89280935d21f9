"""A server on a free port of this machine."""

import socket
import threading
from contextlib import contextmanager

import httpx

from longfold.server.app import create_app
from longfold.server.guard import RequestGuard
from longfold.server.runner import HttpServer


@contextmanager
def run_server(model, token=None, queue_size=64, guard=None):
    app = create_app(model, guard or RequestGuard(token, False, 1 << 20), queue_size, "topics")
    server = HttpServer(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()
