"""A token is traded for a certificate, and the certificate is kept fresh."""

import asyncio
import os
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

import grpc
import pytest

from din.cli import wallet
from din.cli.joiner import ask_for_identity
from din.errors import DinError
from din.transport.certificates import flaw
from din.transport.channels import LOOPBACK, open_aio_channel, reserve_port
from din.transport.din_pb2 import Letter
from din.transport.din_pb2_grpc import MembershipStub
from din.transport.enrolment import Registrar
from din.transport.identity import enrolment_source, own_identity
from tests.support.identities import DAY, authority, member

NETWORK = authority()


@asynccontextmanager
async def registrar():
    running = Registrar(NETWORK, "sésame", LOOPBACK, 0, scheduler=":7")
    task = asyncio.create_task(running.run())
    await asyncio.sleep(0)
    try:
        yield f"{LOOPBACK}:{running.port}"
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_only_the_token_gets_a_certificate():
    async def story():
        async with registrar() as address:
            identity, scheduler = await ask_for_identity(address, "sésame")
            assert (identity.trusted, scheduler) == (NETWORK.certificate, f"{LOOPBACK}:7")
            assert flaw(identity, datetime.now(UTC)) is None
            # To this caller the registrar is a false one.
            with pytest.raises(DinError, match="of another network: the token and the address must be"):
                await ask_for_identity(address, "another")

            door = enrolment_source("sésame").current()
            stranger = replace(member(NETWORK), trusted=door.trusted)
            for caller, code in [(stranger, "UNAVAILABLE"), (door, "INVALID_ARGUMENT")]:
                async with open_aio_channel(address, caller) as channel:
                    with pytest.raises(grpc.RpcError) as refusal:
                        await MembershipStub(channel).Enrol(Letter(json='{"request": "none"}'))
                assert refusal.value.code().name == code

    asyncio.run(story())


def test_where_nothing_listens_it_is_worth_another_try():
    with reserve_port(LOOPBACK) as closed:
        assert asyncio.run(ask_for_identity(f"{LOOPBACK}:{closed.getsockname()[1]}", "sésame")) is None


@pytest.mark.parametrize(("age", "in_doubt"), [(DAY / 2, False), (0 * DAY, True)])
def test_a_wallet_renews_what_is_old_or_in_doubt_until_it_succeeds(monkeypatch, age, in_doubt):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(wallet, "LOOK_SECONDS", 0)
    old, fresh = member(NETWORK, age=age), member(authority())
    answers = iter([None, None, fresh])

    async def renew():
        return next(answers)

    async def story():
        with wallet.Wallet() as held:
            held.put(old)
            assert own_identity() == old
            task = asyncio.create_task(held.keep_fresh(renew, lambda: in_doubt and own_identity() == old))
            for _ in range(20):
                await asyncio.sleep(0)
            assert (own_identity(), task.done()) == (fresh, False)
            task.cancel()
        assert not held.folder.parent.exists()

    asyncio.run(story())
