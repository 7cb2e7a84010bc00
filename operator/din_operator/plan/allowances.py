"""Checks of a spec against the chart's `runtime.allow`, and of its volumes. `permission.py` orders them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from din.spec.executors import Toleration
from din.spec.model import ModelSpec
from din.spec.resources import InferenceNetwork, NetworkSpec
from din_operator.kinds import Body
from din_operator.manifests.adapters import access_modes, claim_name
from din_operator.plan.conditions import Reason, Verdict
from din_operator.settings import RuntimeSettings

# Mounted anywhere else, a volume could take the place of the image's own code.
MODEL_FOLDERS = ("/data", "/mnt", "/model", "/models")
CONTROL_PLANE_TAINTS = (
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "etcd")),
    "CriticalAddonsOnly",
)


def unfit_volume(model: ModelSpec, field: str, settings: RuntimeSettings) -> Verdict | None:
    if model.volume is None:
        return None
    path = PurePosixPath(model.source)
    if ".." in path.parts or not any(map(path.is_relative_to, MODEL_FOLDERS)):
        return Verdict(Reason.REFUSED, f"{field}.path must be within one of {', '.join(MODEL_FOLDERS)}")
    claim = model.volume.persistent_volume_claim.claim_name
    return unlisted("the claim", [claim], settings.allow.model_claims, "modelClaims")


def nested_volumes(draft: ModelSpec, large: ModelSpec) -> Verdict | None:
    one, other = PurePosixPath(draft.source), PurePosixPath(large.source)
    if draft.volume and large.volume and (one.is_relative_to(other) or other.is_relative_to(one)):
        return Verdict(Reason.REFUSED, f"spec.draft.model.path must lie apart from the model's, {other}")
    return None


def unfit_storage(network: InferenceNetwork, claim: Body | None, settings: RuntimeSettings) -> Verdict | None:
    if not (name := claim_name(network)):
        return None
    if objection := unlisted("writing to the claim", [name], settings.allow.storage_claims, "storageClaims"):
        return objection
    if name in weight_claims(network.spec):
        return Verdict(Reason.REFUSED, f"spec.storage needs a claim of its own, and {name} also has weights")
    if claim is None:
        advice = "create it, or remove spec.storage"
        return Verdict(Reason.CANNOT_START, f'persistentvolumeclaim "{name}" not found; {advice}')
    if {"ReadWriteOnce", "ReadWriteMany"}.isdisjoint(access_modes(claim)):
        message = (
            f"the claim {name} must be ReadWriteOnce or ReadWriteMany, since schedulers overlap and write"
        )
        return Verdict(Reason.REFUSED, message)
    return None


def weight_claims(spec: NetworkSpec) -> list[str]:
    volumes = [spec.model.volume, spec.draft.model.volume if spec.draft else None]
    caches = [spec.for_role(role).weight_cache for role in spec.roles]
    return [each.persistent_volume_claim.claim_name for each in (*volumes, *caches) if each]


def unlisted_image(image: str | None, settings: RuntimeSettings) -> Verdict | None:
    allowed = [repository(settings.cpu_image), repository(settings.cuda_image), *settings.allow.images]
    return unlisted("the image", [repository(image)] if image else [], allowed, "images")


def repository(image: str) -> str:
    """Without its tag and digest. A colon before a slash begins a registry's port."""
    return re.sub(r"(:[^/:@]*)?(@[^/@]*)?$", "", image)


def control_plane_toleration(tolerations: list[Toleration], settings: RuntimeSettings) -> Verdict | None:
    reach_it = any(not each.key or each.key in CONTROL_PLANE_TAINTS for each in tolerations)
    if settings.allow.control_plane or not reach_it:
        return None
    return Verdict(
        Reason.REFUSED,
        "a toleration would admit pods to the control plane; give each the key of another taint, "
        "or have the chart's runtime.allow.controlPlane set",
    )


def unlisted(what: str, asked: Iterable[str], patterns: list[str], value: str) -> Verdict | None:
    for name in asked:
        if not any(fnmatchcase(name, pattern) for pattern in patterns):
            return Verdict(
                Reason.REFUSED,
                f"{what} {name} is not allowed; have it added to the chart's runtime.allow.{value}, "
                f"or use one of: {', '.join(patterns) or 'none'}",
            )
    return None
