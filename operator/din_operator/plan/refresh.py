"""Gets a changed Secret to the pods that mount it.

A kubelet renews a pod's files about once a minute, but at once when the pod itself changes. So each pod is
annotated with the versions of its Secrets.
"""

from din_operator.kinds import POD, Body, annotation, is_terminating
from din_operator.names import SECRETS_ANNOTATION, digest
from din_operator.plan.changes import Writes
from din_operator.plan.observed import Family


def stamped(pod: Body, family: Family) -> Body:
    """A new pod, as one that needs no refresh."""
    annotations = pod["metadata"]["annotations"] | {SECRETS_ANNOTATION: _stamp(pod, family)}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}


def plan_refresh(family: Family) -> Writes:
    patches = []
    for pod in family.pods:
        stamp = _stamp(pod, family)
        if stamp and stamp != annotation(pod, SECRETS_ANNOTATION) and not is_terminating(pod):
            address = {key: pod["metadata"][key] for key in ("name", "namespace")}
            patches.append(POD.header | {"metadata": address | {"annotations": {SECRETS_ANNOTATION: stamp}}})
    return Writes(patch=patches)


def _stamp(pod: Body, family: Family) -> str:
    """Empty while there is nothing to deliver."""
    mounted = [each["secret"]["secretName"] for each in pod["spec"].get("volumes", []) if "secret" in each]
    found = [family.secrets[name] for name in mounted if name in family.secrets]
    return digest([secret["metadata"]["resourceVersion"] for secret in found]) if found else ""
