"""The scheduler and the executors answer only their own network."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.bench.processes import Din
from din.transport import din_pb2
from din.transport.channels import CHANNEL_OPTIONS, LOOPBACK, open_channel, reserve_port
from din.transport.din_pb2_grpc import AdaptersStub, InferenceServiceStub
from tests.support.identities import DAY, authority, member, mount
from tests.support.network import Network, eventually
from tests.support.streams import streams_stuck_at

CALLS = {
    "Register": lambda stub: stub.Register(din_pb2.RegisterRequest(node_id="stranger", address="x:1")),
    "Forward": lambda stub: stub.Forward(din_pb2.ForwardRequest()),
    "Health": lambda stub: stub.Health(din_pb2.HealthRequest()),
    "Describe": lambda stub: stub.Describe(din_pb2.DescribeRequest()),
    "Watch": lambda stub: next(stub.Watch(din_pb2.DescribeRequest())),
    "TimeLinks": lambda stub: stub.TimeLinks(din_pb2.TimeLinksRequest(trips=1)),
    "Attach": lambda stub: next(stub.Attach(iter([din_pb2.Report(node_id="stage0")]))),
    "FetchAdapter": lambda stub: next(stub.FetchAdapter(din_pb2.AdapterRequest(node_id="stage0"))),
    "Relay": lambda stub: next(stub.Relay(iter([din_pb2.Frame()]))),
}


def assert_every_call_fails(channel, code):
    for name, call in CALLS.items():
        with pytest.raises(grpc.RpcError) as refusal:
            call((AdaptersStub if name == "FetchAdapter" else InferenceServiceStub)(channel))
        assert refusal.value.code().name == code, name


def health(channel, service=""):
    try:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    except grpc.RpcError:
        return None
    return reply.ServingStatus.Name(reply.status)


def test_strangers_get_nothing(checkpoint, expected, tmp_path, monkeypatch):
    ours, theirs = authority(), authority()
    monkeypatch.setenv("DIN_IDENTITY", str(mount(tmp_path, member(ours))))
    anonymous = grpc.ssl_channel_credentials(ours.certificate)
    with Network(checkpoint(), stages=2, ranks=2) as network:
        for address in (network.address, network.executors["stage1"].address):
            for channel in (
                grpc.insecure_channel(address, CHANNEL_OPTIONS),
                grpc.secure_channel(address, anonymous, CHANNEL_OPTIONS),
                open_channel(address, member(theirs, trusting=[ours])),
                open_channel(address, member(ours, age=2 * DAY)),
            ):
                with channel:
                    assert_every_call_fails(channel, "UNAVAILABLE")
                    assert health(channel) is None
            with open_channel(address, member(ours)) as channel:
                assert health(channel) == "SERVING"
        assert set(network.ready()) == {"stage0", "stage1"}
        assert network.generate([7, 8], 5) == expected([7, 8], 5)


def test_the_authority_is_replaced_under_open_streams(checkpoint, tmp_path, monkeypatch):
    old, new = authority(), authority()
    monkeypatch.setenv("DIN_IDENTITY", str(mount(tmp_path, member(old))))
    with Network(checkpoint(), stages=2) as network:
        with streams_stuck_at(network, "stage1") as gate:
            for identity in (member(old, [old, new]), member(new, [old, new]), member(new)):
                mount(tmp_path, identity)
                assert len(network.ready()) == 2
            network.add("late", 2, 3, ranks=2)
            gate.open()
        assert network.describe().lost == {}
        with open_channel(network.executors["stage0"].address, member(old, [new])) as channel:
            assert health(channel) is None


def test_by_hand_with_a_token_and_ports_for_probes(checkpoint, monkeypatch):
    monkeypatch.setenv("DIN_TOKEN", "sésame")
    with reserve_port(LOOPBACK) as one, reserve_port(LOOPBACK) as other:
        ports = [holder.getsockname()[1] for holder in (one, other)]
        with Din("scheduler", checkpoint(), "--port", 0, "--grpc-port", 0, "--probe-port", ports[0]) as first:
            address = first.await_line(r"gRPC on (\S+)")[1]
            command = ("executor", checkpoint(), "--layers", "0-3", "--scheduler", address)
            with Din(*command, "--probe-port", ports[1]):
                for port in ports:
                    target = f"{LOOPBACK}:{port}"
                    eventually(lambda at=target: is_serving(at), 120)
                    with grpc.insecure_channel(target, CHANNEL_OPTIONS) as channel:
                        assert_every_call_fails(channel, "UNIMPLEMENTED")


def is_serving(address):
    with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        return health(channel, "din.InferenceService") == "SERVING"


def test_an_executor_with_another_token_says_so_and_stops(checkpoint, monkeypatch):
    with Network(checkpoint()) as network:
        monkeypatch.setenv("DIN_TOKEN", "another")
        reason = network.add("stranger", 0, 3, wait=False).bereft.result(60)
        assert "is of another network: both need the same DIN_TOKEN" in reason
        eventually(lambda: network.has_exited("stranger"))
