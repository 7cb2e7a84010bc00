"""What keeps one network from serving."""

from din.doctor.findings import Notes, Unknown, known, ok, problem, warning
from din.doctor.links import judge_links
from din.doctor.models import judge_models, profile_of
from din.scheduling.routes import first_gap
from din.spec.choices import Role
from din.spec.resources import NetworkSpec
from din_operator.doctor.facts import Case
from din_operator.doctor.placement import device_plugin, memory, node_selector, taints
from din_operator.kinds import is_ready, is_terminating
from din_operator.manifests.adapters import access_modes, claim_name
from din_operator.plan.allowances import weight_claims
from din_operator.plan.conditions import Reason
from din_operator.plan.observed import Family
from din_operator.plan.permission import objection_to_link, objection_to_network
from din_operator.plan.pod_health import why_not_ready

_ADVICE = {
    Reason.UNSCHEDULABLE: "Add a node with room, or tolerate the taints that the message names.",
    Reason.IMAGE_UNAVAILABLE: "For a private registry, also set the chart's runtime.imagePullSecrets.",
    Reason.CANNOT_START: "Create or correct what the message names.",
    Reason.CRASHED: "See `kubectl logs --previous` for that pod.",
    Reason.LOST: "It is replaced. If this repeats, look at its node, and at what blocks its gRPC ports.",
    Reason.REFUSED: "Change the spec, or what refuses it.",
}
_SHARED_MODES = {"ReadOnlyMany", "ReadWriteMany"}


def manifest(case: Case) -> Notes:
    if case.is_applied:
        return
    if refusal := known(case.refusal):
        yield problem(refusal, "Correct the file, or create what it names, before `kubectl apply`.")
    else:
        yield ok("the API server would accept it")


def permission(case: Case) -> Notes:
    network, secrets, settings = case.network, known(case.secrets), case.cluster.settings
    storage = claim_name(network)
    family = Family(network, secrets=secrets, claim=known(case.claims)[storage] if storage else None)
    objection = objection_to_network(network, family, settings) or objection_to_link(
        network, secrets, settings
    )
    if objection:
        found, _, advice = objection.message.partition("; ")
        yield problem(found, f"{advice[0].upper()}{advice[1:]}." if advice else _ADVICE[objection.reason])
    else:
        yield ok("its Secrets exist, and the chart allows all that it asks for")


def pull_secrets(case: Case) -> Notes:
    namespace = case.network.metadata.namespace
    for name in (each["name"] for each in case.cluster.settings.image_pull_secrets):
        if name in known(case.secrets):
            yield ok(f"{name} exists")
        else:
            how = f"Run `kubectl create secret docker-registry {name} -n {namespace} ...`."
            yield warning(f"the chart's pull secret {name} is not in {namespace}", how)


def claims_of(spec: NetworkSpec) -> list[str]:
    return weight_claims(spec) + ([spec.storage.persistent_volume_claim.claim_name] if spec.storage else [])


def claims(case: Case) -> Notes:
    for name, claim in known(case.claims).items():
        if claim is None:
            yield problem(
                f"there is no claim {name}", "Create it in the network's namespace, or correct its name."
            )
        elif (phase := claim.get("status", {}).get("phase")) in ("Pending", "Lost"):
            yield warning(
                f"the claim {name} is {phase}", f"If this lasts, see `kubectl describe pvc {name}`."
            )
        elif name == claim_name(case.network):  # the operator keeps its schedulers together if it must
            yield ok(f"{name} exists")
        elif _SHARED_MODES.isdisjoint(access_modes(claim)):
            advice = "Unless all its pods run on one node, use a ReadWriteMany claim."
            yield warning(f"only one node at a time can mount the claim {name}", advice)
        else:
            yield ok(f"several nodes can mount {name}")


def model(case: Case) -> Notes:
    verdict, resolved = case.verdict(), case.network.status.model
    if verdict is None:
        yield from judge_models(case.models)
    elif verdict.reason == Reason.MODEL_UNAVAILABLE:
        advice = "Correct spec.model. A mirror or a proxy goes in the chart's runtime.env."
        yield problem(verdict.message, f"{advice} A new token counts once the scheduler's pod is deleted.")
    elif resolved:
        yield ok(f"the scheduler has opened {resolved.source.source}")


def layers(case: Case) -> Notes:
    network, serving = case.network, case.verdict("Serving")
    if network.spec.replicas == 0:  # its groups are written by hand
        resolved = network.status.model if serving else None
        if serving and not resolved:
            raise Unknown("the scheduler has not opened the model", "See the other findings.")
        count = (
            resolved.layers if resolved else profile_of(case.models[network.spec.model.source]).layer_count
        )
        groups = [each for each in known(case.groups) if each.spec.replicas]
        if beyond := [each.metadata.name for each in groups if each.spec.layer_end >= count]:
            yield problem(f"ShardGroup {beyond[0]} goes past the last layer", f"End it at {count - 1}.")
            return
        if gap := first_gap([each.spec.layers for each in groups if each.spec.role is Role.DECODE], count):
            advice = f"Add one with layerStart: {gap.start} and layerEnd: {gap.end}, or raise spec.replicas."
            yield problem(f"no ShardGroup holds layers {gap}", advice)
            return
        if not serving:
            yield ok(f"its ShardGroups hold all {count} layers")
    if serving and serving.reason == Reason.LAYERS_MISSING:
        yield problem(
            serving.message, "Wait if their executors are loading. If not, the other findings say why."
        )
    elif serving and serving.reason == Reason.STANDING_IN:
        yield warning(serving.message, "Make room for the lost stage's replacement.")
    elif serving and serving.status == "True":
        yield ok(serving.message)


def pods(case: Case) -> Notes:
    """Read from the pods themselves, which tell also while no operator runs."""
    unready = (pod for pod in known(case.pods) if not (is_ready(pod) or is_terminating(pod)))
    for verdict in (why_not_ready(pod, case.cluster.now) for pod in unready):
        if verdict.reason.is_fault:
            yield problem(verdict.message, _ADVICE[verdict.reason])


def links(case: Case) -> Notes:
    yield from judge_links(case.network.status.links if case.is_applied else [])


def ready(case: Case) -> Notes:
    if not case.is_applied:
        return
    if (verdict := case.verdict()) is None:
        yield warning(
            "the operator has not acted on the present spec", "If this lasts, see the operator's log."
        )
    elif verdict.status == "True":
        yield ok(verdict.message)
    elif verdict.reason in Reason and not Reason(verdict.reason).is_fault:
        yield warning(f"{verdict.reason}: {verdict.message}", "Wait, and check again.")
    else:
        advice = _ADVICE.get(Reason(verdict.reason)) if verdict.reason in Reason else None
        yield problem(f"{verdict.reason}: {verdict.message}", advice or "See the findings above.")


CHECKS = (
    *(manifest, permission, pull_secrets, claims, model, node_selector, device_plugin, taints, memory),
    *(layers, pods, links, ready),
)
