"""A webhook on loopback, which keeps what is posted to it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET_PATH = "/hooks/s3cr3t"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.server.status is None:
            self.server.closing.wait()
            return
        self.server.posts += [body] * (self.server.status == 200)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_arguments):
        pass


class Webhook(ThreadingHTTPServer):
    """It answers with `status`, or never if that is None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.status, self.closing = [], 200, threading.Event()

    @property
    def events(self):
        return [post["event"] for post in self.posts]


@contextmanager
def webhook_in_the_environment(monkeypatch, cache):
    with Webhook() as hook:
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HEADRACE_WEBHOOK", f"http://127.0.0.1:{hook.server_port}{SECRET_PATH}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HEADRACE_CACHE", str(cache))
        try:
            yield hook
        finally:
            hook.closing.set()
            hook.shutdown()
