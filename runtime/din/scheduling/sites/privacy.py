"""Private ends: who may hold the model's ends, and how draws get round the untrusted stages."""

import os
from collections.abc import Callable

from din.planner.sites import Geography
from din.scheduling.network import Network
from din.scheduling.replica import Replica
from din.scheduling.step import Step
from din.spec.layers import LayerRange
from din.transport import din_pb2
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE, proves_trust


def keep_ends_private(network: Network) -> None:
    if sites := network.settings.trusted_sites:
        privacy = Privacy(sites, network.profile.layer_count, network.send)
        network.refusals.append(privacy.refusal)
        for engine in network.engines.values():
            engine.on_send.append(privacy.keep_draws)


class Privacy:
    def __init__(
        self, trusted_sites: frozenset[str], layer_count: int, send: Callable[[Replica, din_pb2.Step], None]
    ) -> None:
        self._sites = trusted_sites
        self._last_layer = layer_count - 1
        self._send = send

    def refusal(self, request: din_pb2.RegisterRequest) -> str | None:
        layers = LayerRange(request.layer_start, request.layer_end)
        if request.site in self._sites:
            if not proves_trust(os.fsdecode(request.trusted_token)):
                return (
                    f"site {request.site} is trusted, and its {TRUSTED_TOKEN_VARIABLE} is not the scheduler's"
                )
        elif not Geography(trusted=self._sites).may_hold(layers, self._last_layer + 1, [request.site]):
            return f"only a trusted site may hold the first or last layer: {', '.join(sorted(self._sites))}"
        return None

    def keep_draws(self, step: Step, message: din_pb2.Step) -> None:
        """Draws have seeds and token ids. Where a stage may not see them, they go straight to the last."""
        replicas = step.path.replicas
        if not message.draws or all(replica.site in self._sites for replica in replicas):
            return
        if replicas[-1].layers.end == self._last_layer:
            apart = din_pb2.Step(term=message.term, epoch=message.epoch, id=message.id)
            apart.draws_ahead.draws.extend(message.draws)
            self._send(replicas[-1], apart)
            message.draws_are_apart = True
        del message.draws[:]
