"""Identities of a test's own making, and a folder that changes as a mounted Secret does."""

import uuid
from dataclasses import astuple, replace
from datetime import UTC, datetime, timedelta

from din.transport.certificates import issue, new_authority
from din.transport.identity import FILES

DAY = timedelta(days=1)


def authority():
    return new_authority("network", datetime.now(UTC) - 9 * DAY, 99 * DAY)


def member(issuer, trusting=(), age=0 * DAY):
    identity = issue(issuer, "member", datetime.now(UTC) - age, DAY)
    return replace(identity, trusted=b"".join(each.certificate for each in trusting or [issuer]))


def mount(folder, identity):
    (version := folder / uuid.uuid4().hex).mkdir()
    for name, pem in zip(FILES, astuple(identity), strict=True):
        (version / name).write_bytes(pem)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    return folder
