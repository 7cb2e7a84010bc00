"""Why a pod is not ready: an ordered list of checks, of which the first that finds something speaks."""

from datetime import datetime

from kubernetes.utils import parse_quantity

from din.errors import ERROR_PREFIX
from din_operator.kinds import Body, condition, name_of, seconds_since
from din_operator.plan.conditions import Reason, Verdict

_IMAGE_FAULTS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
# A restarted container is still said to have crashed for this long, so that a crash loop reads as one fault.
_CRASH_MEMORY_SECONDS = 120
# A node that turns pods away at once would otherwise be sent new ones as fast as they can be made.
REPLACE_AFTER_SECONDS = 10.0
_CLEANUP_SECONDS = 15  # that a live node may take to remove a pod after its grace period


def has_ended(pod: Body) -> bool:
    """Evicted, or turned away by its node. Kubernetes restarts no container of such a pod."""
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def is_spent(pod: Body, now: datetime) -> bool:
    return (
        has_ended(pod) and seconds_since(pod["metadata"]["creationTimestamp"], now) >= REPLACE_AFTER_SECONDS
    )


def is_unschedulable(pod: Body) -> bool:
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def lacks_room(pod: Body) -> bool:
    """Some node would take it, if other pods left."""
    return is_unschedulable(pod) and "Insufficient" in condition(pod, "PodScheduled").get("message", "")


def asks_for_more(new: Body, old: Body) -> bool:
    wanted, held = (pod["spec"]["containers"][0]["resources"]["requests"] for pod in (new, old))
    return any(parse_quantity(amount) > parse_quantity(held.get(name, 0)) for name, amount in wanted.items())


def waits_for_room_of(new: Body, old: Body) -> bool:
    """It has no room, and would fit where `old` is."""
    wanted, held = (pod["spec"].get("affinity", {}).get("nodeAffinity") for pod in (new, old))
    tolerates = all(each in new["spec"]["tolerations"] for each in old["spec"]["tolerations"])
    return lacks_room(new) and wanted in (None, held) and tolerates and not asks_for_more(new, old)


def holds_room(pod: Body, now: datetime) -> bool:
    """A pod that is long past its grace period is on a dead node, and not worth waiting for."""
    deadline = pod["metadata"].get("deletionTimestamp")
    return deadline is None or seconds_since(deadline, now) < _CLEANUP_SECONDS


def running_since(pod: Body) -> datetime | None:
    started = _state(pod, "running").get("startedAt")
    return datetime.fromisoformat(started) if started else None


def why_not_ready(pod: Body, now: datetime) -> Verdict:
    reason, message = (
        _ended(pod) or _unschedulable(pod) or _cannot_start(pod) or _crashed(pod, now) or _starting(pod)
    )
    return Verdict(reason, f"pod {name_of(pod)} {message}")


def last_words(pod: Body) -> str:
    """What a container that has ended wrote to its termination log."""
    return str(_state(pod, "terminated").get("message", ""))


def _start_error(pod: Body) -> str | None:
    """What keeps the kubelet from making the container, such as a key that its Secret lacks."""
    waiting = _state(pod, "waiting")
    failed = waiting.get("reason", "").startswith("CreateContainer")
    return waiting.get("message") if failed else None


def _state(pod: Body, state: str, when: str = "state") -> Body:
    """Of our own container, whatever sidecars were injected beside it."""
    ours = pod["spec"]["containers"][0]["name"]
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((each.get(when, {}).get(state, {}) for each in statuses if each["name"] == ours), {})


def _ended(pod: Body) -> Verdict | None:
    if not has_ended(pod):
        return None
    return Verdict(
        Reason.CRASHED, f"was stopped and will be replaced: {pod['status'].get('message', 'it ended')}"
    )


def _unschedulable(pod: Body) -> Verdict | None:
    if not is_unschedulable(pod):
        return None
    refusal = condition(pod, "PodScheduled").get("message", "")
    return Verdict(Reason.UNSCHEDULABLE, f"has no node; add one or ask for less: {refusal}")


def _cannot_start(pod: Body) -> Verdict | None:
    if _state(pod, "waiting").get("reason") in _IMAGE_FAULTS:
        return Verdict(
            Reason.IMAGE_UNAVAILABLE,
            f"cannot get the image {pod['spec']['containers'][0]['image']}; push it or load it on the "
            "nodes, or name another in spec.image or the chart's `runtime` values",
        )
    error = _start_error(pod)
    return Verdict(Reason.CANNOT_START, f"cannot start: {error}") if error else None


def _crashed(pod: Body, now: datetime) -> Verdict | None:
    end = _state(pod, "terminated") or _state(pod, "terminated", when="lastState")
    if not end:
        return None
    if (
        _state(pod, "running")
        and seconds_since(end.get("finishedAt") or str(now), now) > _CRASH_MEMORY_SECONDS
    ):
        return None
    if end.get("reason") == "OOMKilled":
        return Verdict(Reason.CRASHED, "ran out of memory; raise spec.memory, or use more stages")
    # Only the line that the runtime writes for users: the rest of a log does not belong in a status.
    errors = [line for line in end.get("message", "").splitlines() if line.startswith(ERROR_PREFIX)]
    if errors:
        return Verdict(Reason.CRASHED, f"stopped with {errors[-1]}")
    return Verdict(
        Reason.CRASHED, f"exited with code {end['exitCode']}; see `kubectl logs --previous {name_of(pod)}`"
    )


def _starting(pod: Body) -> Verdict:
    if _state(pod, "running"):
        return Verdict(
            Reason.STARTING, f"runs but is not ready; if this lasts, see `kubectl logs {name_of(pod)}`"
        )
    return Verdict(Reason.STARTING, f"is starting; if this lasts, see `kubectl describe pod {name_of(pod)}`")
