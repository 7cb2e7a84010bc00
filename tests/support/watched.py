"""A small network for the tests of `din status`, `din chat` and the page, and a proxy in front of it."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from din.access.server import HttpOptions
from din.cli.scheduler import Scheduler, SchedulerOptions
from tests.support.http import call
from tests.support.models import TEMPLATE, VOCABULARY, make_checkpoint
from tests.support.network import Network, on_loop

ADMIN_KEY, USER_KEY = "admin-0123456789abcdef", "user-0123456789abcdef"
# For a browser, for Rich and for a terminal.
MARKUP = '<img src=x onerror="alert(1)">[bold][/red]\x1b]0;title\x07\x9b2J'
HARMLESS = '<img src=x onerror="alert(1)">[bold][/red]\ufffd]0;title\ufffd\ufffd2J'
ANSWER_TOKENS = 4


def watched_network(folder):
    """Its second executor is named `MARKUP`, and each of its model's words begins so."""
    model = make_checkpoint(folder / "model", "llama", eos_token_id=None)
    vocabulary = {f"{MARKUP}{number}": number for number in range(VOCABULARY)}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token=f"{MARKUP}0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE).save_pretrained(model)
    (model / "generation_config.json").write_text(json.dumps({"max_new_tokens": ANSWER_TOKENS}))
    (keys := folder / "keys.yaml").write_text(yaml.safe_dump([{"name": "user", "key": USER_KEY}]))
    network = Network(model, key=ADMIN_KEY, http=HttpOptions(key=ADMIN_KEY, keys=keys))
    network.add("front", 0, 1)
    network.add(MARKUP, 2, 3)
    return network


@contextmanager
def scheduler_without_a_model(folder):
    """Gives its URL. It has no key."""

    async def make():
        return Scheduler(SchedulerOptions(str(folder)))

    scheduler = on_loop(make()).result()
    running = on_loop(scheduler.run())
    try:
        yield scheduler.http.url
    finally:
        scheduler.stop()
        running.result()


def status_of(url, key=ADMIN_KEY):
    reply = call(f"{url}/admin/status", headers={"Authorization": f"Bearer {key}"})
    assert reply.status == 200, reply.text
    return json.loads(reply.text)


class Proxy(NamedTuple):
    port: int
    paths: list
    bodies: list


@contextmanager
def proxy_to(url, prefix="", tls=None):
    """Strips the prefix, as a gateway does, and notes what passes."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            seen.paths.append(self.path)
            if body := self.rfile.read(int(self.headers.get("content-length", 0))):
                seen.bodies.append(json.loads(body))
            with closing(HTTPConnection(urlsplit(url).netloc)) as line, suppress(OSError):
                line.request(self.command, self.path.removeprefix(prefix) or "/", body, self.headers)
                reply = line.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while piece := reply.read1():
                    self.wfile.write(piece)
            return None

        do_GET = do_POST = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        seen = Proxy(server.server_port, [], [])
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()
