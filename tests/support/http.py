"""Raw HTTP, for requests that the openai client would not send."""

import json
import urllib.error
import urllib.request
from typing import NamedTuple

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Response(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def error(self):
        return json.loads(self.text)["error"]


def call(url, body=None, headers=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        reply = OPENER.open(urllib.request.Request(url, data, headers or {}), timeout=120)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return Response(reply.status, reply.headers, reply.read().decode())
