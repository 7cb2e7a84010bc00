"""What the chart's `runtime` values say about the pods that the operator starts."""

from typing import Literal

from pydantic import Field

from din.spec.choices import Device
from din.spec.schema import Schema
from din_operator.kinds import Body


class RuntimeSettings(Schema):
    cpu_image: str
    cuda_image: str
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[Body] = Field(default=[])
    env: list[Body] = Field(default=[])

    def image_for(self, device: Device) -> str:
        return self.cuda_image if device is Device.CUDA else self.cpu_image
