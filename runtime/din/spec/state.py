"""Where computed KV is kept for other executors."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from din.spec.model import SecretKey
from din.spec.schema import Memory, Schema, rules

# Schedulers that have the same one share what is in a Valkey. Without it, each run makes up its own.
SECRET_VARIABLE = "DIN_STATE_SECRET"
PASSWORD_VARIABLE = "DIN_VALKEY_PASSWORD"

_OWN_SERVER = "tls and passwordSecret go with an address"


class Valkey(Schema):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.address) || !(has(self.passwordSecret) || (has(self.tls) && self.tls))", _OWN_SERVER)
        )
    )

    address: Annotated[str, Field(max_length=300, pattern=r"^[^\s/@]+:[0-9]{1,5}$")] | None = None
    """`HOST:PORT` of a server of your own. By default the operator starts one."""
    tls: StrictBool = False
    """Whether that server speaks TLS. Blocks are encrypted either way."""
    password_secret: SecretKey | None = None
    """Its password. Outside a cluster that is read from DIN_VALKEY_PASSWORD."""

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if not self.address and (self.tls or self.password_secret):
            raise ValueError(_OWN_SERVER)
        return self


class StateSettings(Schema):
    size: Memory = "256Mi"
    """The most that the store of KV blocks holds. With `"0"` executors share no prefix with one another."""
    valkey: Valkey | None = None
    """Keeps the store in Valkey, where it outlives the scheduler. By default it is in the scheduler."""
