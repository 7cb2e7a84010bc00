"""With DIN_TOKEN, the scheduler and the executors answer only one another."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.transport import din_pb2, din_pb2_grpc
from din.transport.channels import open_channel
from tests.support.network import Network

CALLS = {
    "Register": lambda stub: stub.Register(din_pb2.RegisterRequest(node_id="stranger", address="x:1")),
    "Forward": lambda stub: stub.Forward(din_pb2.ForwardRequest()),
    "Describe": lambda stub: stub.Describe(din_pb2.DescribeRequest()),
    "Watch": lambda stub: next(stub.Watch(din_pb2.DescribeRequest())),
    "TimeLinks": lambda stub: stub.TimeLinks(din_pb2.TimeLinksRequest(trips=1)),
    "Attach": lambda stub: next(stub.Attach(iter([din_pb2.Report(node_id="stage0")]))),
    "Relay": lambda stub: next(stub.Relay(iter([din_pb2.Frame()]))),
}


def test_a_network_with_a_token_serves_and_refuses_strangers(checkpoint, expected, monkeypatch):
    monkeypatch.setenv("DIN_TOKEN", "sésame")
    with Network(checkpoint(), stages=2, ranks=2) as network:
        assert network.generate([7, 8], 5) == expected([7, 8], 5)
        with open_channel(network.address) as channel:
            assert len(CALLS["TimeLinks"](din_pb2_grpc.InferenceServiceStub(channel)).links) == 1

        for address in (network.address, network.executors["stage1"].address):
            for token in ("", "another"):
                with monkeypatch.context() as patch:
                    patch.setenv("DIN_TOKEN", token)
                    channel = open_channel(address)
                with channel:
                    for name, call in CALLS.items():
                        with pytest.raises(grpc.RpcError) as refusal:
                            call(din_pb2_grpc.InferenceServiceStub(channel))
                        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, name
                    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
                    assert health.status == health.SERVING
        assert set(network.ready()) == {"stage0", "stage1"}
