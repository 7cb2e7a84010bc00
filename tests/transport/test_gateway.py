"""Calls through a gateway, on the loopback. tests/serving/test_far_sites.py has real NAT."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager, suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.errors import DinError
from din.transport import gateway, tunnel
from din.transport.channels import LOOPBACK, bind, listen, new_aio_server, open_aio_channel
from din.transport.gateway import Gateway, password
from din.transport.health import HealthService
from din.transport.splices import Connection
from din.transport.tunnel import Tunnel
from din.transport.whereabouts import WHEREABOUTS_VARIABLE, Whereabouts, published, way_to, within_site

TOKEN, EXPEDITED = "sésame", 46 << 2


@pytest.fixture
def be_at(monkeypatch):
    monkeypatch.setenv(WHEREABOUTS_VARIABLE, "")
    return lambda *fields: Whereabouts(*fields).bequeath()


@asynccontextmanager
async def tunnelled():
    middle = Gateway(LOOPBACK, 0, TOKEN)
    tasks = [asyncio.create_task(middle.run())]
    try:
        hidden = Tunnel(f"{LOOPBACK}:{middle.port}", TOKEN, "hidden")
        assert await hidden.open() == (LOOPBACK, False)
        tasks.append(asyncio.create_task(hidden.keep_open()))
        yield hidden
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def call(hidden, port, token=TOKEN, mark=0):
    """Returns the status line, and the connection."""
    plain = socket.socket()
    plain.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, mark)
    plain.connect((LOOPBACK, int(hidden.gateway.partition(":")[2])))
    caller = Connection(*await asyncio.open_connection(sock=plain))
    proof = base64.b64encode(f"din:{password(token)}".encode()).decode()
    caller.say(f"CONNECT hidden.invalid:{port} HTTP/1.0\r\nProxy-Authorization: Basic {proof}\r\n\r")
    status = await caller.reader.readline()
    await caller.reader.readline()
    return status.decode().strip(), caller


@pytest.mark.parametrize(
    ("caller", "callee", "is_direct"),
    [
        (("home", True), ("home", True), True),
        (("home", True), ("office", True), False),
        (("home", True), ("", False), False),
        (("", False), ("home", True), False),
        (("cloud", False), ("", False), True),
        (("cloud", False), ("nat", False), True),
    ],
)
@pytest.mark.parametrize("address", ["192.168.1.2:7", "[fd00::2]:7"])
def test_the_gateway_is_only_between_sites_of_which_one_is_behind_nat(
    be_at, caller, callee, is_direct, address
):
    be_at("b", *callee, "proxy")
    told = published(address)
    be_at("a", *caller, "proxy")
    assert way_to(told) == ((address, None) if is_direct else ("b.invalid:7", "proxy"))
    assert within_site(told) == address


def test_grpc_reaches_an_offered_port_while_it_is_offered(be_at):
    async def check(port):
        async with open_aio_channel(f"192.168.1.2:{port}@hidden.home.nat") as channel:
            return (await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())).status

    async def story():
        server = new_aio_server()
        HealthService({"": lambda: True}).add_to(server)
        async with tunnelled() as hidden:
            be_at("caller", "cloud", False, hidden.proxy)
            with hidden.offer_port(LOOPBACK) as port:
                listen(server, LOOPBACK, port)
                await server.start()
                assert await check(port) == health_pb2.HealthCheckResponse.SERVING
            with pytest.raises(grpc.RpcError):
                await check(port)
        await server.stop(None)

    asyncio.run(story())


def test_a_call_needs_the_token_and_keeps_its_bytes_and_its_mark(monkeypatch):
    marks, sent = [], bytes(range(251)) * 4000

    def mark(connection, bits, set_it=Connection.mark):
        set_it(connection, bits)
        marks.append(connection.writer.get_extra_info("socket").getsockopt(socket.IPPROTO_IP, socket.IP_TOS))

    async def reverse(reader, writer):
        writer.write((await reader.readexactly(len(sent)))[::-1])
        writer.close()

    async def story():
        async with tunnelled() as hidden:
            with hidden.offer_port(LOOPBACK) as port:
                async with await asyncio.start_server(reverse, sock=bind(LOOPBACK, port)):
                    assert "407" in (await call(hidden, port, "another"))[0]
                    status, caller = await call(hidden, port, mark=EXPEDITED)
                    caller.writer.write(sent)
                    assert (status, await caller.reader.read()) == ("HTTP/1.1 200 OK", sent[::-1])

    monkeypatch.setattr(Connection, "mark", mark)
    asyncio.run(story())
    assert marks == [EXPEDITED] * 3


def test_a_line_needs_the_token_and_a_name_that_is_free(monkeypatch):
    async def story():
        async with tunnelled() as hidden:
            monkeypatch.setattr(tunnel, "OPENING_SECONDS", 0)
            with pytest.raises(DinError, match="it needs the same DIN_TOKEN"):
                await Tunnel(hidden.gateway, "another", "other").open()
            with pytest.raises(DinError, match="another `din serve` with this token"):
                await Tunnel(hidden.gateway, TOKEN, hidden.name).open()
        with pytest.raises(DinError, match="that `din gateway` runs there"):
            await Tunnel(hidden.gateway, TOKEN, "other").open()

    asyncio.run(story())


def test_idle_and_confused_callers_shut_no_one_out(monkeypatch, caplog):
    async def story():
        async with tunnelled() as hidden:
            for nonsense in (
                b"GET / HTTP/1.1\r\n\r\n",
                b"\xff\n",
                b"ANSWER 0\n",
                b"LINE a b\n",
                b"x" * 70_000,
            ):
                confused = await Connection.dial(hidden.gateway)
                confused.writer.write(nonsense)
                with suppress(ConnectionError):
                    assert await confused.reader.read() == b""
            idle = [await Connection.dial(hidden.gateway) for _ in range(5)]
            assert await idle[0].reader.read() == b""
            with hidden.offer_port(LOOPBACK) as port:
                assert "200" in (await call(hidden, port))[0]
                monkeypatch.setattr(gateway, "MAX_MEMBERS", 1)  # which the line is
                assert (await call(hidden, port))[0] == ""

    monkeypatch.setattr(gateway, "MAX_STRANGERS", 3)
    asyncio.run(story())
    assert not caplog.records
