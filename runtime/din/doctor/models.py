"""Whether a model can be had, and its profile if so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from din.doctor.findings import Notes, Unknown, known, ok, problem
from din.planner.profile import ModelProfile
from din.spec.layers import LayerRange
from din.spec.model import ModelSpec
from din.spec.quantity import format_memory
from din.spec.resources import NetworkSpec


@dataclass(frozen=True)
class Hub:
    """As those who are to load the model would call it."""

    endpoint: str | None  # None for this machine's
    token: str | None


@dataclass(frozen=True)
class Unusable:
    why: str
    advice: str


Opened = ModelProfile | Unusable | Unknown
Opener = Callable[[ModelSpec, NetworkSpec, Hub], Opened]  # given, because it needs torch


def models_of(spec: NetworkSpec) -> list[ModelSpec]:
    return [spec.model, *([spec.draft.model] if spec.draft else [])]


def judge_models(models: Mapping[str, Opened]) -> Notes:
    for name, opened in sorted(models.items(), key=lambda item: isinstance(item[1], Unknown)):
        if isinstance(found := known(opened), Unusable):
            yield problem(found.why, found.advice)
        else:
            yield ok(f"{name} has {found.layer_count} layers and {format_memory(size_of(found))} of weights")


def profile_of(opened: Opened) -> ModelProfile:
    if not isinstance(opened, ModelProfile):
        raise Unknown("the model's size is not known", "See the check of the model.")
    return opened


def size_of(profile: ModelProfile) -> int:
    return profile.weight_bytes(LayerRange(0, profile.layer_count - 1))
