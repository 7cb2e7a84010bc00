"""Starts the operator. kopf watches and keeps the index; an event does nothing but ask for a pass."""

import logging
import os
from functools import partial
from typing import Any

import kopf
from kubernetes.aio.client import ApiClient
from kubernetes.aio.config import load_incluster_config
from prometheus_client import CollectorRegistry, start_http_server

from din import logs
from din_operator.api import Api
from din_operator.cache import WATCHED, Cache, FamilyKey
from din_operator.kinds import GROUP, Body, name_of
from din_operator.listener import Listener
from din_operator.metrics import metered_passes, unstarted_counter
from din_operator.names import METRICS_PORT
from din_operator.reconcile import Reconciler, Target
from din_operator.secret_reader import SecretReader
from din_operator.settings import RuntimeSettings
from din_operator.surveyor import Surveyor
from din_operator.work_queue import WorkQueue

HEALTH_URL = "http://0.0.0.0:8080/healthz"
SWEEP_SECONDS = 60.0


async def families(body: kopf.Body, **_: Any) -> dict[FamilyKey, Body]:
    plain = dict(body)
    plain["metadata"] = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
    return {FamilyKey.of(plain): plain}


def enqueue_family(memo: kopf.Memo, key: FamilyKey) -> None:
    memo.passes.add(Target(key))
    for group in memo.cache.members(key, GROUP):
        memo.passes.add(Target(key, name_of(group)))


async def on_event(body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    enqueue_family(memo, FamilyKey.of(dict(body)))


async def start(memo: kopf.Memo, **indexes: Any) -> None:
    load_incluster_config()
    memo.client = ApiClient()
    api = Api(memo.client)
    memo.cache = cache = Cache(indexes[families.__name__])
    runtime = RuntimeSettings.model_validate_json(os.environ["DIN_RUNTIME"])
    listener = Listener(partial(enqueue_family, memo))
    reconciler = Reconciler(api, cache, listener, SecretReader(api), Surveyor(api, cache), runtime)
    memo.passes = metered_passes(reconciler.reconcile, registry := CollectorRegistry())
    count_unstarted = unstarted_counter(cache, registry)
    start_http_server(METRICS_PORT, registry=registry)

    async def sweep(_: str) -> float:
        await cache.drop_vanished(api)
        count_unstarted()
        return SWEEP_SECONDS

    memo.chores = WorkQueue(sweep)
    memo.chores.add("the cache's sweep")


async def stop(memo: kopf.Memo, **_: Any) -> None:
    await memo.passes.close()
    await memo.chores.close()
    await memo.client.close()


def main() -> None:
    logs.configure()
    logging.getLogger().setLevel(logging.INFO)
    for chatty in ("kopf.objects", "aiohttp.access"):
        logging.getLogger(chatty).setLevel(logging.WARNING)

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # Events are written where the status is
    settings.scanning.disabled = True  # which would need the right to watch CRDs and namespaces
    for kind, selector in WATCHED.items():
        resource = (kind.api_version, kind.plural)
        kopf.index(*resource)(families)
        kopf.on.event(*resource)(on_event)
        if selector:
            settings.watching.label_selectors[resource] = selector
    kopf.on.startup(errors=kopf.ErrorsMode.PERMANENT)(start)
    kopf.on.cleanup()(stop)
    kopf.run(settings=settings, standalone=True, clusterwide=True, liveness_endpoint=HEALTH_URL)


if __name__ == "__main__":
    main()
