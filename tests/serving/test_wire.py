"""Whatever a member sends gets the right result or a clean refusal, and no error shows a token."""

import json
import math
from contextlib import suppress

import grpc
import openai
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from din.execution.batch import BadInput, check_route
from din.execution.collective_link import CollectiveLink
from din.execution.parcels import wrap
from din.execution.ranks.team import read_order
from din.execution.runner import Runner
from din.transport.channels import LOOPBACK, open_channel
from din.transport.din_pb2 import (
    ForwardRequest,
    Frame,
    Hop,
    Layers,
    Order,
    Send,
    Span,
    Step,
    TensorHeader,
    Write,
)
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.steps import BadFrame, Parcel, from_frames, pages_for, to_frames
from tests.support.lines import connected
from tests.support.network import Network
from tests.support.stages import CPU, load_stage

WIDTH, VOCABULARY, PAGES = 48, 301, 4
NUMBERS = st.integers(-1, 50) | st.sampled_from([VOCABULARY, 513, 2049, 2**31 - 1, -(2**31)])
FILE_DTYPES = {
    "F32": 4,
    "BF16": 2,
    "F16": 2,
    "I64": 8,
    "F64": 8,
    "I32": 4,
    "BOOL": 1,
    "F8_E8M0": 1,
    "F4": 0.5,
}
JUNK = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=3)


@pytest.fixture(scope="module")
def network(checkpoint):
    with Network(checkpoint(), stages=2) as running:
        yield running


@pytest.fixture(scope="module")
def stub(network):
    with open_channel(network.address) as channel:
        yield InferenceServiceStub(channel)


@pytest.fixture(scope="module")
def runners(network):
    return [Runner(load_stage(network.model, layers), PAGES) for layers in [(0, 1), (2, 2), (3, 3)]]


def mostly(draw, right, wrong):
    """So that each flaw is also met alone."""
    return right if draw(st.integers(0, 7)) else draw(wrong)


def damaged(draw, data):
    at = draw(st.integers(0, min(len(data), 99)))
    spliced = st.binary(max_size=3).map(lambda junk: data[:at] + junk + data[at + 1 :])
    return mostly(draw, data, st.just(data[:at]) | spliced)


@st.composite
def forward_calls(draw):
    layer, tokens = draw(st.sampled_from([0, 2])), mostly(draw, 2, st.sampled_from([0, 1, 513]))
    dtype = mostly(draw, "F32" if layer else "I64", st.sampled_from(list(FILE_DTYPES)))
    huge = st.sampled_from([0, 2**31, 2**62, 2**64])
    shape = mostly(draw, [tokens, WIDTH] if layer else [tokens], st.lists(NUMBERS | huge, max_size=3))
    size = min(abs(int(math.prod(shape) * FILE_DTYPES[dtype])), 2**17)
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
    entry |= mostly(draw, {}, st.dictionaries(st.sampled_from(list(entry)), JUNK))
    others = st.dictionaries(st.sampled_from(["y", "__metadata__"]), JUNK | st.just(entry))
    header = json.dumps({"x": entry} | mostly(draw, {}, others)).encode()
    fill = mostly(draw, b"\0", st.sampled_from([b"\1", b"\xff"]))
    return ForwardRequest(
        data=damaged(draw, len(header).to_bytes(8, "little") + header + fill * size), layer_id=layer
    )


@settings(max_examples=200)
@given(forward_calls())
def test_forward(stub, call):
    try:
        reply = stub.Forward(call, timeout=60)
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, error.details()
        return
    [sent], [answer] = (safetensors.torch.load(each.data).values() for each in (call, reply))
    assert sent.shape[1:] == ((WIDTH,) if call.layer_id else ())
    assert answer.shape == ((VOCABULARY,) if call.layer_id else (len(sent), WIDTH))


@settings(max_examples=150)
@given(st.data())
def test_kv_is_written_and_read_back_or_refused(runners, data):
    draw, pages, read = data.draw, runners[0].kv, []
    span = Span(
        start=mostly(draw, 30, NUMBERS),
        count=mostly(draw, 3, NUMBERS),
        pages=mostly(draw, [3, 1], st.lists(NUMBERS, max_size=3)),
    )
    layer, dtype = mostly(draw, 1, NUMBERS), mostly(draw, torch.float32, st.just(torch.float16))
    kv = torch.randn(mostly(draw, (3, 32), st.sampled_from([(96,), (3, 16), (4, 32)]))).to(dtype)
    send = Send(layers=Layers(start=layer, end=layer), source=span)
    with suppress(BadInput):
        pages.read_all([send], None)
        pages.write(wrap(Step(write=Write(layer=layer, target=span)), kv))
        pages.read_all([send], lambda _send, _layer, tensor: read.append(tensor))
        assert len(set(span.pages)) < len(span.pages) or torch.equal(read[0], kv)


@st.composite
def parcels(draw, stage):
    numbers = st.lists(NUMBERS, max_size=4)
    counts = draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    starts, tokens = [draw(st.sampled_from([0, 31])) for _ in counts], sum(counts)
    pages = range(sum(pages_for(start + count) for start, count in zip(starts, counts, strict=True)))
    step = Step(
        starts=mostly(draw, starts, numbers),
        counts=mostly(draw, counts, numbers),
        hops=[Hop(pages=mostly(draw, pages, numbers))] * mostly(draw, 3 - stage, st.integers(0, 3)),
        replay=mostly(draw, False, st.just(True)),
    )
    if mostly(draw, stage == 0, st.booleans()):
        step.token_ids.extend(
            mostly(draw, [7] * tokens, st.lists(NUMBERS, min_size=tokens, max_size=tokens) | numbers)
        )
        return Parcel(step, memoryview(b""))
    dtype = mostly(draw, "float32", st.sampled_from(["float16", "int64", ""]))
    size = mostly(draw, 4 * tokens * WIDTH, st.sampled_from([0, 2 * tokens * WIDTH]))
    step.activations.CopyFrom(
        TensorHeader(dtype=dtype, shape=mostly(draw, [tokens, WIDTH], numbers), size=size)
    )
    return Parcel(
        step, memoryview(mostly(draw, b"\0", st.just(b"\xff")) * mostly(draw, size, st.integers(0, 9)))
    )


@settings(max_examples=300)
@given(st.data())
def test_steps(runners, data):
    runner = runners[stage := data.draw(st.integers(0, 2))]
    with suppress(BadFrame, BadInput):
        [parcel] = from_frames(to_frames(data.draw(parcels(stage))), WIDTH)
        check_route(parcel.step, runner.stage.is_last)
        tokens = sum(parcel.step.counts)
        if isinstance(outcome := runner.step(parcel), Parcel):
            assert outcome.step.activations.shape == [tokens, WIDTH]


@settings(max_examples=60)
@given(st.data())
def test_orders(data):
    step, payload, _ = data.draw(parcels(stage=1))
    sent = damaged(data.draw, Order(step=step).SerializeToString())
    with connected() as (leader, follower):
        leader.send(sent, payload, b"")
        leader.hang_up()
        with suppress(BadFrame, OSError):
            order, received = read_order(follower, WIDTH)
            assert order == Order.FromString(sent)
            assert received == (payload if order.step.HasField("activations") else b"")


@pytest.mark.parametrize(
    "header",
    [
        None,
        TensorHeader(dtype="object", shape=[1, WIDTH], size=8 * WIDTH),
        TensorHeader(dtype="float32", shape=[-1, -WIDTH], size=4 * WIDTH),
    ],
)
def test_a_collective_link_refuses_before_it_connects_or_allocates(header):
    with pytest.raises(BadFrame):
        CollectiveLink(LOOPBACK, CPU, f"{LOOPBACK}:1").receive(
            Step(counts=[1], hops=[Hop()], activations=header), WIDTH
        )


@pytest.mark.parametrize(
    ("stage", "frame"),
    [
        ("stage1", Frame(piece=b"x")),
        ("stage1", Frame(invitation="nowhere")),
        ("stage0", Frame(step=Step(hops=[Hop()]))),
    ],
)
def test_a_bad_stream_is_ended_and_harms_nothing(network, expected, stage, frame):
    with (
        open_channel(network.executors[stage].address) as channel,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        list(InferenceServiceStub(channel).Relay(iter([frame])))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert network.generate([7, 8], 3) == expected([7, 8], 3)


def test_a_librarys_error_shows_no_token(network, stub, monkeypatch, caplog):
    monkeypatch.setattr(network.executors["stage0"].stage, "run", lambda ids, *_: torch.zeros(1)[ids])
    token = 287
    with pytest.raises(grpc.RpcError) as by_grpc:
        stub.Forward(ForwardRequest(data=safetensors.torch.save({"ids": torch.tensor([token])})))
    with pytest.raises(openai.APIError) as by_http:
        network.generate([token], 1)
    logged = [line for line in caplog.text.splitlines() if "out of bounds" in line]
    for text in (by_grpc.value.details(), *logged):
        assert "index # is out of bounds" in text
    assert len(logged) >= 2
    assert f"index {token}" not in str(by_http.value)
