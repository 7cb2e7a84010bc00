"""A network's LoRA adapters, and the volume on which it keeps what it is given or makes."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from din.spec.model import HubId, Revision, Text
from din.spec.schema import ObjectName, Schema, rules

NAME_PATTERN = "^[A-Za-z0-9][A-Za-z0-9._:-]*$"
MAX_NAME = 128
MAX_DECLARED = 128

# The API server and `din serve -f` both refuse these, in the same words.
_ONE_SOURCE = "give exactly one of id and path"
_HUB_ONLY = "revision goes with id, not with path"


class StorageClaim(Schema):
    claim_name: ObjectName
    """A PersistentVolumeClaim in the network's namespace. By default the chart allows those with
    `din-storage` in their name."""


class StorageSpec(Schema):
    persistent_volume_claim: StorageClaim
    """The claim. Networks may share it: each has a folder of its name, which its schedulers see as
    `/storage`."""


class AdapterSpec(Schema):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.id) != has(self.path)", _ONE_SOURCE),
            ("has(self.id) || !has(self.revision)", _HUB_ONLY),
        )
    )

    name: Annotated[str, Field(max_length=MAX_NAME, pattern=NAME_PATTERN)]
    """What requests give as `model` to get it."""
    id: HubId | None = None
    """An adapter on the Hugging Face Hub. It is fetched with the model's `tokenSecret`."""
    revision: Revision | None = None
    """A branch, tag or commit of `id`. By default the main branch, as it is when a scheduler fetches it."""
    path: Text | None = None
    """A folder with PEFT's two files, as the scheduler sees it: in a cluster, within `model.path` or
    `/storage`. It is read again when they change."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.id is None) == (self.path is None):
            raise ValueError(_ONE_SOURCE)
        if self.path and self.revision:
            raise ValueError(_HUB_ONLY)
        return self

    @property
    def source(self) -> str:
        return self.path or "@".join(filter(None, (self.id, self.revision)))


def _each_once(adapters: list[AdapterSpec]) -> list[AdapterSpec]:
    names = [each.name for each in adapters]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"the name {twice} is given more than once")
    return adapters


AdapterSpecs = Annotated[list[AdapterSpec], Field(max_length=MAX_DECLARED), AfterValidator(_each_once)]


class AdapterOrders(Schema):
    """What a running scheduler is told by the operator or by `din serve`."""

    model_config = ConfigDict(extra="ignore")  # a newer operator may tell more

    adapters: list[AdapterSpec] = Field(default=[])
    within: list[str] | None = None  # the folders that a `path` may lead into; None for any
    has_storage: bool = True  # in a rollout, only the schedulers that callers reach have it


class AdapterStatus(Schema):
    name: str
    """What requests give as `model`."""
    origin: Literal["spec", "storage"]
    """`spec` for one of `spec.adapters`, and `storage` for one that an admin call or a job published."""
    source: str
    """Where it comes from."""
    state: Literal["loading", "ready", "failed"]
    """Whether that is what is served."""
    version: str | None = None
    """A digest of what is served, which is a former version while another loads or has failed."""
    error: str | None = None
    """Why it has failed, and what to do."""
