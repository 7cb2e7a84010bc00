"""The identity that a machine's processes share, kept as the operator keeps a pod's."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path
from shutil import rmtree

from din.state.durable import discard
from din.transport.certificates import Identity, validity
from din.transport.identity import FILES, IDENTITY_VARIABLE, RENEWAL_AGE
from din.transport.tokens import TOKEN_VARIABLE

LOOK_SECONDS = 1.0  # at the clock, which jumps while a machine sleeps


class Wallet:
    """A folder that only this user can enter. While it is open, this process and its children use it."""

    def __enter__(self) -> "Wallet":
        self._root = Path(tempfile.mkdtemp(prefix="din-"))
        self.folder = self._root / "identity"
        os.environ[IDENTITY_VARIABLE] = str(self.folder)
        os.environ.pop(TOKEN_VARIABLE, None)  # a child has no use for it
        return self

    def __exit__(self, *_: object) -> None:
        discard(self._root)

    def put(self, identity: Identity) -> None:
        """All three files change at once."""
        before = self.folder.resolve() if self.folder.exists() else None
        version = Path(tempfile.mkdtemp(dir=self._root))
        for name, pem in zip(FILES, astuple(identity), strict=True):
            (version / name).write_bytes(pem)
        (link := self._root / "next").symlink_to(version)
        link.replace(self.folder)
        if before:
            rmtree(before)
        self._issued, _ = validity(identity.certificate)

    async def keep_fresh(
        self, renew: Callable[[], Awaitable[Identity | None]], is_in_doubt: Callable[[], bool] = lambda: False
    ) -> None:
        """`renew` gives None if it is to be asked again."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            is_due = abs(datetime.now(UTC) - self._issued) > RENEWAL_AGE
            if (is_due or is_in_doubt()) and (identity := await renew()):
                self.put(identity)
