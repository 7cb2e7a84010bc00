"""What a draft adds to a scheduler's pod. It runs in the same container, whose readiness it cannot spoil."""

from din.spec.draft import TOKEN_VARIABLE, DraftSpec
from din.spec.quantity import memory_quantity, parse_memory
from din.spec.resources import NetworkSpec
from din_operator.kinds import Body
from din_operator.manifests.runtime_pod import model_volume, token_variable

# Enough for half a billion parameters in int8. The pod is made before any process has read the model.
DEFAULT_MEMORY, DEFAULT_LEARNING_MEMORY = "2Gi", "3Gi"


def draft_for_scheduler(spec: NetworkSpec) -> DraftSpec | None:
    """Held to the memory that its pod requests."""
    default = DEFAULT_LEARNING_MEMORY if spec.draft_learning else DEFAULT_MEMORY
    return spec.draft and spec.draft.model_copy(update={"memory": spec.draft.memory or default})


def with_draft(pod: Body, draft: DraftSpec | None) -> Body:
    if draft is None:
        return pod
    assert draft.memory  # `draft_for_scheduler` has given it one
    [container], (volumes, mounts) = pod["containers"], model_volume(draft.model, "draft")
    requests = container["resources"]["requests"]
    memory = parse_memory(requests["memory"]) + parse_memory(draft.memory)
    cpu = f"{int(requests['cpu'].removesuffix('m')) + 1000 * (draft.cpu or 0)}m"
    container = container | {
        "env": container["env"] + token_variable(draft.model, TOKEN_VARIABLE),
        "volumeMounts": container["volumeMounts"] + mounts,
        "resources": {"requests": {"cpu": cpu, "memory": memory_quantity(memory)}},
    }
    return pod | {"containers": [container], "volumes": pod["volumes"] + volumes}
