"""The stand-in Hub within the test's own process."""

import threading
from contextlib import contextmanager

import huggingface_hub

from tests.hub import Hub


@contextmanager
def serving(root):
    with Hub(root) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def use_hub(monkeypatch, url, cache):
    constants = huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)


def bytes_sent(hub):
    return sum(len(span) for _, span in hub.weights_sent)
