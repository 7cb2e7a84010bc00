import shutil
import socket
import threading

import huggingface_hub
import pytest
import torch

from din.errors import DinError
from din.execution.model import open_model
from din.execution.stage import Stage
from din.spec.choices import DType
from din.spec.layers import LayerRange
from tests.hub import Hub
from tests.support.models import make_checkpoint, random_prompt
from tests.support.stages import all_logits, load_stage


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("sharded"), "llama", shard_size="40KB")


def use_hub(monkeypatch, url, cache):
    constants = huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)


@pytest.fixture
def hub(tmp_path, monkeypatch, checkpoint, sharded):
    shutil.copytree(checkpoint(), tmp_path / "root/org/single")
    shutil.copytree(sharded, tmp_path / "root/org/sharded")
    with Hub(tmp_path / "root") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_hub(monkeypatch, server.url, tmp_path / "cache")
        yield server
        server.shutdown()


def weight_files(hub):
    return {file for _, file in hub.downloads if file.endswith(".safetensors")}


def logits(name):
    return all_logits([load_stage(open_model(str(name), None, DType.FLOAT32))], random_prompt(9))


def test_one_file_or_several_in_a_folder_or_on_the_hub(checkpoint, sharded, hub):
    wanted = logits(checkpoint())
    assert all(torch.equal(logits(name), wanted) for name in (sharded, "org/single", "org/sharded"))


def test_a_stage_downloads_only_the_files_with_its_layers(hub):
    open_model("org/single")
    model = open_model("org/sharded")
    assert not weight_files(hub)

    reports = []
    stage = Stage(model, load_stage(open_model(str(hub.root / "org/single"))).arithmetic)
    stage.hold(LayerRange(1, 2), lambda *report: reports.append(report))
    needed = {file for name, file in model.checkpoint.files.items() if name.split(".")[2] in ("1", "2")}
    assert weight_files(hub) == needed < set(model.checkpoint.files.values())
    assert {activity for activity, done, total in reports if 0 < done <= total} == {"downloading", "loading"}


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
