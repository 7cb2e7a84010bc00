"""What keeps any network from running in a cluster."""

from collections.abc import Iterator
from functools import cache

from din.doctor.findings import Notes, known, ok, problem, some, warning
from din.spec.crd import definitions
from din_operator.doctor.facts import OPERATOR_LABELS, Cluster, only_operator
from din_operator.doctor.rights import USERS
from din_operator.kinds import Body, is_ready, is_terminating, name_of
from din_operator.plan.pod_health import why_not_ready

_INSTALL = "Run `helm install din charts/din --namespace din-system --create-namespace`."
_UPGRADE = "Run `helm upgrade` with the chart of this `din`"


def crds(cluster: Cluster) -> Notes:
    for name, wanted in wanted_fields().items():
        if (found := known(cluster.definitions)[name]) is None:
            yield problem(f"{name} is missing", _INSTALL)
        elif is_terminating(found):
            yield problem(f"{name} is being deleted", "Wait until it has gone, and install the chart again.")
        elif lacking := wanted - _fields(found):
            yield problem(f"{name} is outdated: it lacks {_outermost(lacking)}", f"{_UPGRADE}.")
        elif unknown := _fields(found) - wanted:
            yield warning(f"{name} is newer than this `din`: it has {_outermost(unknown)}", "Upgrade `din`.")
        else:
            yield ok(f"{name} is up to date")


def operator(cluster: Cluster) -> Notes:
    deployments = known(cluster.deployments)
    if not deployments:
        yield problem("none is installed, so no network is made, changed or mended", _INSTALL)
        return
    if len(deployments) > 1:
        yield problem(
            f"there are several: {some(map(_where, deployments))}", "Run `helm uninstall` on all but one."
        )
        return
    [deployment] = deployments
    namespace, target = deployment["metadata"]["namespace"], f"deployment/{name_of(deployment)}"
    if deployment.get("status", {}).get("readyReplicas"):
        yield ok(f"{_where(deployment)} runs")
    elif deployment["spec"].get("replicas") == 0:
        yield problem("it is scaled to zero", f"Run `kubectl scale -n {namespace} {target} --replicas=1`.")
    else:
        yield problem(
            f"{_where(deployment)} does not run: {_why_not_running(cluster, deployment)}",
            f"See `kubectl describe -n {namespace} {target}` and `kubectl logs -n {namespace} {target}`. Its "
            "image, pull secrets, tolerations and resources are the chart's `operator` values.",
        )


def operator_rbac(cluster: Cluster) -> Notes:
    only_operator(cluster.deployments)
    if lacks := known(cluster.operator_lacks):
        yield problem(f"it may not {some(map(str, lacks))}", f"{_UPGRADE}, which restores its ClusterRole.")
    else:
        yield ok("it has every right that it needs")


def user_rbac(cluster: Cluster) -> Notes:
    for right in (lacks := known(cluster.user_lacks)):
        resource = ".".join(filter(None, (right.resource, right.group)))
        yield warning(
            f"you may not {right} in {cluster.namespace}, which is needed for {USERS[right]}",
            f"Have a Role bound to you that has the verb {right.verb} on {resource}.",
        )
    if not lacks:
        yield ok(f"you may run and reach networks in {cluster.namespace}")


def nodes(cluster: Cluster) -> Notes:
    every = known(cluster.nodes)
    down = [name_of(node) for node in every if not is_ready(node)]
    advice = "See `kubectl describe node`. No executor is placed there meanwhile."
    if len(down) == len(every):
        yield problem("no node is ready", advice)
    else:
        yield warning(f"not ready: {some(down)}", advice) if down else ok(f"all {len(every)} are ready")


def _where(body: Body) -> str:
    return f"{body['metadata']['namespace']}/{name_of(body)}"


def _why_not_running(cluster: Cluster, deployment: Body) -> str:
    for pod in cluster.pods if isinstance(cluster.pods, list) else ():
        is_its = OPERATOR_LABELS.items() <= pod["metadata"].get("labels", {}).items()
        if is_its and not is_terminating(pod):
            # What follows a semicolon is advice to the author of a network.
            return why_not_ready(pod, cluster.now).message.partition(";")[0]
    conditions = deployment.get("status", {}).get("conditions", [])
    refusals = (each["message"] for each in conditions if each["type"] == "ReplicaFailure")
    return next(refusals, "no pod of it is ready")


@cache
def wanted_fields() -> dict[str, set[str]]:
    """By the name of each CRD."""
    return {name_of(each): _fields(each) for each in definitions()}


def _fields(definition: Body) -> set[str]:
    versions = definition["spec"]["versions"]
    return {path for each in versions for path in _paths(each["schema"]["openAPIV3Schema"], "")}


def _paths(schema: Body, prefix: str) -> Iterator[str]:
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name
        yield from (f"{prefix}{name}.{choice}" for choice in inner.get("enum", ()))
        yield from _paths(inner.get("items", inner), f"{prefix}{name}.")


def _outermost(paths: set[str]) -> str:
    return some(sorted(path for path in paths if path.rpartition(".")[0] not in paths))


CHECKS = (crds, operator, operator_rbac, user_rbac, nodes)
