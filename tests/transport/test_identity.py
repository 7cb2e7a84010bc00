"""Where a process's identity comes from, and what happens when that is bad."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import grpc
import pytest

from din.errors import DinError
from din.transport import channels, tokens
from din.transport import identity as identities
from din.transport.certificates import flaw
from din.transport.identity import Folder, Seeded
from din.transport.pool import ChannelPool
from tests.support.identities import DAY, authority, member, mount

OURS, THEIRS = authority(), authority()
GOOD = member(OURS, [THEIRS, OURS])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (replace(GOOD, key=member(OURS).key), "its key is not its certificate's"),
        (replace(GOOD, key=GOOD.key[:100]), "not whole"),
        (replace(GOOD, certificate=b""), "not whole"),
        (replace(GOOD, trusted=OURS.certificate + THEIRS.certificate[:200]), "not whole"),
        (member(OURS, [THEIRS]), "not from an authority that it trusts"),
        (member(OURS, age=2 * DAY), "the clock here says"),
        (member(OURS, age=-2 * DAY), "the clock here says"),
    ],
)
def test_a_bad_set_leaves_the_last_good_one_in_use(tmp_path, caplog, bad, reason):
    folder = Folder(mount(tmp_path, GOOD))
    mount(tmp_path, bad)
    assert folder.current() == folder.current() == GOOD
    [warning] = caplog.messages
    assert reason in warning
    with pytest.raises(DinError, match=reason):
        Folder(tmp_path)
    mount(tmp_path, better := member(THEIRS))
    assert folder.current() == better
    (tmp_path / "tls.key").unlink()
    assert folder.current() == better


def test_a_key_is_not_shown():
    assert "PRIVATE" not in repr([OURS, GOOD])


def test_one_seed_makes_one_network_and_its_certificates_are_renewed(monkeypatch):
    one, same, other = (Seeded(seed * 32, "") for seed in (b"a", b"a", b"b"))
    first, now = one.current(), datetime.now(UTC)
    assert flaw(replace(first, trusted=same.current().trusted), now) is None
    assert flaw(replace(first, trusted=other.current().trusted), now)
    assert one.current() == first
    monkeypatch.setattr(identities, "RENEWAL_AGE", -DAY)
    assert one.current() != first


def test_a_users_secret_is_made_once_and_is_refused_if_others_can_read_it(tmp_path):
    file = tmp_path / "din/secret"
    assert tokens.seed_of_user(file) == tokens.seed_of_user(file) != tokens.seed_of_user(tmp_path / "other")
    assert (list(file.parent.iterdir()), file.parent.stat().st_mode & 0o777) == ([file], 0o700)
    file.chmod(0o640)
    with pytest.raises(DinError, match="is open to other users"):
        tokens.seed_of_user(file)
    with pytest.raises(DinError, match=r"cannot keep this user's secret .* set DIN_TOKEN"):
        tokens.seed_of_user(file / "below a file")
    with pytest.raises(DinError, match="no home"):
        tokens.seed_of_user(Path("~/secret"))


def test_a_new_identity_replaces_only_the_channels_that_are_not_connected(monkeypatch):
    async def run():
        server, pool = channels.new_aio_server(), ChannelPool(60)
        address = f"127.0.0.1:{channels.listen(server, '127.0.0.1', 0)}"
        await server.start()
        await (connected := pool.get(address)).channel_ready()
        monkeypatch.setattr("din.transport.pool.own_identity", lambda: GOOD)
        assert pool.get(address) is connected
        await server.stop(None)
        await connected.wait_for_state_change(grpc.ChannelConnectivity.READY)
        assert pool.get(address) is pool.get(address) is not connected

    asyncio.run(run())
