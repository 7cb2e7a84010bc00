"""A node on which pods only seem to run, and whose schedulers describe a network that serves.

The operator, the API server and kube-scheduler are real. Each scheduler is a gRPC server in this process,
with its network's certificate and an address of its own on the bridge of e2e/cluster.
"""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from itertools import count

import aiohttp

from din.transport import din_pb2, din_pb2_grpc
from din.transport.certificates import Identity
from din.transport.channels import listen, new_aio_server
from din.transport.description import Description
from din.transport.identity import FILES, Source
from din_operator.kinds import label, name_of, secret_value, timestamp
from din_operator.names import NETWORK_LABEL, SCHEDULER_PORT
from din_operator.own_secrets import OwnSecret
from e2e.kube import run
from tests.operator.world import PROFILE

NODE = "simulated"
_SERVING = Description(model="org/model", profile=PROFILE, model_error=None, missing=None, executors=[])
_MERGE = {"Content-Type": "application/merge-patch+json"}


class _Scheduler(din_pb2_grpc.InferenceServiceServicer, Source):
    def __init__(self, identity):
        self._identity = identity

    def current(self):
        return self._identity

    async def Watch(self, request, context):
        yield din_pb2.DescribeResponse(json=_SERVING.model_dump_json())
        await asyncio.Event().wait()


class _Kubelet:
    def __init__(self, api, namespace):
        self._api, self._home = api, f"/api/v1/namespaces/{namespace}"
        self._numbers = count()
        self.servers = {}  # by address

    async def keep_ready(self):
        room = {"cpu": "1000", "memory": "4Ti", "pods": "2000"}
        while True:
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(datetime.now(UTC))}
            status = {"capacity": room, "allocatable": room, "conditions": [ready]}
            await self._set_status(f"/api/v1/nodes/{NODE}", status)
            await asyncio.sleep(3)

    async def start_pods(self):
        started, query = set(), {"watch": "true", "fieldSelector": f"spec.nodeName={NODE}"}
        async with self._api.get(f"{self._home}/pods") as reply:  # this etcd cannot begin a watch with a list
            query["resourceVersion"] = (await reply.json())["metadata"]["resourceVersion"]
        async with self._api.get(f"{self._home}/pods", params=query) as events:
            async for line in events.content:
                if name_of(pod := json.loads(line)["object"]) not in started:
                    started.add(name_of(pod))
                    await self._start(pod)

    async def _start(self, pod):
        (container,), now = pod["spec"]["containers"], timestamp(datetime.now(UTC))
        address = "10.201.{}.{}".format(*divmod(next(self._numbers), 256))
        if container["name"] == "scheduler":
            address = await self._serve(label(pod, NETWORK_LABEL))
        running = {"ready": True, "restartCount": 0, "imageID": "", "state": {"running": {"startedAt": now}}}
        status = {
            "phase": "Running",
            "podIP": address,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            "containerStatuses": [{"name": container["name"], "image": container["image"], **running}],
        }
        await self._set_status(f"{self._home}/pods/{name_of(pod)}", status)

    async def _serve(self, network):
        async with self._api.get(f"{self._home}/secrets/{OwnSecret.IDENTITY.name_for(network)}") as reply:
            secret = await reply.json()
        scheduler = _Scheduler(Identity(*(secret_value(secret, file) for file in FILES)))
        address = f"10.200.0.{10 + len(self.servers)}"
        run("ip", "address", "add", f"{address}/32", "dev", "lan")
        self.servers[address] = server = new_aio_server()
        din_pb2_grpc.add_InferenceServiceServicer_to_server(scheduler, server)
        listen(server, address, SCHEDULER_PORT, scheduler)
        await server.start()
        return address

    async def _set_status(self, path, status):
        async with self._api.patch(
            f"{path}/status", data=json.dumps({"status": status}), headers=_MERGE
        ) as reply:
            await reply.read()


@asynccontextmanager
async def simulated_node(kubectl):
    """For the pods of that namespace, of which at most 240 may be schedulers."""
    kubectl.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})
    with subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
        url = "http://" + re.search(r"127\.0\.0\.1:\d+", proxy.stdout.readline())[0]
        api = aiohttp.ClientSession(url, raise_for_status=True, timeout=aiohttp.ClientTimeout())
        kubelet = _Kubelet(api, kubectl.namespace)
        try:
            async with api, asyncio.TaskGroup() as group:
                chores = [group.create_task(each) for each in (kubelet.keep_ready(), kubelet.start_pods())]
                yield
                for chore in chores:
                    chore.cancel()
        finally:
            proxy.terminate()
            kubectl("delete", "din,shardgroups", "--all", "--wait=false")
            kubectl("delete", "pods", "--all", "--force", "--grace-period=0", "--wait=false")
            kubectl("delete", "node", NODE)
            for address, server in kubelet.servers.items():
                await server.stop(0)
                run("ip", "address", "delete", f"{address}/32", "dev", "lan")
