"""A machine that cannot join gets one error that says why."""

import asyncio
from functools import partial

import grpc
import pytest
from typer.testing import CliRunner

from din.cli import joiner
from din.cli.join import Join
from din.cli.main import app
from din.errors import DinError
from din.scheduling.joining import JoiningService
from din.scheduling.network import Network
from din.scheduling.sites.cuts import Cuts
from din.spec.choices import Device
from din.spec.machines import MachineSpec
from din.spec.manifest import parse_spec
from din.transport.channels import LOOPBACK, listen, new_aio_server, open_aio_channel, reserve_port
from din.transport.din_pb2 import Letter
from din.transport.din_pb2_grpc import MembershipStub
from din.transport.roster import Presence, own_version
from tests.support.profiles import profile


def against_scheduler(attempt, model="org/model", joinable=True, **fields):
    async def run():
        spec, server = parse_spec({"model": {"path": str(model)}, **fields}), new_aio_server()
        service = JoiningService(spec, 1)
        if joinable:
            service.add_to(server)
        port = listen(server, LOOPBACK, 0)
        await server.start()
        running = asyncio.create_task(service.run(Network(profile(), spec), Cuts(spec.scheduler_site)))
        try:
            return await attempt(f"{LOOPBACK}:{port}")
        finally:
            running.cancel()
            await server.stop(None)

    return asyncio.run(run())


def test_an_address_where_nothing_listens():
    with reserve_port(LOOPBACK) as closed, pytest.raises(DinError, match="no network answers at "):
        asyncio.run(joiner.ask_to_join(f"{LOOPBACK}:{closed.getsockname()[1]}"))


def test_a_scheduler_that_takes_no_machines():
    with pytest.raises(DinError, match="was not started with `din serve --machines`"):
        against_scheduler(joiner.ask_to_join, joinable=False)


def test_another_version(monkeypatch):
    monkeypatch.setattr(joiner, "own_version", lambda: "0.0.1")
    with pytest.raises(DinError, match=f"runs din {own_version()}, but this machine has din 0.0.1"):
        against_scheduler(joiner.ask_to_join)


def test_a_folder_that_this_machine_lacks(tmp_path):
    (folder := tmp_path / "model").mkdir()
    invitation = against_scheduler(joiner.ask_to_join, folder)
    copy = folder.rename(tmp_path / "copy")
    with pytest.raises(DinError, match=f"this machine has none at {folder}: .* --model"):
        Join("", "", None, None, Device.AUTO, None)._own_spec(invitation)
    assert Join("", "", copy, None, Device.AUTO, None)._own_spec(invitation).model.source == str(copy)


def test_other_weights():
    async def attempt(address):
        presence = Presence(machine=MachineSpec(name="b", memory="8Gi"), fingerprint="another")
        letters = [Letter(version=own_version(), json=presence.model_dump_json())]
        async with open_aio_channel(address) as channel:
            await MembershipStub(channel).Join(iter(letters)).read()

    with pytest.raises(grpc.RpcError, match="model, revision or dtype is not the network's"):
        against_scheduler(attempt)


def test_a_trusted_site_needs_its_token(monkeypatch):
    async def attempt(address, token="a guess"):
        machine = MachineSpec(name="b", memory="8Gi", site="edge")
        presence = Presence(machine=machine, fingerprint="f", trusted_token=token)
        letters = [Letter(version=own_version(), json=presence.model_dump_json())]
        async with open_aio_channel(address) as channel:
            return await MembershipStub(channel).Join(iter(letters)).read()

    sites = [{"name": "edge", "trusted": True}]
    monkeypatch.delenv("DIN_TRUSTED_TOKEN", raising=False)
    invitation = against_scheduler(joiner.ask_to_join, sites=sites)
    with pytest.raises(DinError, match="site edge is trusted: set DIN_TRUSTED_TOKEN"):
        Join("", "", None, None, Device.AUTO, None, "edge")._own_spec(invitation)
    monkeypatch.setenv("DIN_TRUSTED_TOKEN", "the proof")
    with pytest.raises(grpc.RpcError, match="DIN_TRUSTED_TOKEN is not the network's"):
        against_scheduler(attempt, sites=sites)
    assert "the proof" not in against_scheduler(partial(attempt, token="the proof"), sites=sites).json


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("join somewhere --token t", "'somewhere' is not an address such as HOST:PORT"),
        ("join 127.0.0.1:1", "give the token"),
        ("join 127.0.0.1:1 --token t --site Edge", "--site takes up to 63 small letters"),
        ("serve org/model --machines 2 --trusted", "--trusted needs --site"),
        ("serve org/model --grpc-port 5", "need --machines"),
        ("serve org/model --machines 2 --grpc-host 0.0.0.0", "an address that the other machines can reach"),
    ],
)
def test_bad_options(arguments, message):
    error = CliRunner().invoke(app, arguments, env={"DIN_TOKEN": None}).exception
    assert (type(error), message in str(error)) == (DinError, True), error
