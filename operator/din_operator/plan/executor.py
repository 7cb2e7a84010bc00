"""Decides what a ShardGroup's pods should run, and whether a replica runs it."""

from dataclasses import replace

from din.spec.choices import Device
from din.spec.resources import InferenceNetwork, ShardGroup
from din_operator import names
from din_operator.kinds import annotation, label
from din_operator.manifests.executor import Executor
from din_operator.manifests.sites import trust_version
from din_operator.own_secrets import Secrets
from din_operator.plan.allowances import repository
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.group_health import waiting_for_model
from din_operator.plan.replicas import Replica
from din_operator.plan.sites import stations_of
from din_operator.settings import RuntimeSettings


def resolve(group: ShardGroup, network: InferenceNetwork, secrets: Secrets) -> Executor | Verdict:
    """What the pods should run, or why that cannot be said. Until it can, they are left as they are."""
    status = network.status
    # A network's own group stays with its release. One written by hand follows the newest that is open.
    release = group.metadata.labels.get(names.RELEASE_LABEL)
    model = next((each for each in status.open_models if release in (None, each.spec_digest)), None)
    if model is None:
        return waiting_for_model(group)
    if group.spec.layer_end >= model.layers:
        return Verdict(
            Reason.LAYERS_OUT_OF_RANGE,
            f"layerEnd is {group.spec.layer_end}, but the model's layers are 0 to {model.layers - 1}",
        )
    if isinstance(stations := stations_of(group, network.spec, model.layers), Verdict):
        return stations
    role = group.spec.role
    split = status.split_of(role) or status.split or (status.outgoing.split if status.outgoing else None)
    planned = Device.CUDA if split and split.devices == [Device.CUDA] else Device.CPU
    inherited = network.spec.for_role(role)
    device = next(each for each in (group.spec.device, inherited.device, planned) if each is not Device.AUTO)
    image = group.spec.image or (None if release else inherited.image)
    return Executor(group, model, device, image, stations, trust_version(network.metadata.name, secrets))


def with_proven_image(executor: Executor, network: InferenceNetwork, settings: RuntimeSettings) -> Executor:
    """For a group that inherits the network's image, the one that its scheduler last led with."""
    if executor.image is None or executor.group.spec.image:
        return executor
    proven = network.status.scheduler_image or settings.cpu_image
    # Without `image` a scheduler runs the chart's CPU image, perhaps of an earlier release.
    is_for_cpus = repository(proven) == repository(settings.cpu_image) != repository(settings.cuda_image)
    is_the_charts = proven == settings.cpu_image or (is_for_cpus and executor.device is Device.CUDA)
    return replace(executor, image=None if is_the_charts else proven)


def runs(replica: Replica, executor: Executor) -> bool:
    tokens = {annotation(pod, names.TRUST_ANNOTATION) for pod in replica.pods} - {""}
    has_old_token = bool(executor.trust and tokens - {executor.trust})
    return annotation(replica.first, names.DIGEST_ANNOTATION) == executor.digest and not has_old_token


def can_serve(replica: Replica, executor: Executor) -> bool:
    """Whatever spec it was made from. One that lacks pods cannot be finished from another."""
    return not replica.lacking and label(replica.first, names.RELEASE_LABEL) == executor.model.spec_digest
