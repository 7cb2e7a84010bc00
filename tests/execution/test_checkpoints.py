import shutil
import socket

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from din.errors import DinError
from din.execution.checkpoint import LEADING_BYTES, open_checkpoint
from din.execution.model import open_model
from din.execution.stage import Stage
from din.planner.ranks import Rank
from din.spec.choices import DType
from din.spec.layers import LayerRange
from tests.support.hubs import bytes_sent, serving, use_hub
from tests.support.models import make_checkpoint, random_prompt
from tests.support.stages import all_logits, load_stage, on_ranks


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("sharded"), "llama", shard_size="40KB")


@pytest.fixture
def hub(tmp_path, monkeypatch, checkpoint, sharded):
    shutil.copytree(checkpoint(), tmp_path / "root/org/single")
    shutil.copytree(sharded, tmp_path / "root/org/sharded")
    with serving(tmp_path / "root") as server:
        use_hub(monkeypatch, server.url, tmp_path / "cache")
        yield server


def stored_bytes(folder, *prefixes):
    tensors = load_file(folder / "model.safetensors")
    return sum(tensor.nbytes for name, tensor in tensors.items() if name.startswith(prefixes))


def logits(name):
    return all_logits([load_stage(open_model(str(name), None, DType.FLOAT32))], random_prompt(9))


def test_one_file_or_several_in_a_folder_or_on_the_hub(checkpoint, sharded, hub):
    wanted = logits(checkpoint())
    assert all(torch.equal(logits(name), wanted) for name in (sharded, "org/single", "org/sharded"))


def identity_of(folder, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    save_file(tensors, folder / "model.safetensors")
    return open_checkpoint(str(folder)).identify_weights()


def test_a_change_to_any_one_tensor_makes_other_weights(checkpoint, tmp_path):
    tensors = load_file(checkpoint() / "model.safetensors") | {"mask": torch.zeros(3, dtype=torch.uint8)}
    changed = {identity_of(tmp_path, tensors | {name: tensor + 1}) for name, tensor in tensors.items()}
    assert len(changed | {identity_of(tmp_path, tensors)}) == len(tensors) + 1 > 32


def test_weights_are_the_same_in_any_files_and_the_hub_is_asked_once(checkpoint, sharded, hub):
    names = (str(checkpoint()), str(sharded), "org/single", "org/sharded")
    [digest] = {open_checkpoint(name).identify_weights() for name in names}
    hub.weights_sent.clear()
    assert (open_checkpoint("org/sharded").identify_weights(), hub.weights_sent) == (digest, [])


def test_many_experts_cost_few_requests(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("din.execution.checkpoint.SAMPLED_EXPERT_TENSORS", 8)
    experts = {f"model.layers.0.mlp.experts.{number}.up_proj.weight": torch.ones(2) for number in range(500)}
    digest = identity_of(tmp_path / "root/org/experts", experts | {"head": torch.ones(LEADING_BYTES)})
    assert open_checkpoint("org/experts").identify_weights() == digest
    assert sorted(len(span) for _, span in hub.weights_sent) == [*8 * [8], LEADING_BYTES]


@pytest.mark.parametrize("name", ["org/single", "org/sharded"])
def test_a_stage_fetches_its_own_tensors_and_no_others(checkpoint, hub, name):
    model = open_model(name)
    assert not hub.weights_sent

    reports = []
    stage = Stage(model, load_stage(open_model(str(checkpoint()))).arithmetic)
    stage.hold(LayerRange(1, 2), lambda *report: reports.append(report))
    share = stored_bytes(checkpoint(), "model.layers.1.", "model.layers.2.")
    assert bytes_sent(hub) == share
    assert ("downloading", share, share) in reports
    assert {activity for activity, done, total in reports if 0 < done <= total} == {"downloading", "loading"}

    stage.hold(LayerRange(2, 3), lambda *_: None)
    assert bytes_sent(hub) - share == stored_bytes(checkpoint(), "model.layers.3.", "model.norm", "model.emb")


def test_neighbouring_tensors_come_in_one_request(hub):
    load_stage(open_model("org/single"), (1, 2))
    assert len(hub.weights_sent) == 1


def test_a_rank_fetches_its_rows_and_the_whole_of_what_is_cut_by_columns(checkpoint, hub):
    load_stage(open_model("org/single"), (1, 2), rank=Rank(1, 2), add_up=lambda rows: None)
    assert bytes_sent(hub) == sum(
        tensor.nbytes // (1 if tensor.ndim == 1 or "o_proj" in name or "down_proj" in name else 2)
        for name, tensor in load_file(checkpoint() / "model.safetensors").items()
        if name.startswith(("model.layers.1.", "model.layers.2."))
    )


@pytest.mark.parametrize("kind", ["phi3", "qwen3_moe", "gpt2"])
def test_ranks_with_a_cache_each_have_all_that_they_read(checkpoint, hub, monkeypatch, tmp_path, kind):
    def joint_logits(models):
        def work(rank, add_up):
            return all_logits([load_stage(models[rank.number], rank=rank, add_up=add_up)], random_prompt(9))

        return on_ranks(2, work)[0]

    shutil.copytree(checkpoint(kind), hub.root / "org/other")
    remote = []
    for number in range(2):
        use_hub(monkeypatch, hub.url, tmp_path / f"cache{number}")
        remote.append(open_model("org/other", None, DType.FLOAT32))
    local = open_model(str(checkpoint(kind)), None, DType.FLOAT32)
    assert torch.equal(joint_logits(remote), joint_logits([local, local]))


def test_ranks_that_share_a_cache_fetch_each_byte_once(checkpoint, hub):
    models = [open_model("org/sharded") for _ in range(2)]
    on_ranks(2, lambda rank, add_up: load_stage(models[rank.number], rank=rank, add_up=add_up))
    assert bytes_sent(hub) == stored_bytes(checkpoint(), "")


def test_a_whole_file_in_the_cache_is_used(checkpoint, hub):
    huggingface_hub.snapshot_download("org/single")
    hub.weights_sent.clear()
    assert torch.equal(logits("org/single"), logits(checkpoint()))
    assert not hub.weights_sent


@pytest.mark.parametrize("name", ["org/single", "org/sharded"])
def test_offline_it_loads_what_is_cached_and_nothing_else(hub, monkeypatch, name):
    wanted = all_logits([load_stage(open_model(name), (0, 1))], random_prompt(9))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(all_logits([load_stage(open_model(name), (0, 1))], random_prompt(9)), wanted)
    with pytest.raises(DinError, match=f"cannot fetch {name} .* offline mode is enabled"):
        load_stage(open_model(name), (1, 2))


def test_a_cached_model_opens_when_the_hub_is_gone(hub, monkeypatch, tmp_path):
    wanted = logits("org/single")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_hub(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path / "cache")
        assert torch.equal(logits("org/single"), wanted)
        with pytest.raises(DinError, match=r"cannot fetch org/sharded from the Hub at http://127.*refused"):
            open_model("org/sharded")


def test_what_the_hub_refuses_is_explained(hub):
    with pytest.raises(DinError, match="org/typo was not found"):
        open_model("org/typo")
    with pytest.raises(DinError, match="org/single has no revision 'v9'"):
        open_model("org/single", "v9")
    (hub.root / "org/sharded/.token").write_text("secret")
    with pytest.raises(DinError, match="org/sharded is gated"):
        open_model("org/sharded")
    with pytest.raises(DinError, match="/no/such/folder is neither a folder nor a Hub id"):
        open_model("/no/such/folder")


def test_a_file_or_a_tensor_that_only_the_index_has(hub):
    folder = hub.root / "org/sharded"
    first, second = sorted(folder.glob("*.safetensors"))[:2]
    shutil.copy(first, second)
    with pytest.raises(DinError, match=f"{second.name} of org/sharded lacks model.layers"):
        logits("org/sharded")
    second.unlink()
    with pytest.raises(DinError, match=f"org/sharded lacks a file that its index names: .*{second.name}"):
        logits("org/sharded")


def test_pickled_weights_are_refused(hub):
    folder = hub.root / "org/single"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    for name in ("org/single", str(folder)):
        with pytest.raises(DinError, match="weights in safetensors are needed"):
            open_model(name)


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(path.read_bytes()[:-10]), lambda path: path.unlink()]
)
def test_a_damaged_file_is_named(sharded, tmp_path, damage):
    folder = shutil.copytree(sharded, tmp_path / "copy")
    damage(victim := sorted(folder.glob("*.safetensors"))[2])
    with pytest.raises(DinError, match=f"{victim} is missing, truncated or damaged"):
        open_model(str(folder))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"num_hidden_layers": 4', '"num_hidden_layers": 5', "lacks the tensor model.layers.4"),
        ('"intermediate_size": 80', '"intermediate_size": 64', r"gate_proj.*shape \[80, 48\].*\[64, 48\]"),
    ],
)
def test_a_config_that_does_not_match_the_weights(checkpoint, tmp_path, old, new, message):
    config = shutil.copytree(checkpoint(), tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(DinError, match=message):
        load_stage(open_model(str(config.parent)))


def test_the_fingerprint_follows_the_weights_and_the_dtype_but_not_the_place(checkpoint, tmp_path):
    def fingerprint(folder, dtype=DType.AUTO):
        return open_model(str(folder), None, dtype).profile.fingerprint

    retrained = make_checkpoint(tmp_path / "retrained", "llama", seed=1)
    assert fingerprint(shutil.copytree(checkpoint(), tmp_path / "copy")) == fingerprint(checkpoint())
    assert (
        len({fingerprint(checkpoint()), fingerprint(retrained), fingerprint(checkpoint(), DType.FLOAT32)})
        == 3
    )


def test_loaded_weights_do_not_depend_on_their_file(checkpoint, tmp_path):
    for kind in ("qwen3_moe", "gpt2"):
        folder = shutil.copytree(checkpoint(kind), tmp_path / kind)
        stage = load_stage(open_model(str(folder), None, DType.FLOAT32))
        with (folder / "model.safetensors").open("r+b") as file:
            file.write(bytes((folder / "model.safetensors").stat().st_size))
        assert torch.equal(all_logits([stage], random_prompt(9)), logits(checkpoint(kind)))
