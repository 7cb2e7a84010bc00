"""Goes as far towards joining a network as is possible without being given layers."""

import asyncio

import grpc

from din.cli.joiner import ask_for_identity, ask_to_join, no_answer
from din.doctor.findings import Unknown
from din.doctor.machine import Peer
from din.doctor.models import Unusable
from din.doctor.patience import within
from din.errors import DinError
from din.spec.model import ModelSpec
from din.spec.resources import NetworkSpec
from din.spec.sites import LinkStatus
from din.transport.certificates import Identity
from din.transport.channels import split_address
from din.transport.link_meter import measure_once
from din.transport.tokens import TOKEN_VARIABLE, own_token
from din.transport.tunnel import Tunnel
from din.transport.whereabouts import NAT_SUFFIX, Whereabouts, within_site


def knock(address: str, folder: str | None, seconds: float) -> tuple[Peer, NetworkSpec | None]:
    """With the network's spec, if it answers. `folder` is this machine's copy of its model."""
    split_address(address)
    if not (token := own_token()):
        raise DinError(f"give the token that `din serve` printed, in {TOKEN_VARIABLE}")
    found = within(seconds, address, lambda: asyncio.run(_ask(address, token)))
    if isinstance(found, Unusable | Unknown):
        return Peer(
            address, found, Unknown("the network was not reached", "See the check of the peer.")
        ), None
    spec, own_folder, scheduler, identity = found
    if own_folder := folder or own_folder:
        spec = spec.model_copy(update={"model": ModelSpec(path=own_folder)})
    return Peer(address, None, within(seconds, address, lambda: _link(scheduler, identity))), spec


async def _ask(address: str, token: str) -> tuple[NetworkSpec, str | None, str, Identity] | Unusable:
    advice = "Correct the address or the token, or what the message names."
    try:
        if not (admission := await ask_for_identity(address, token)):
            raise no_answer(address)
        identity, scheduler = admission
        if scheduler.endswith(NAT_SUFFIX):  # only the gateway leads there
            Whereabouts("doctor", "", False, Tunnel(address, token, "doctor").proxy).bequeath()
        advice = (
            f"Open {within_site(scheduler)} too, unless this machine is behind NAT. Both need one release."
        )
        invitation = await ask_to_join(scheduler, identity)
    except DinError as error:
        return Unusable(str(error), advice)
    return invitation.spec, invitation.folder, scheduler, identity


def _link(scheduler: str, identity: Identity) -> LinkStatus | Unknown:
    try:
        measure = measure_once(scheduler, identity)
    except grpc.RpcError:
        return Unknown("the scheduler stopped answering while the link was timed", "Try again.")
    return LinkStatus(
        sender="this machine",
        receiver="the scheduler",
        round_trip_ms=measure.round_trip_ms,
        jitter_ms=measure.jitter_ms,
        megabits_per_second=8e-6 * measure.bytes_per_second,
    )
