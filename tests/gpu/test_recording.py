"""What a graph records must neither read from the device nor copy from the host.

The stage is on torch's meta device, where reading a value is an error and a host tensor stands out.
"""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from din.execution.architecture import MODEL_TYPES
from din.execution.model import open_model
from din.planner.ranks import Rank
from din.spec.choices import DType
from tests.support.gpu import cuda_arithmetic, launches_go_to
from tests.support.models import make_checkpoint
from tests.support.stages import load_stage

graphs = pytest.importorskip("din.execution.graphs")

META = cuda_arithmetic(torch.bfloat16, torch.device("meta"))
FROM_PYTHON = {torch.tensor, torch.as_tensor, torch.Tensor.new_tensor}


def on_host(*values):
    return any(isinstance(each, torch.Tensor) and not each.is_meta for each in tree_leaves(values))


class NoHost(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in FROM_PYTHON and not on_host(args, kwargs), function
        return function(*args, **kwargs or {})


def launches_recorded(stage, monkeypatch):
    launches = []

    def record(works, device):
        with launches_go_to(lambda _: None):
            works[0]()
        with NoHost(), launches_go_to(launches.append):
            works[0]()
        return []

    monkeypatch.setattr(graphs, "record", record)
    graphs.DecodeGraphs(stage, [stage.allocate_cache(1) for _ in stage.layers.indices], scratch_page=0)
    assert not any(on_host(launch.args, launch.keywords) for launch in launches)
    return len(launches)


def meta_stage(folder, layers=None, **ranks):
    return load_stage(open_model(str(folder), None, DType.BFLOAT16), layers, META, **ranks)


@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_every_architecture_stays_on_the_device(checkpoint, monkeypatch, kind):
    for layers in [(0, 0), (3, 3)]:
        stage = meta_stage(checkpoint(kind), layers)
        assert stage.is_replayable
        assert launches_recorded(stage, monkeypatch) >= 3


def test_ranks_have_no_graphs(checkpoint):
    assert not meta_stage(checkpoint(), rank=Rank(0, 2), add_up=lambda rows: None).is_replayable


def test_longrope_stays_on_the_device(tmp_path, monkeypatch):
    rope = {"rope_type": "longrope", "short_factor": [1.5, 2.0], "long_factor": [4.0, 9.0], "rope_theta": 1e4}
    folder = make_checkpoint(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=100)
    assert launches_recorded(meta_stage(folder, (0, 0)), monkeypatch)


def test_a_dynamic_rotation_asks_the_host_and_has_no_graphs(tmp_path, monkeypatch):
    stage = meta_stage(
        make_checkpoint(tmp_path, "llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    )
    assert not stage.is_replayable
    with pytest.raises(RuntimeError, match="meta tensors"):
        launches_recorded(stage, monkeypatch)
