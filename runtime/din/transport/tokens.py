"""The secrets from which processes can each make one and the same authority."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from din.errors import DinError

TOKEN_VARIABLE = "DIN_TOKEN"
TRUSTED_TOKEN_VARIABLE = "DIN_TRUSTED_TOKEN"


def generate_token() -> str:
    return secrets.token_hex(16)


def own_token() -> str | None:
    """In the environment, where children inherit it and `ps` does not show it."""
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def trusted_token() -> str:
    """What shows that a process is at a trusted site. Empty if this one has none."""
    return os.environ.get(TRUSTED_TOKEN_VARIABLE, "").strip()


def proves_trust(offered: str) -> bool:
    """A scheduler that has no token takes the other's word."""
    own = trusted_token()
    return not own or secrets.compare_digest(os.fsencode(own), os.fsencode(offered))


def seed_of_token(token: str) -> bytes:
    """Slow on purpose: whoever has seen a certificate can test guesses at the token against it."""
    return hashlib.scrypt(os.fsencode(token), salt=b"din token", n=2**15, r=8, p=1, maxmem=2**26, dklen=32)


def users_secret_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111  # never raises
    return Path(state, "din", "secret")


def seed_of_user(file: Path) -> bytes:
    """Made on first use."""
    remedy = f"set {TOKEN_VARIABLE}, or XDG_STATE_HOME to a folder of your own"
    if not file.is_absolute():
        raise DinError(f"this user has no home to keep a secret in: {remedy}")
    try:
        if not file.exists():
            _create(file)
        with file.open("rb") as opened:
            status, secret = os.fstat(opened.fileno()), opened.read()
    except OSError as error:
        raise DinError(f"cannot keep this user's secret in {file} ({error.strerror}): {remedy}") from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or not secret:
        raise DinError(f"{file} is empty, or is open to other users: delete it, or {remedy}")
    return hashlib.sha256(secret).digest()


def _create(file: Path) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        print(generate_token(), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # of processes that start together, the first wins
            file.hardlink_to(draft.name)
