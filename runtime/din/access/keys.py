"""The API's callers: which key is whose, and what each may use."""

import hashlib
import ipaddress
import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path

from din.access.allowance import Allowance
from din.access.errors import ApiError
from din.access.rereading import Reread
from din.errors import DinError
from din.spec.keys import (
    CASCADE_PREFIX,
    DEFAULT_NAME,
    KEY_FILE,
    KEYS_FILE,
    ApiKey,
    cascade_key,
    check_distinct,
    default_key,
    load_keys,
)

_CASCADE_KEY = re.compile(rf"{CASCADE_PREFIX}([a-z0-9-]{{1,48}}):".encode())


def generate_key() -> str:
    return f"din-{secrets.token_urlsafe(32)}"


def needs_key(bound_address: str) -> bool:
    return not ipaddress.ip_address(bound_address).is_loopback


@dataclass
class Usage:
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt
    completion_tokens: int = 0

    def add(self, other: "Usage", times: int = 1) -> None:
        for name, count in vars(other).items():
            vars(self)[name] += times * count


@dataclass(eq=False, frozen=True)
class Caller:
    """A request keeps the key that it came with. Allowances go by name, so a new key forgives nothing."""

    key: ApiKey
    requests: Allowance = field(default_factory=Allowance)
    tokens: Allowance = field(default_factory=Allowance)

    @property
    def name(self) -> str:
        return self.key.name

    def require_admin(self) -> None:
        if not self.key.admin:
            raise ApiError(403, f"this call needs an admin key, and {self.name} is none", code="not_admin")


class Keyring:
    def __init__(self, key: str | None, path: Path | None) -> None:
        """`key` is the default one, and `path` has the named ones. With neither, anyone may call."""
        self._fixed = [default_key(key)] if key else []
        self._path = path
        self._by_name: dict[str, Caller] = {}
        self._cascades: dict[str, Caller] = {}
        self._by_digest = Reread([path, path / KEY_FILE, path / KEYS_FILE] if path else [], self._load)
        if path and not self._by_name:
            raise DinError(f"{path} holds no API key")
        self.anyone = None if self._by_name else Caller(default_key(generate_key()))

    def find(self, key: bytes) -> Caller | None:
        """By digest, so that the time taken tells nothing about a key."""
        return self._by_digest.get().get(hashlib.sha256(key).digest()) or self._find_cascade(key)

    def callers(self) -> list[Caller]:
        return [self.anyone] if self.anyone else [*self._by_digest.get().values(), *self._cascades.values()]

    def _find_cascade(self, key: bytes) -> Caller | None:
        """Such a key follows from the default one, so a new cascade changes nothing in this network."""
        if not (claim := _CASCADE_KEY.match(key)):
            return None
        default = next((each for each in self._by_digest.get().values() if each.name == DEFAULT_NAME), None)
        right = default and cascade_key(default.key.key, claim[1].decode())
        if not (right and secrets.compare_digest(right.key.encode(), key)):
            return None
        return self._cascades.setdefault(right.name, Caller(right))

    def _load(self) -> dict[bytes, Caller]:
        try:
            keys = self._fixed + (load_keys(self._path) if self._path else [])
        except (OSError, UnicodeError) as error:
            raise DinError(
                f"cannot read {self._path}: {getattr(error, 'strerror', 'it is not UTF-8')}"
            ) from None
        check_distinct(keys)
        for key in keys:
            caller = self._by_name[key.name] = replace(self._by_name.get(key.name, Caller(key)), key=key)
            caller.requests.per_minute = key.requests_per_minute
            caller.tokens.per_minute = key.tokens_per_minute
        return {hashlib.sha256(key.key.encode()).digest(): self._by_name[key.name] for key in keys}
