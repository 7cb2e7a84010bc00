"""Fetches, by name, the Secrets and the claim that a network's pods would use. None may be listed."""

import asyncio
from collections.abc import Sequence

from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.api import Api
from din_operator.cache import FamilyKey
from din_operator.kinds import CLAIM, SECRET, Body, name_of
from din_operator.manifests.adapters import claim_name
from din_operator.manifests.cascade import larger_name
from din_operator.own_secrets import OwnSecret


class SecretReader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._last: dict[FamilyKey, dict[str, Body]] = {}

    async def read(
        self,
        key: FamilyKey,
        network: InferenceNetwork | None,
        anew: bool,
        larger: Sequence[InferenceNetwork] = (),
    ) -> dict[str, Body]:
        """Those that exist, by name. Unless `anew`, what was read last will do."""
        if network is None:
            self._last.pop(key, None)
            return {}
        if anew or key not in self._last:
            wanted = [
                SECRET.header | {"metadata": {"namespace": key.namespace, "name": name}}
                for name in secrets_named_by(network, larger)
            ]
            found = await asyncio.gather(*map(self._api.find, wanted))
            self._last[key] = {name_of(secret): secret for secret in found if secret}
        return self._last[key]

    async def claim(self, key: FamilyKey, network: InferenceNetwork | None) -> Body | None:
        """That of `spec.storage`."""
        name = network and claim_name(network)
        address = {"namespace": key.namespace, "name": name}
        return await self._api.find(CLAIM.header | {"metadata": address}) if name else None


def secrets_named_by(network: InferenceNetwork, larger: Sequence[InferenceNetwork] = ()) -> set[str]:
    name, spec = network.metadata.name, network.spec
    models = [spec.model, *(each.source for each in network.status.open_models)]
    models += [spec.draft.model] if spec.draft else []
    given = [spec.tls_secret, *(model.token_secret for model in models)]
    given.append(spec.state.valkey.password_secret if spec.state.valkey else None)
    given += [
        spec.cascade.key_secret if spec.cascade else None,
        *(each.spec.tls_secret for each in larger[:1]),
    ]
    target = larger_name(network)
    return {
        *([names.key_secret_name(target)] if target else []),
        OwnSecret.LINK.name_for(name),  # also without a cascade, since one may have left a key in it
        OwnSecret.ORDERS.name_for(name),
        OwnSecret.IDENTITY.name_for(name),
        names.key_secret_name(name),
        OwnSecret.STATE.name_for(name),
        *([OwnSecret.TRUST.name_for(name)] if spec.trusted_sites else []),
        *(each.name for each in given if each),
    }
