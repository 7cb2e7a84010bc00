"""Decides which scheduler pods a network needs, and which of them its Services lead to.

The operator owns these pods itself. Only the leader is ready, and a Deployment would either wait for ever
for a successor to be ready or stop the leader without knowing that the successor works.
"""

from dataclasses import replace
from datetime import datetime

from din.spec.status import NetworkStatus, ResolvedModel
from din_operator import names
from din_operator.kinds import (
    Body,
    annotation,
    condition,
    controller_uid,
    is_ready,
    is_terminating,
    label,
    name_of,
)
from din_operator.manifests.front import Backends, base_url, grpc_service, http_service
from din_operator.manifests.scheduler import Scheduler, lease_and_account, relief, scheduler_pod, serves_https
from din_operator.manifests.sites import trusts_too_much
from din_operator.plan.changes import Writes, outdated
from din_operator.plan.leadership import Leadership, scheduler_pods
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.permission import objection_to_scheduler, without_refused_draft
from din_operator.plan.pod_health import is_spent, lacks_room, waits_for_room_of
from din_operator.plan.refresh import stamped
from din_operator.settings import RuntimeSettings

NAMESPACE_ENDS = "because it is being terminated"


def serving_release(seen: ObservedNetwork, status: NetworkStatus) -> str:
    """The one that callers get."""
    return status.outgoing.model.spec_digest if status.outgoing else names.release_of(seen.network.spec)


def proven_image(seen: ObservedNetwork) -> str | None:
    leader = Leadership(seen.family, serving_release(seen, seen.network.status)).leader
    return _image_of(leader) if leader else seen.network.status.scheduler_image


def served_url(seen: ObservedNetwork) -> str:
    """Follows the scheduler that callers reach, which may not run the present spec."""
    network = seen.network
    office = Leadership(seen.family, serving_release(seen, network.status))
    if reached := next(filter(is_ready, office.staying), office.heir):
        return base_url(network, serves_https(reached))
    return network.status.url or base_url(network, network.spec.tls_secret is not None)


def current_pods(seen: ObservedNetwork, settings: RuntimeSettings) -> list[Body]:
    """The schedulers that run the present spec."""
    release = names.release_of(seen.network.spec)
    scheduler = _scheduler(seen, settings, release, None)
    digest = scheduler.digest if scheduler else None
    staying = Leadership(seen.family, release).staying
    return [pod for pod in staying if annotation(pod, names.DIGEST_ANNOTATION) == digest]


def plan_schedulers(seen: ObservedNetwork, settings: RuntimeSettings, now: datetime) -> Writes:
    network, family, status = seen.network, seen.family, seen.network.status
    releases = {status.outgoing.model.spec_digest: status.outgoing.model} if status.outgoing else {}
    opened: dict[str, ResolvedModel | None] = releases | {names.release_of(network.spec): status.model}

    services = [http_service(network, _for_callers(Leadership(family, serving_release(seen, status))))]
    reachable = [*opened, *([status.retired.spec_digest] if status.retired else [])]
    services += [grpc_service(network, _for_executors(Leadership(family, release))) for release in reachable]
    writes = Writes(apply=outdated(services, family.services), patch=_plan_reliefs(seen))
    for release, model in opened.items():
        if scheduler := _scheduler(seen, settings, release, model):
            writes += _plan_pods(seen, scheduler, now)

    # A retired scheduler needs its Lease, which goes with its Service, until it has drained.
    retired = [pod for pod in scheduler_pods(family) if label(pod, names.RELEASE_LABEL) not in opened]
    in_use = {
        *reachable,
        *(label(pod, names.RELEASE_LABEL) for pod in retired if name_of(pod) in family.words),
    }
    unused = [
        service
        for service in family.services
        if name_of(service) != network.metadata.name
        and label(service, names.RELEASE_LABEL) not in ("", *in_use)  # one without is no scheduler's
    ]
    return writes + Writes(delete=[body for body in retired + unused if not is_terminating(body)])


def _plan_reliefs(seen: ObservedNetwork) -> list[Body]:
    """A leader that is asked to stop lingers until it gets one. They are written after the Services."""
    reliefs, serving = [], serving_release(seen, seen.network.status)
    # A namespace that is being deleted loses its pods first, and shows only by refusing their successors.
    is_ending = any(NAMESPACE_ENDS in each.message for each in seen.network.status.conditions)
    for release in sorted({label(pod, names.RELEASE_LABEL) for pod in scheduler_pods(seen.family)}):
        office = Leadership(seen.family, release)
        if (leader := office.leader) and is_terminating(leader):
            # The room of an evicted one is seldom of use: its node is being emptied.
            is_evicted = condition(leader, "DisruptionTarget")
            in_the_way = not is_evicted and any(map(lacks_room, office.staying))
            is_unwanted = is_ending or release != serving or trusts_too_much(leader, seen.network.spec)
            if office.heir or in_the_way or is_unwanted:
                reliefs.append(relief(seen.network, release, leader))
    return reliefs


def _scheduler(
    seen: ObservedNetwork, settings: RuntimeSettings, release: str, model: ResolvedModel | None
) -> Scheduler | None:
    """None until its Service exists."""
    name = names.scheduler_name(seen.network.metadata.name, release)
    for service in seen.family.services:
        if name_of(service) == name and controller_uid(service) == seen.network.metadata.uid:
            image = seen.network.spec.image or settings.cpu_image
            return without_refused_draft(
                Scheduler(
                    seen.network, settings, model, service, image, seen.family.secrets, seen.family.claim
                )
            )
    return None


def _plan_pods(seen: ObservedNetwork, scheduler: Scheduler, now: datetime) -> Writes:
    spec, office = seen.network.spec, Leadership(seen.family, scheduler.release)
    leader = office.leader
    living = [pod for pod in office.staying if pod not in office.deposed and not is_spent(pod, now)]
    # Privacy comes before service: these go whether or not another can take over.
    usable = [pod for pod in living if not trusts_too_much(pod, spec)]
    exposed = [pod for pod in living if pod not in usable and (pod is leader or is_ready(pod))]
    # The schedulers of a release that is on its way out are not brought up to date.
    is_outgoing = scheduler.release != names.release_of(spec)
    current = [
        pod for pod in usable if is_outgoing or annotation(pod, names.DIGEST_ANNOTATION) == scheduler.digest
    ]
    kept = sorted(current, key=lambda pod: (pod is not leader, not is_ready(pod)))[: spec.schedulers]
    incumbents = [pod for pod in usable if pod not in kept and (pod is leader or is_ready(pod))]

    # Requests wait at the successor while the leader drains, so no other pod may win the Lease.
    rivals = [pod for pod in office.pods if pod not in kept and office.stands_by(pod)]
    can_hand_over = not rivals and any(
        office.stands_by(pod) or any(waits_for_room_of(pod, old) for old in incumbents) for pod in kept
    )
    wanted = spec.schedulers if leader in kept else 1

    # The spec's image may be a mistake. Until it has run, what serves is kept up with the one before it.
    proven, reserves = _with_proven_image(seen, scheduler), []
    to_make = [proven if is_outgoing else scheduler] * (wanted - len(kept))
    if not is_outgoing and proven != scheduler and not any(office.said(p) or lacks_room(p) for p in kept):
        reserves = [pod for pod in usable if pod not in incumbents and _image_of(pod) == proven.image]
        to_make += [] if incumbents or reserves else [proven]

    stem = f"{seen.network.metadata.name}-scheduler"
    new = [
        stamped(scheduler_pod(each, names.pod_name(stem, seen.nonce + scheduler.release, index)), seen.family)
        for index, each in enumerate(to_make)
        if not objection_to_scheduler(each)
    ]
    may_lack_lease = bool(new) or (leader is None and any(map(office.stands_by, kept)))
    # While the spec is refused, a pod that was given up could not be made again.
    is_refused = objection_to_scheduler(scheduler) is not None
    spared = exposed + (usable if is_refused else kept + incumbents + reserves)
    return Writes(
        create=[*(lease_and_account(scheduler) if may_lack_lease else []), *new],
        delete=exposed + (incumbents if can_hand_over and not is_refused else []),
        kill=[pod for pod in office.staying if pod not in spared],
    )


def _with_proven_image(seen: ObservedNetwork, scheduler: Scheduler) -> Scheduler:
    status = seen.network.status
    if scheduler.release != serving_release(seen, status):
        return scheduler
    return replace(scheduler, image=status.scheduler_image or scheduler.image)


def _image_of(pod: Body) -> str:
    """As it was asked for. A webhook may have rewritten the container's."""
    return annotation(pod, names.IMAGE_ANNOTATION)


def _for_callers(office: Leadership) -> Backends:
    """Between leaders, the next one holds their requests, or tells them why the model cannot be opened."""
    if any(map(is_ready, office.staying)) or office.heir is None:
        return Backends(office.release)
    return Backends(office.release, name_of(office.heir), even_unready=True)


def _for_executors(office: Leadership) -> Backends:
    """A draining leader may need a new executor to finish its requests. That tries until it finds it."""
    if office.leader and is_terminating(office.leader):
        return Backends(office.release, even_unready=True)
    return _for_callers(office)
