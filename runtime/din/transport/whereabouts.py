"""Where a joined machine is, and so whether a call goes straight to an address or through the gateway.

Its addresses are HOST:PORT@MACHINE.SITE, with `.nat` after that if no connection gets into the site. So one
address names an executor for every caller, even if two sites use the same private addresses.
"""

import json
import os
from dataclasses import asdict, dataclass
from functools import cache

WHEREABOUTS_VARIABLE = "DIN_WHEREABOUTS"
FIRST_MACHINE = "first"
NAT_SUFFIX = ".nat"


@dataclass(frozen=True)
class Whereabouts:
    machine: str  # its name at the gateway
    site: str
    behind_nat: bool
    gateway: str  # the URL of an HTTP proxy, with the password

    def bequeath(self) -> None:
        """To this process and its children."""
        os.environ[WHEREABOUTS_VARIABLE] = json.dumps(asdict(self))


def published(address: str) -> str:
    """One of this machine's, as others are to be told it."""
    own = _own()
    return f"{address}@{own.machine}.{own.site}{NAT_SUFFIX * own.behind_nat}" if own else address


def within_site(address: str) -> str:
    return address.partition("@")[0]


def site_of(address: str) -> str:
    return address.partition("@")[2].partition(".")[2].removesuffix(NAT_SUFFIX)


def way_to(address: str) -> tuple[str, str | None]:
    """What to dial, and the proxy to ask for it, if any."""
    direct, _, place = address.partition("@")
    own = _own()
    if not (own and place) or own.site == site_of(address) or not (own.behind_nat or place.count(".") > 1):
        return direct, None
    # No entry of a user's no_proxy, which gRPC always heeds, would name this domain.
    return f"{place.partition('.')[0]}.invalid:{direct.rpartition(':')[2]}", own.gateway


def _own() -> Whereabouts | None:
    return _parsed(text) if (text := os.environ.get(WHEREABOUTS_VARIABLE)) else None


@cache
def _parsed(text: str) -> Whereabouts:
    return Whereabouts(**json.loads(text))
