"""A stand-in for a provider's API on loopback, which does what a test tells it to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"
USAGE = {
    "choices": [],
    "usage": {"prompt_tokens": 70, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 64}},
}


def says(content=None, finish_reason=None, **delta):
    choice = {"index": 0, "delta": {"content": content, **delta}, "finish_reason": finish_reason}
    return {"id": "theirs", "model": "huge-2", "choices": [choice]}


def streams(*events):
    """Each is a chunk, raw bytes, or a function that is given the handler."""

    def act(handler):
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream")
        handler.end_headers()
        for each in events:
            if callable(each):
                each(handler)
            else:
                handler.wfile.write(
                    each if isinstance(each, bytes) else f"data: {json.dumps(each)}\r\n\r\n".encode()
                )

    return act


def answers(status, body, **headers):
    def act(handler):
        handler.send_response(status)
        for name, value in ({"content-type": "application/json"} | headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(json.dumps(body).encode())

    return act


def until_hung_up(handler):
    with suppress(ConnectionError):
        handler.rfile.read()
    handler.server.hung_up.set()


WELL = streams(says("", role="assistant"), says("From "), says("afar."), says(None, "stop"), USAGE, DONE)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.calls.append(self)
        with suppress(ConnectionError):
            self.server.act(self)

    def log_message(self, *_):
        pass


class Cloud(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.act, self.calls, self.hung_up = WELL, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
