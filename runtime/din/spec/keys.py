"""The API keys of a network, as a user writes them. No error quotes the file, where any word may be a key."""

import hmac
from collections import Counter
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field, StrictBool, StrictInt, ValidationError

from din.errors import DinError
from din.spec.schema import Schema

DEFAULT_NAME = "default"
# In a folder, which is how a pod sees the Secret.
KEY_FILE, KEYS_FILE = "api-key", "keys.yaml"
CASCADE_PREFIX = "cascade@"

_Limit = Annotated[StrictInt, Field(ge=1, le=10**12)]


class ApiKey(Schema):
    name: Annotated[str, Field(pattern=r"^[\w.@-]{1,64}$")]
    key: Annotated[str, Field(pattern=r"^\S+$", repr=False)]
    requests_per_minute: _Limit | None = None
    tokens_per_minute: _Limit | None = None
    priority: StrictInt = 0  # lower goes first
    admin: StrictBool = False


def default_key(key: str) -> ApiKey:
    return _checked({"name": DEFAULT_NAME, "key": key, "admin": True}, "the default API key")


def cascade_key(default: str, network: str) -> ApiKey:
    """What `network` may pass requests on with. It is no admin's, and tells nothing of the default key."""
    name = CASCADE_PREFIX + network
    return ApiKey(name=name, key=f"{name}:{hmac.new(default.encode(), name.encode(), 'sha256').hexdigest()}")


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
    try:
        entries = yaml.safe_load(path.read_bytes()) or []
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise DinError(f"{path} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if not isinstance(entries, list):
        raise DinError(f"{path} must be a list of keys, each with a name and a key")
    return [_checked(entry, f"{path}: entry {number}") for number, entry in enumerate(entries, 1)]


def _checked(entry: object, place: str) -> ApiKey:
    try:
        return ApiKey.model_validate(entry, by_name=False)
    except ValidationError as error:
        problem, fields = error.errors()[0], [str(field.alias) for field in ApiKey.model_fields.values()]
        if problem["loc"] and problem["loc"][0] in fields:
            raise DinError(f"{place}: {problem['loc'][0]}: {problem['msg']}") from None
        raise DinError(f"{place} may have only the fields {', '.join(fields)}") from None
