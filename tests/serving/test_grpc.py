"""Register, Forward and Health, as another program would call them."""

import grpc
import pytest
import safetensors.torch
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.transport.channels import open_channel
from din.transport.din_pb2 import ForwardRequest, HealthRequest, RegisterRequest
from din.transport.din_pb2_grpc import InferenceServiceStub
from tests.support.models import load_reference, make_checkpoint, random_prompt
from tests.support.network import Network

PROMPT = torch.tensor(random_prompt(50))


def forward(address, tensor, layer):
    data = tensor if isinstance(tensor, bytes) else safetensors.torch.save({"x": tensor})
    reply = InferenceServiceStub(open_channel(address)).Forward(
        ForwardRequest(data=data, layer_id=layer, request_id="r1")
    )
    assert reply.request_id == "r1"
    assert reply.compute_time_ms > 0
    [output] = safetensors.torch.load(reply.data).values()
    return output


def refusal(*args):
    with pytest.raises(grpc.RpcError) as raised:
        forward(*args)
    return raised.value.code().name, raised.value.details()


def healthy(address):
    standard = health_pb2_grpc.HealthStub(open_channel(address))
    assert standard.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
    serving = standard.Check(health_pb2.HealthCheckRequest(service="din.InferenceService")).status
    answer = InferenceServiceStub(open_channel(address)).Health(HealthRequest()).healthy
    assert answer == (serving == health_pb2.HealthCheckResponse.SERVING)
    return answer


@pytest.fixture(scope="module")
def network(checkpoint):
    with Network(checkpoint(), stages=2) as running:
        yield running


def test_forward_runs_a_sequence_stage_by_stage(network, checkpoint):
    with torch.no_grad():
        reference = load_reference(checkpoint())(PROMPT[None], output_hidden_states=True)
    hidden = forward(network.address, PROMPT, 0)
    torch.testing.assert_close(hidden, reference.hidden_states[2][0], atol=1e-4, rtol=0)
    for layer, inputs in [(2, hidden), (3, reference.hidden_states[3][0])]:
        torch.testing.assert_close(
            forward(network.address, inputs, layer), reference.logits[0, -1], atol=1e-4, rtol=0
        )


def test_a_layer_that_nobody_holds_and_what_health_says(checkpoint):
    with Network(checkpoint()) as network:
        first = network.add("first", 0, 0)
        network.add("last", 2, 3)
        assert refusal(network.address, PROMPT, 1) == (
            "NOT_FOUND",
            "no executor holds layer 1; held: 0-0, 2-3",
        )
        assert refusal(first.address, PROMPT, 2) == ("NOT_FOUND", "layer 2 is not here; held: 0-0")
        assert (healthy(network.address), healthy(first.address)) == (False, True)
        network.add("middle", 1, 1)
        assert healthy(network.address)


@pytest.mark.parametrize(
    ("data", "layer", "message"),
    [
        (b"", 0, "a safetensors file"),
        (b"\xff" * 100, 0, "a safetensors file"),
        (torch.tensor([301]), 0, "token ids must be from 0 to 300"),
        (torch.zeros(3), 0, "takes int64 token ids"),
        (torch.zeros(3, 47), 2, "takes activations of shape [3, 48]"),
        (torch.zeros(0, 48), 2, "1 to 512 tokens"),
        (torch.zeros(513, 48), 2, "1 to 512 tokens"),
    ],
    ids=range(7),
)
def test_bad_data_is_refused_and_harms_nothing(network, data, layer, message):
    code, details = refusal(network.address, data, layer)
    assert (code, message in details) == ("INVALID_ARGUMENT", True), details
    assert forward(network.address, PROMPT, 0).shape == (50, 48)


def test_register_with_the_four_public_fields_routes_forward(checkpoint, network):
    with Network(checkpoint()) as other:
        register = InferenceServiceStub(open_channel(other.address)).Register
        fields = {
            "node_id": "mine",
            "address": network.executors["stage0"].address,
            "layer_start": 0,
            "layer_end": 1,
        }
        for change in (
            {"layer_end": 4},
            {"layer_start": 2},
            {"address": ""},
            {"fingerprint": "another model"},
        ):
            assert not register(RegisterRequest(**fields | change)).success
        assert register(RegisterRequest(**fields)).success
        assert torch.equal(forward(other.address, PROMPT, 0), forward(network.address, PROMPT, 0))


def test_activations_of_more_than_four_mib(tmp_path):
    wide = {"hidden_size": 9000, "head_dim": 4, "num_hidden_layers": 2, "intermediate_size": 8}
    folder, prompt = make_checkpoint(tmp_path, "llama", **wide), random_prompt(128)
    with torch.no_grad():
        token = load_reference(folder)(torch.tensor([prompt])).logits[0, -1].argmax().item()
    with Network(folder, stages=2) as network:
        assert network.generate(prompt, 1) == [token]
        hidden = forward(network.address, torch.tensor(prompt), 0)
        assert hidden.nbytes > 4 * 2**20
        assert forward(network.address, hidden, 1).argmax() == token
