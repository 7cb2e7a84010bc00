"""This process's identity: from the folder in DIN_IDENTITY, or from DIN_TOKEN, or else the user's own."""

import logging
import os
import threading
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from din.errors import DinError
from din.transport import tokens
from din.transport.certificates import Identity, flaw, issue, new_authority

IDENTITY_VARIABLE = "DIN_IDENTITY"
FILES = ("ca.crt", "tls.crt", "tls.key")  # in the order of Identity's fields
LIFETIME = timedelta(days=1)
RENEWAL_AGE = LIFETIME / 3

log = logging.getLogger(__name__)


class Source(ABC):
    """Any thread may ask it."""

    remedy: str  # for a peer of another network
    is_final: bool  # whom it trusts never changes, so another try is no use

    @abstractmethod
    def current(self) -> Identity: ...

    def mismatch(self, failure: str | None) -> str | None:
        """In plain words, if gRPC's or OpenSSL's text is about a certificate, or this one is out of date."""
        if own := flaw(self.current(), datetime.now(UTC)):
            return f"this process's identity cannot be used: {own}"
        if not failure or "CERTIFICATE_VERIFY_FAILED" not in failure:
            return None
        if "expired" in failure or "not yet valid" in failure:
            return "its certificate is out of date, or the two machines' clocks differ by over an hour"
        return f"its certificate is of another network: {self.remedy}"


class Folder(Source):
    """Follows files that something else renews. While they are bad, it keeps the last that were good."""

    is_final = False

    def __init__(self, folder: Path) -> None:
        self.remedy = f"both need unexpired certificates from an authority in {folder / FILES[0]}"
        self._folder = folder
        self._good: Identity | None = None
        self._complaint = ""
        self._lock = threading.Lock()
        self.current()

    def current(self) -> Identity:
        with self._lock:
            try:
                if (found := self._read()) != self._good and found != self._read():
                    found = self._read()  # the files changed between two of them
                problem = None if found == self._good else flaw(found, datetime.now(UTC))
            except OSError as error:
                problem = f"{error.filename}: {error.strerror}"
            if problem is None:
                self._good, self._complaint = found, ""
                return found
            complaint = f"the identity in {self._folder} cannot be used: {problem}"
            if self._good is None:
                raise DinError(complaint)
            if complaint != self._complaint:
                self._complaint = complaint
                log.warning("%s; the one before stays in use", complaint)
            return self._good

    def _read(self) -> Identity:
        return Identity(*((self._folder / name).read_bytes() for name in FILES))


class Seeded(Source):
    """Issues its own certificates, from the authority that all who know a secret can make."""

    is_final = True

    def __init__(self, seed: bytes, remedy: str) -> None:
        self.remedy = remedy
        self._seed = seed
        self._issued = self._issue(datetime.now(UTC))

    def current(self) -> Identity:
        if abs((now := datetime.now(UTC)) - self._issued[0]) > RENEWAL_AGE:
            self._issued = self._issue(now)
        return self._issued[1]

    def _issue(self, now: datetime) -> tuple[datetime, Identity]:
        return now, issue(new_authority("din", now, LIFETIME, self._seed), "din", now, LIFETIME)


def own_source() -> Source:
    if folder := os.environ.get(IDENTITY_VARIABLE):
        return _folder_source(Path(folder))
    token = tokens.own_token()
    return _own_token_source(token) if token else _user_source(tokens.users_secret_file())


def own_identity() -> Identity:
    return own_source().current()


@cache
def enrolment_source(token: str) -> Source:
    remedy = "the token and the address must be those that `din serve` printed for `din join`, or was given"
    return Seeded(tokens.seed_of_token(token), remedy)


@cache
def _own_token_source(token: str) -> Source:
    remedy = (
        f"both need the same {tokens.TOKEN_VARIABLE}, or the {IDENTITY_VARIABLE} that `din serve` printed"
    )
    return Seeded(tokens.seed_of_token(token), remedy)


@cache
def _user_source(file: Path) -> Source:
    remedy = (
        f"only one user's processes on one machine meet without a {tokens.TOKEN_VARIABLE}; "
        f"give this one the network's, or its {IDENTITY_VARIABLE}"
    )
    return Seeded(tokens.seed_of_user(file), remedy)


_folder_source = cache(Folder)
