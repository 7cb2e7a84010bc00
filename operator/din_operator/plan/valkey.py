"""Decides whether the operator runs a Valkey for a network.

Blocks can be computed again, and a running scheduler puts its records back. So one that is out of date, or
going, is replaced with no hand-over.
"""

from datetime import datetime

from din_operator import names
from din_operator.kinds import Body, annotation, controller_uid, is_ready, is_terminating, label, name_of
from din_operator.manifests.policies import valkey_policy
from din_operator.manifests.state import runs_own_valkey, valkey_pod, valkey_service
from din_operator.own_secrets import OwnSecret
from din_operator.plan.changes import Writes, outdated
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.permission import objection_to_valkey
from din_operator.plan.pod_health import is_spent, why_not_ready
from din_operator.plan.refresh import stamped
from din_operator.settings import RuntimeSettings


def plan_valkey(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Writes:
    network, family, pods = seen.network, seen.family, _pods(seen)
    name = network.metadata.name
    existing = [
        body
        for body in family.services + family.policies
        if name_of(body) == names.valkey_name(name) and controller_uid(body) == network.metadata.uid
    ]
    if not runs_own_valkey(network.spec):
        return Writes(delete=pods + existing)
    writes = Writes(apply=outdated([valkey_policy(network), valkey_service(network)], existing))
    has_password = OwnSecret.STATE.name_for(name) in family.secrets
    if not has_password or objection_to_valkey(network, family.secrets, settings):
        return writes

    new = valkey_pod(network, names.pod_name(f"{name}-valkey", seen.nonce, 0), family.secrets, settings)
    usable = [pod for pod in pods if _digest(pod) == _digest(new) and not is_spent(pod, now)]
    kept = sorted(usable, key=is_ready)[-1:]
    return writes + Writes(
        create=[] if kept else [stamped(new, family)], delete=[pod for pod in pods if pod not in kept]
    )


def unready_valkey(seen: ObservedNetwork, now: datetime) -> Verdict | None:
    pods = _pods(seen)
    if not runs_own_valkey(seen.network.spec) or any(map(is_ready, pods)):
        return None
    return why_not_ready(pods[0], now) if pods else Verdict(Reason.STARTING, "Valkey's pod is being made")


def _pods(seen: ObservedNetwork) -> list[Body]:
    return [
        pod
        for pod in seen.family.pods
        if label(pod, names.COMPONENT_LABEL) == "valkey" and not is_terminating(pod)
    ]


def _digest(pod: Body) -> str:
    return annotation(pod, names.DIGEST_ANNOTATION)
