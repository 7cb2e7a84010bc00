"""Where a network's model comes from."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from din.spec.schema import ObjectName, Schema, rules

# The API server and `din serve -f` both refuse these, in the same words.
_ONE_SOURCE = "give exactly one of id and path"
_HUB_ONLY = "revision and tokenSecret go with id, not with path"

Text = Annotated[str, Field(min_length=1, max_length=1024)]
_HUB_NAME = "[A-Za-z0-9_][A-Za-z0-9_.-]*"
HubId = Annotated[str, Field(max_length=200, pattern=f"^{_HUB_NAME}(/{_HUB_NAME})?$")]
# The Hub's client makes a path of it. As in git, no part is empty or begins with a dot.
_REF_PART = r"[^/.\x00-\x20][^/\x00-\x20]*"
Revision = Annotated[str, Field(max_length=1024, pattern=f"^{_REF_PART}(/{_REF_PART})*$")]


class Claim(Schema):
    claim_name: ObjectName
    """A PersistentVolumeClaim in the network's namespace, which several nodes can mount at once."""


class ModelVolume(Schema):
    persistent_volume_claim: Claim
    """The claim that holds the checkpoint."""
    sub_path: Text | None = None
    """The checkpoint's folder within the volume. By default its root."""


class WeightCache(Schema):
    persistent_volume_claim: Claim
    """The claim that executors write to. Networks may share it. By default the chart allows those with
    `weights` in their name."""


class SecretKey(Schema):
    name: ObjectName
    """A Secret in the network's namespace."""
    key: Text = "token"
    """Which of its entries to read."""


class ModelSpec(Schema):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.id) != has(self.path)", _ONE_SOURCE),
            ("has(self.id) || !(has(self.revision) || has(self.tokenSecret))", _HUB_ONLY),
            (
                "has(self.path) == has(self.volume)",
                "path and volume go together: the volume is mounted at path",
            ),
            (
                "!has(self.path) || self.path.matches('^(/[^/:]+)+/?$')",
                "path must be an absolute folder, such as /models/chat",
            ),
        )
    )

    id: HubId | None = None
    """A model on the Hugging Face Hub, such as `HuggingFaceTB/SmolLM2-360M-Instruct`."""
    revision: Revision | None = None
    """A branch, tag or commit of `id`. By default the main branch, as it is when the scheduler starts."""
    token_secret: SecretKey | None = None
    """The Hub token for a gated or private `id`."""
    path: Text | None = None
    """The folder that holds a safetensors checkpoint, as the pods see it: there, within `/models`,
    `/model`, `/mnt` or `/data`."""
    volume: ModelVolume | None = None
    """What is mounted, read-only, at `path`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.id is None) == (self.path is None):
            raise ValueError(_ONE_SOURCE)
        if self.path and (self.revision or self.token_secret):
            raise ValueError(_HUB_ONLY)
        return self

    @property
    def source(self) -> str:
        """The Hub id or the folder."""
        return self.id or str(self.path)
