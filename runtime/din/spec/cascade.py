"""The larger model that a network passes a request to when its own is in doubt."""

import re
from typing import Annotated, Self

from pydantic import ConfigDict, Field, StrictInt, field_validator, model_validator

from din.spec.model import SecretKey
from din.spec.schema import NetworkName, Schema, rules

KEY_VARIABLE = "DIN_CASCADE_KEY"
# In a pod: the folder in which the operator says how to reach the larger model, and its files.
LINK_VARIABLE = "DIN_CASCADE_LINK"
URL_FILE, KEY_FILE, CERTIFICATE_FILE = "url", "key", "tls.crt"

DEFAULT_THRESHOLD = 0.6
DEFAULT_WINDOW = 16

# The API server and `din serve -f` both refuse these, in the same words.
_ONE_TARGET = "give exactly one of network and url"
_URL_ONLY = "model and keySecret go with url, not with network"

# With no user, password or query, which would show in a pod's arguments.
_PORT = "[1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
_URL = rf"^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:({_PORT}))?(/[A-Za-z0-9._~%@:+=/-]*)?$"


def _parts(url: str) -> re.Match[str]:
    if not (parts := re.fullmatch(_URL, url)):
        raise ValueError("give a URL such as https://api.example.com/v1, with no password or query")
    return parts


def host_of(url: str) -> str:
    return _parts(url)[1].lower().rstrip(".")


def is_key(text: str) -> bool:
    """Whether a header can carry it."""
    return text.isascii() and text.isprintable()


def base_of(url: str) -> str:
    """What `/chat/completions` is added to. People also give a URL that has it, or only the server's."""
    path = (_parts(url)[4] or "").strip("/")
    return url.rstrip("/").removesuffix("/chat/completions") + ("" if path else "/v1")


class CascadeSettings(Schema):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.network) != has(self.url)", _ONE_TARGET),
            ("has(self.url) || !(has(self.model) || has(self.keySecret))", _URL_ONLY),
        )
    )

    network: NetworkName | None = None
    """An InferenceNetwork in the same namespace. The operator provides the key and the NetworkPolicy."""
    url: Annotated[str, Field(max_length=1024, pattern=_URL)] | None = None
    """The base URL of an OpenAI-compatible API, such as `https://api.example.com/v1`."""
    model: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """The model to ask for at `url`. By default none is named, which suits a server that has only one."""
    key_secret: SecretKey | None = None
    """The API key for `url`, in a Secret whose annotation `din.dev/cascade-url` is that URL. Outside a
    cluster the key is read from DIN_CASCADE_KEY."""
    threshold: Annotated[float, Field(ge=0, le=1)] = DEFAULT_THRESHOLD
    """A request is passed on if the confidence is below this. `din bench cascade` helps to choose it."""
    window: Annotated[StrictInt, Field(ge=1, le=256)] = DEFAULT_WINDOW
    """How many of an answer's first tokens are held back, to judge the confidence by."""
    timeout_seconds: Annotated[StrictInt, Field(ge=1, le=3600)] = 30
    """How long the larger model may take over its first token, and over each further one."""

    @field_validator("url", mode="before")
    @classmethod
    def _is_a_base_url(cls, url: object) -> object:
        return _parts(url).string if isinstance(url, str) else url

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.network is None) == (self.url is None):
            raise ValueError(_ONE_TARGET)
        if self.network and (self.model or self.key_secret):
            raise ValueError(_URL_ONLY)
        return self
