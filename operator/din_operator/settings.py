"""What the chart's `runtime` values say about the pods that the operator starts."""

from typing import Literal

from pydantic import Field

from din.spec.choices import Device
from din.spec.schema import Schema
from din_operator.kinds import Body


class Allowances(Schema):
    """What the authors of networks may ask for. The chart's values.yaml explains each."""

    images: list[str]
    env: list[str]
    extended_resources: list[str]
    model_claims: list[str]
    cache_claims: list[str]
    storage_claims: list[str]
    cascade_hosts: list[str]
    control_plane: bool


class RuntimeSettings(Schema):
    cpu_image: str
    cuda_image: str
    valkey_image: str
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[Body] = Field(default=[])
    env: list[Body] = Field(default=[])
    http_from: list[Body] = Field(default=[])
    metrics_from: list[Body] = Field(default=[])
    log_format: Literal["json", "text"] = "json"
    rotation_step_seconds: int
    allow: Allowances
    operator_namespace: str

    def image_for(self, device: Device) -> str:
        return self.cuda_image if device is Device.CUDA else self.cpu_image
