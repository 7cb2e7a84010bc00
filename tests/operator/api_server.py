"""A `World` behind enough of Kubernetes' HTTP API for a client that only looks."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from aiohttp import web

from din.spec.crd import definitions
from din_operator.api import Api, ApiError
from din_operator.doctor.facts import OPERATOR_LABELS
from din_operator.kinds import Kind, name_of

PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?")


_DEFINITIONS = json.dumps(definitions())


class ApiServer(Api):
    """It is its own client, too."""

    def __init__(self, world):
        self.world = world
        self.definitions = json.loads(_DEFINITIONS)
        self.operators = ["din-system"]  # the namespaces that have one
        self.operator_status = {"readyReplicas": 1}
        self.operator_lacks, self.user_lacks = set(), set()  # as "VERB RESOURCE"
        self.refusal = None  # of a dry run
        self.hangs = set()  # the resources that get no answer

    def bodies(self, plural):
        world = self.world
        apart = {
            "customresourcedefinitions": self.definitions,
            "deployments": [self._deployment(namespace) for namespace in self.operators],
            "nodes": world.nodes,
        }
        stored = [*world.objects.values(), *world.other_pods]
        return apart.get(plural, [each for each in stored if Kind("", each["kind"]).plural == plural])

    def _deployment(self, namespace):
        settings = self.world.settings.model_dump_json(by_alias=True).replace("$", "$$")
        pod = {
            "serviceAccountName": "din",
            "containers": [{"env": [{"name": "DIN_RUNTIME", "value": settings}]}],
        }
        return {
            "metadata": {"name": "din-operator", "namespace": namespace, "labels": OPERATOR_LABELS},
            "spec": {"replicas": 1, "template": {"spec": pod}},
            "status": self.operator_status,
        }

    async def _call(self, method, path, body=None, label_selector=None, dry_run=None, **_):
        if path.rpartition("/")[2] in self.hangs:
            await asyncio.Future()
        status, reply = self.post(body, dry_run) if method == "post" else self.get(path, label_selector)
        if status >= 400:
            raise ApiError(status, reply["message"])
        return reply

    def get(self, path, selector):
        namespace, plural, name = PATH.fullmatch(path).groups()
        if f"{'get' if name else 'list'} {plural}" in self.user_lacks:
            return 403, {"message": f"cannot get {plural}"}
        labels = dict(term.split("=") for term in (selector or "").split(",") if term)
        found = [
            each
            for each in self.bodies(plural)
            if name in (None, name_of(each))
            and namespace in (None, each["metadata"].get("namespace"))
            and labels.items() <= each["metadata"].get("labels", {}).items()
        ]
        if not name:
            return 200, {"items": found, "metadata": {}}
        return (200, found[0]) if found else (404, {"message": "not found"})

    def post(self, body, dry_run):
        if body["kind"].endswith("AccessReview"):
            lacks = self.operator_lacks if "user" in body["spec"] else self.user_lacks
            right = "{verb} {resource}/{subresource}".format(**body["spec"]["resourceAttributes"]).rstrip("/")
            return 201, {"status": {"allowed": right not in lacks}}
        if dry_run != "All":
            return 500, {"message": "this would have changed the cluster"}
        return (422, {"message": self.refusal}) if self.refusal else (201, body)

    @asynccontextmanager
    async def over_http(self):
        """Yields the path of its socket."""

        async def handle(request):
            if request.method == "POST":
                status, reply = self.post(await request.json(), request.query.get("dryRun"))
            else:
                assert request.method == "GET"
                status, reply = self.get(request.path, request.query.get("labelSelector"))
            return web.json_response(reply, status=status)

        runner = web.ServerRunner(web.Server(handle))
        await runner.setup()
        with TemporaryDirectory() as folder:  # pytest's own may be too long for a socket
            await web.UnixSite(runner, f"{folder}/api").start()
            try:
                yield f"{folder}/api"
            finally:
                await runner.cleanup()
