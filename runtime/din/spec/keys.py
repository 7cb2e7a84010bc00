"""The API keys of a network, as a user writes them."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt, TypeAdapter

from din.errors import DinError
from din.spec.manifest import explaining, read_yaml
from din.spec.schema import Schema

DEFAULT_NAME = "default"
# In a folder, which is how a pod sees the Secret.
KEY_FILE, KEYS_FILE = "api-key", "keys.yaml"

_Limit = Annotated[StrictInt, Field(ge=1, le=10**12)]


class ApiKey(Schema):
    name: Annotated[str, Field(pattern=r"^[\w.@-]{1,64}$")]
    key: Annotated[str, Field(pattern=r"^\S+$", repr=False)]
    requests_per_minute: _Limit | None = None
    tokens_per_minute: _Limit | None = None
    priority: StrictInt = 0  # lower goes first
    admin: StrictBool = False


def default_key(key: str) -> ApiKey:
    with explaining("the API key: "):
        return ApiKey(name=DEFAULT_NAME, key=key, admin=True)


def load_keys(path: Path) -> list[ApiKey]:
    """From a YAML list, or from a folder with such a list and the default key."""
    if not path.is_dir():
        return _listed(path)
    keys = _listed(path / KEYS_FILE) if (path / KEYS_FILE).exists() else []
    if (path / KEY_FILE).exists():
        keys.append(default_key((path / KEY_FILE).read_text("utf-8-sig").strip()))
    return keys


def check_distinct(keys: list[ApiKey]) -> None:
    names, secrets = Counter(key.name for key in keys), Counter(key.key for key in keys)
    for key in keys:
        if names[key.name] > 1:
            raise DinError(f"{names[key.name]} keys are named {key.name}")
        if secrets[key.key] > 1:
            raise DinError(f"the key of {key.name} is another's too")


def _listed(path: Path) -> list[ApiKey]:
    documents = [each for each in read_yaml(path) if each is not None]
    if not all(isinstance(each, list) for each in documents):
        raise DinError(f"{path} must be a list of keys, each with a name and a key")
    with explaining(f"{path}: key "):
        entries = [entry for document in documents for entry in document]
        return TypeAdapter(list[ApiKey]).validate_python(entries, by_name=False)
