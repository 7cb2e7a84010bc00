"""Finds the scheduler whose word counts."""

from din.spec.resources import InferenceNetwork
from din_operator.kinds import Body, annotation, is_ready, is_terminating
from din_operator.manifests.scheduler import scheduler_template
from din_operator.names import DIGEST_ANNOTATION
from din_operator.plan.pod_health import has_ended
from din_operator.settings import RuntimeSettings


def current_scheduler(network: InferenceNetwork, pods: list[Body], settings: RuntimeSettings) -> Body | None:
    """The pod that runs the present spec. Just after an edit, the Service still leads to an older one."""
    wanted = annotation(scheduler_template(network, settings), DIGEST_ANNOTATION)
    current = [pod for pod in pods if annotation(pod, DIGEST_ANNOTATION) == wanted]
    return max(
        (pod for pod in current if not is_terminating(pod) and not has_ended(pod)), key=is_ready, default=None
    )
