"""The Secrets that the operator makes for a network, and that nobody else should write."""

from enum import StrEnum

from din.spec.schema import GROUP
from din_operator.kinds import Body

Secrets = dict[str, Body]  # by name


class OwnSecret(StrEnum):
    IDENTITY = "identity"
    STATE = "state"
    TRUST = "trust"
    LINK = "cascade-link"
    ORDERS = "adapter-list"

    @property
    def type(self) -> str:
        """A Secret's type cannot be edited, so it marks ours however the rest is spoiled."""
        return f"{GROUP}/{self}"

    def name_for(self, network: str) -> str:
        return f"{network}-{self}"

    def stored(self, network: str, secrets: Secrets) -> Body | None:
        """Whatever has its name."""
        return secrets.get(self.name_for(network))

    def is_taken(self, network: str, secrets: Secrets) -> bool:
        stored = self.stored(network, secrets)
        return stored is not None and stored.get("type") != self.type
