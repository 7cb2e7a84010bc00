"""Places that are far from one another, and the links between them."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from din.spec.schema import DNS_LABEL, Schema

SiteName = Annotated[str, Field(max_length=63, pattern=f"^{DNS_LABEL}$")]
SiteNameOrEmpty = Annotated[str, Field(max_length=63, pattern=f"^({DNS_LABEL})?$")]


class Site(Schema):
    name: SiteName
    """What the status, the metrics and `din join --site` call it."""
    node_selector: dict[str, str] = Field(default={})
    """Labels that its nodes have. A node belongs to the first site that it matches."""
    trusted: bool = False
    """If any site is trusted, only such sites get the scheduler, the model's two ends and the sampling."""


class LinkSettings(Schema):
    activations: Literal["exact", "int8"] = "exact"
    """How activations cross between sites. `int8` takes less bandwidth, and changes the output slightly."""
    dscp: Annotated[StrictInt, Field(ge=0, le=63)] = 0
    """The DSCP mark on decoding traffic between sites, such as 46 for expedited forwarding."""


class LinkStatus(Schema):
    sender: str
    """The executor that measured it."""
    receiver: str
    """The executor at the other end, or `scheduler`."""
    sender_site: str = ""
    """The sender's site."""
    receiver_site: str = ""
    """The receiver's site."""
    round_trip_ms: float
    """The median of the recent round trips."""
    jitter_ms: float
    """How much one round trip differs from the last, on average."""
    megabits_per_second: float | None = None
    """The bandwidth. Left out until it has been measured."""
    degraded: bool = False
    """It has become much worse than it was, and requests avoid it where they can."""
