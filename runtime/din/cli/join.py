"""`din join`: adds this machine to a network that `din serve --machines` started."""

import asyncio
import re
import secrets
from pathlib import Path

from din.cli.crew import Crew
from din.cli.joiner import Joiner, ask_for_identity, ask_to_join, no_answer
from din.cli.supervisor import Supervisor
from din.cli.wallet import Wallet
from din.errors import DinError
from din.planner.roles import common_device
from din.spec.choices import Device
from din.spec.model import ModelSpec
from din.spec.resources import NetworkSpec
from din.transport.certificates import Identity
from din.transport.channels import host_facing, reserve_port
from din.transport.description import Description
from din.transport.roster import Invitation, machine_of
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE, trusted_token
from din.transport.tunnel import Tunnel
from din.transport.whereabouts import Whereabouts


class Join(Supervisor):
    def __init__(
        self,
        address: str,
        token: str,
        folder: Path | None,
        memory: int | None,
        device: Device,
        host: str | None,
        site: str = "",
        outbound_only: bool = False,
    ) -> None:
        super().__init__()
        self._registrar = address
        self._token = token
        self._folder = folder
        self._memory = memory
        self._device = device
        self._host = host
        self._site = site
        self._outbound_only = outbound_only
        self._joiner: Joiner | None = None
        self._leaving = asyncio.Event()

    def run(self) -> None:
        with Wallet() as self._wallet:
            super().run()

    async def _supervise(self, tasks: asyncio.TaskGroup) -> None:
        if not (admission := await ask_for_identity(self._registrar, self._token)):
            raise no_answer(self._registrar)
        identity, self._address = admission
        self._wallet.put(identity)
        tunnel = await self._open_tunnel(tasks)
        spec = self._own_spec(await ask_to_join(self._address))
        host = self._host or host_facing(self._registrar)
        reserve_port(host).close()  # an address that is not this machine's is reported now
        self._display.announce(f"Opening {spec.model.source}", waits=True)
        tasks.create_task(self._lookout.follow(self._address, self._show))
        # A first machine that was started again has a new authority.
        tasks.create_task(self._wallet.keep_fresh(self._renew, lambda: self._lookout.latest is None))
        profile = (await self._lookout.until(lambda seen: seen.profile)).profile
        crew = Crew(spec, tasks, self._children, self._lookout, self._display.say)
        crew.revision = profile.revision if profile else None
        crew.offer_port = tunnel.offer_port
        await crew.add_spare()
        self._joiner = Joiner(crew, self._display, self._address, host, first=False, site=self._site)
        tasks.create_task(self._joiner.run(self._memory))
        spares = tasks.create_task(crew.keep_spares())
        await self._leaving.wait()
        spares.cancel()
        self._display.announce(
            "Leaving when its requests have ended or moved; Ctrl-C again to leave now", True
        )
        await self._joiner.leave()
        self._stop()

    async def _open_tunnel(self, tasks: asyncio.TaskGroup) -> Tunnel:
        """Even without NAT here: it is how sites that have one call this machine."""
        tunnel = Tunnel(self._registrar, self._token, secrets.token_hex(4))
        seen, is_translated = await tunnel.open()
        tasks.create_task(tunnel.keep_open())
        if behind_nat := is_translated or self._outbound_only:
            # Without a name, those behind one NAT are taken to reach one another, and no one else.
            self._site = self._site or "nat-" + "-".join(re.findall("[0-9a-f]+", seen))
            self._display.say(f"Behind NAT at site {self._site}: other sites are met at {self._registrar}")
        Whereabouts(tunnel.name, self._site, behind_nat, tunnel.proxy).bequeath()
        return tunnel

    async def _renew(self) -> Identity | None:
        if not (admission := await ask_for_identity(self._registrar, self._token)):
            return None
        identity, address = admission
        if address != self._address:
            raise DinError(f"the scheduler has moved from {self._address} to {address}: join again")
        return identity

    def _on_signal(self) -> None:
        if self._joiner and self._joiner.posts and not self._leaving.is_set():
            self._leaving.set()
        else:
            self._stop()

    def _own_spec(self, invitation: Invitation) -> NetworkSpec:
        spec = invitation.spec
        if self._site in spec.trusted_sites and not trusted_token():
            raise DinError(
                f"site {self._site} is trusted: set {TRUSTED_TOKEN_VARIABLE} as `din serve` has it"
            )
        if self._folder and not invitation.folder:
            raise DinError(f"--model is for a folder, but the network's {spec.model.source} is from the Hub")
        if folder := self._folder or invitation.folder:
            if not Path(folder).is_dir():
                raise DinError(
                    f"the network's model is a folder, and this machine has none at {folder}: "
                    "copy it there, or name a copy with --model"
                )
            spec = spec.model_copy(update={"model": ModelSpec(path=str(folder))})
        if self._device is Device.AUTO:
            return spec
        if (device := common_device(spec)) not in (Device.AUTO, self._device):
            raise DinError(f"--device is {self._device}, but the network computes only on {device}")
        prefill = spec.prefill and spec.prefill.model_copy(update={"device": None})
        return spec.model_copy(update={"device": self._device, "prefill": prefill})

    def _show(self, description: Description) -> None:
        """Only the executors that have a rank here."""
        leaders = {post.machines[0] for post in self._joiner.posts} if self._joiner else set()
        self._display.show([each for each in description.executors if machine_of(each.node_id) in leaders])
