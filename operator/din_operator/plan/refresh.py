"""Gets a changed Secret to the pods that mount it.

A kubelet renews a pod's files about once a minute, but at once when the pod itself changes. So each pod is
annotated with the versions of its Secrets.
"""

from din_operator.kinds import POD, Body, annotation, is_terminating
from din_operator.names import SECRETS_ANNOTATION
from din_operator.plan.changes import Writes
from din_operator.plan.observed import Family


def stamped(pod: Body, family: Family) -> Body:
    """A new pod, as one that needs no refresh."""
    annotations = pod["metadata"]["annotations"] | {SECRETS_ANNOTATION: _stamp(pod, family)}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}


def plan_refresh(family: Family, being_stored: set[str]) -> Writes:
    """A Secret that is being stored waits for the next pass, which knows its version."""
    patches = []
    for pod in family.pods:
        delivered = annotation(pod, SECRETS_ANNOTATION).split(",")
        changed = {name for name, version in _versions(pod, family).items() if version not in delivered}
        if changed - being_stored and not is_terminating(pod):
            stamp = _stamp(pod, family)
            address = {key: pod["metadata"][key] for key in ("name", "namespace")}
            patches.append(POD.header | {"metadata": address | {"annotations": {SECRETS_ANNOTATION: stamp}}})
    return Writes(patch=patches)


def _stamp(pod: Body, family: Family) -> str:
    return ",".join(_versions(pod, family).values())


def _versions(pod: Body, family: Family) -> dict[str, str]:
    """Of the Secrets that it mounts, as far as they exist."""
    mounted = [each["secret"]["secretName"] for each in pod["spec"].get("volumes", []) if "secret" in each]
    found = {name: family.secrets[name]["metadata"] for name in mounted if name in family.secrets}
    return {name: f"{name}={metadata['resourceVersion']}" for name, metadata in found.items()}
