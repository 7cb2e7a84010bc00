"""Adapters by name: published by admin calls, declared in a spec, and kept through restarts."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import Mock

import httpx2
import openai
import pytest

from din.access import rereading
from din.access.adapters import declared, shelf
from din.access.server import HttpOptions
from din.cli import adapters as keeper
from din.cli.adapters import AdapterOptions
from din.execution.checkpoint import Checkpoint, open_checkpoint
from din.scheduling.service import SchedulerService
from din.spec.adapters import AdapterOrders
from din.spec.choices import DType
from din.spec.scheduling import SchedulerSettings
from din.spec.schema import API_VERSION
from din.state.durable import write_file
from din.state.storage import Storage
from din.transport.description import Description
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE
from tests.support.adapters import make_adapter
from tests.support.cloud import Cloud
from tests.support.hubs import serving, use_hub
from tests.support.models import greedy, tokens_of
from tests.support.network import Network, eventually

KEY, PROMPT, COUNT = "the-admins-key", [1, 10, 11, 12], 5


@pytest.fixture(scope="module")
def hub_root(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def sample(checkpoint, hub_root):
    """An adapter's folder, and the tokens that PEFT generates with it."""

    @cache
    def make(number):
        folder = hub_root / f"org/adapter{number}"
        return folder, greedy(make_adapter(checkpoint(), folder, seed=number), PROMPT, COUNT)

    return make


@pytest.fixture(scope="module")
def network(checkpoint, tmp_path_factory):
    root = tmp_path_factory.mktemp("network")
    (keys := root / "keys.yaml").write_text("- {name: plain, key: the-plain-key}")
    (orders := root / "orders.json").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        for module in (rereading, declared, keeper):
            patch.setattr(module, "LOOK_SECONDS", 0.1)
        http, told = HttpOptions(key=KEY, keys=keys), AdapterOptions(file=orders)
        with Network(checkpoint(), 2, key=KEY, http=http, storage=root / "storage", adapters=told) as network:
            yield network


@pytest.fixture
def hub(hub_root, tmp_path, monkeypatch):
    with serving(hub_root) as server:
        use_hub(monkeypatch, server.url, tmp_path / "cache")
        yield server


@cache
def _client():
    return httpx2.Client(trust_env=False, timeout=120, limits=httpx2.Limits(max_keepalive_connections=0))


def admin(network, method, path="", key=KEY, **options):
    headers = {"authorization": f"Bearer {key}"}
    return _client().request(method, f"{network.url}/admin/adapters{path}", headers=headers, **options)


def files_of(folder):
    return {
        "config": (CONFIG_FILE, (folder / CONFIG_FILE).read_bytes()),
        "weights": (WEIGHTS_FILE, (folder / WEIGHTS_FILE).read_bytes()),
    }


def upload(network, name, folder):
    return admin(network, "PUT", f"/{name}", files=files_of(folder))


def refusal(reply, status=400):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def answer(network, name):
    reply = network.client.completions.create(
        model=name, prompt=PROMPT, max_tokens=COUNT, temperature=0, extra_body={"ignore_eos": True}
    )
    assert reply.model == name
    return tokens_of(reply.choices[0].text)


def declare(network, *adapters, **orders):
    """Returns their statuses by name, once none is loading."""
    write_file(network.adapter_options.file, json.dumps({"adapters": adapters, **orders}).encode())
    wanted = {each["name"]: each.get("path") or each["id"] for each in adapters}

    def statuses():
        return {each.name: each for each in network.describe().adapters if each.origin == "spec"}

    eventually(
        lambda: (
            wanted == {name: each.source for name, each in statuses().items()}
            and all(each.state != "loading" for each in statuses().values())
        )
    )
    return statuses()


def test_upload_replace_download_and_remove(network, sample, expected):
    (first, its_tokens), (second, other_tokens) = sample(1), sample(2)
    assert its_tokens != other_tokens != expected(PROMPT, COUNT)
    assert upload(network, "ft:sql", first).json()["state"] == "ready"
    assert answer(network, "ft:sql") == its_tokens
    assert answer(network, "alias") == expected(PROMPT, COUNT)
    assert network.client.models.retrieve("ft:sql").parent == network.name
    assert "ft:sql" in [each.id for each in network.client.models.list()]

    upload(network, "ft:sql", second)
    assert answer(network, "ft:sql") == other_tokens
    assert len(list(network.storage.glob("*/adapters/*"))) == 1
    for file in shelf.FILES:
        assert admin(network, "GET", f"/ft:sql/{file}").content == (second / file).read_bytes()
    refusal(admin(network, "GET", f"/ft:sql/{shelf.RECORD_FILE}"), 404)

    assert admin(network, "DELETE", "/ft:sql").json()["deleted"]
    refusal(admin(network, "DELETE", "/ft:sql"), 404)
    with pytest.raises(openai.NotFoundError):
        answer(network, "ft:sql")
    assert not list(network.storage.glob("*/adapters/*"))


def test_a_refused_call_leaves_the_former_version_and_no_litter(network, sample):
    folder, tokens = sample(1)
    upload(network, "kept", folder)
    good = files_of(folder)
    for reason, options in [
        ("truncated", {"files": good | {"weights": (WEIGHTS_FILE, good["weights"][1][:-8])}}),
        ("weights: the form has none", {"files": {"config": good["config"]}}),
        ("other: this parameter is not", {"files": good | {"../other": good["config"]}}),
        ("name: this parameter is not", {"files": good, "data": {"name": "x"}}),
        ("revision: String should match", {"json": {"id": "org/a", "revision": str(folder)}}),
        ("revision: String should match", {"json": {"id": "org/a", "revision": "refs/../../v1"}}),
        ("id: Field required", {"json": {"path": str(folder)}}),
        ("id: String should match", {"json": {"id": str(folder)}}),
    ]:
        assert reason in refusal(admin(network, "PUT", "/kept", **options))
    assert "model itself" in refusal(upload(network, "alias", folder))
    for name in ("%2e%2e", ".hidden", "a%0A", "a+b", "x" * 129):
        assert "cannot name an adapter" in refusal(upload(network, name, folder))
    refusal(admin(network, "DELETE", "/kept", key="the-plain-key"), 403)
    assert answer(network, "kept") == tokens
    admin(network, "DELETE", "/kept")
    assert not list(network.storage.glob("*/adapters/*"))


def test_from_the_hub(network, sample, hub, monkeypatch, tmp_path):
    tokens, calls = sample(1)[1], network.scheduler.adapters.calls
    with monkeypatch.context() as patch:
        patch.setattr(calls, "largest", 1000)
        assert "the limit is" in refusal(admin(network, "PUT", "/hub", json={"id": "org/adapter1"}))
        refusal(upload(network, "hub", sample(1)[0]), 413)
    assert "no revision" in refusal(
        admin(network, "PUT", "/hub", json={"id": "org/adapter1", "revision": "v9"})
    )
    assert (
        admin(network, "PUT", "/hub", json={"id": "org/adapter1"})
        .json()["source"]
        .startswith("org/adapter1@")
    )
    assert not list((tmp_path / "cache").rglob(WEIGHTS_FILE))
    assert len(list(network.storage.rglob(WEIGHTS_FILE))) == 1
    declare(network, {"name": "declared", "id": "org/adapter1"})
    assert answer(network, "hub") == answer(network, "declared") == tokens

    status = declare(network, {"name": "declared", "id": "org/typo"})["declared"]
    assert (status.state, "was not found" in status.error) == ("failed", True)
    assert answer(network, "declared") == tokens
    declare(network)
    admin(network, "DELETE", "/hub")


def test_the_spec_hides_a_published_adapter_and_follows_its_files(network, sample, tmp_path):
    (first, its_tokens), (second, other_tokens) = sample(1), sample(2)
    upload(network, "both", first)
    shutil.copytree(second, tmp_path / "own")
    declare(network, {"name": "both", "path": str(tmp_path / "own")})
    assert answer(network, "both") == other_tokens
    listed = admin(network, "GET").json()["data"]
    assert [(each["origin"], each["served"]) for each in listed] == [("spec", True), ("storage", False)]
    assert "spec.adapters" in refusal(upload(network, "both", first))

    write_file(tmp_path / "own" / WEIGHTS_FILE, b"spoiled")
    eventually(lambda: admin(network, "GET", "/both").json()["state"] == "failed")
    assert answer(network, "both") == other_tokens
    write_file(tmp_path / "own" / WEIGHTS_FILE, (first / WEIGHTS_FILE).read_bytes())
    eventually(lambda: admin(network, "GET", "/both").json()["state"] == "ready")
    assert answer(network, "both") == its_tokens

    assert admin(network, "DELETE", "/both").json()["deleted"]
    assert "spec.adapters" in refusal(admin(network, "DELETE", "/both"))
    declare(network)
    refusal(admin(network, "GET", "/both"), 404)


def test_a_deleted_adapter_is_not_served_in_place_of_a_failed_one(network, sample, tmp_path):
    upload(network, "gone", sample(1)[0])
    declare(network, {"name": "gone", "path": str(tmp_path / "absent")})
    assert answer(network, "gone") == sample(1)[1]
    admin(network, "DELETE", "/gone")
    with pytest.raises(openai.InternalServerError, match="failed to load"):
        answer(network, "gone")
    declare(network)


def test_a_declared_path_cannot_lead_out_of_its_volumes(network, sample, tmp_path):
    folder = sample(1)[0]
    shutil.copytree(folder, tmp_path / "inside")
    (tmp_path / "link").symlink_to(folder)
    paths = {"inside": tmp_path / "inside", "outside": folder, "link": tmp_path / "link", "alias": folder}
    asked = [{"name": name, "path": str(path)} for name, path in paths.items()]
    statuses = declare(network, *asked, within=[str(tmp_path)])
    assert statuses["inside"].state == "ready"
    assert all("must lead into" in statuses[name].error for name in ("outside", "link"))
    assert "model itself" in statuses["alias"].error
    refusal(admin(network, "GET", f"/link/{CONFIG_FILE}"), 409)
    with pytest.raises(openai.InternalServerError, match="failed to load"):
        answer(network, "link")
    declare(network)


def test_after_a_restart_a_request_waits_for_its_adapter(network, sample, monkeypatch):
    folder, tokens = sample(2)
    for name in ("lasting", "newer"):
        upload(network, name, folder)
    network.stop_scheduler()
    [record] = network.storage.glob(f"*/adapters/*-newer/{shelf.RECORD_FILE}")
    record.write_text('{"format": 99}')
    may_load, identify = threading.Event(), Checkpoint.identify_weights
    monkeypatch.setattr(Checkpoint, "identify_weights", lambda self: may_load.wait(120) and identify(self))
    network.start_scheduler()
    eventually(lambda: len(network.ready()) == 2)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(answer, network, "lasting")
        eventually(lambda: network.scheduler._api._queue.open.total() or early.done())
        may_load.set()
        assert early.result() == tokens
    assert "a newer DIN" in eventually(lambda: admin(network, "GET", "/newer").json()["error"])
    assert record.exists()
    for name in ("lasting", "newer"):
        assert admin(network, "DELETE", f"/{name}").json()["deleted"]


def test_another_dtype_keeps_them_and_another_model_leaves_them_alone(checkpoint, sample, tmp_path):
    def names(network):
        return [each["name"] for each in admin(network, "GET").json()["data"]]

    storage = tmp_path / "storage"
    with Network(checkpoint(), storage=storage) as first:
        assert names(first) == [] and not storage.exists()
        upload(first, "kept", sample(1)[0])
        with Network(checkpoint(), storage=storage) as second:
            assert names(second) == ["kept"]
            assert "--storage" in refusal(admin(second, "DELETE", "/kept"))
    with Network(checkpoint("qwen2"), storage=storage) as other:
        assert names(other) == []
    with Network(checkpoint(), dtype=DType.BFLOAT16, storage=storage) as again:
        assert names(again) == ["kept"]


def test_the_storage_is_read_before_the_turn_and_its_faults_are_told(
    checkpoint, sample, tmp_path, monkeypatch
):
    def versions(network):
        return {each.name: each.version for each in network.describe().adapters}

    monkeypatch.setattr(keeper, "LOOK_SECONDS", 0.05)
    storage, waiting = tmp_path / "storage", AdapterOptions(AdapterOrders(has_storage=False))
    with Network(checkpoint(), storage=storage) as old:
        first = upload(old, "sql", sample(1)[0]).json()["version"]
        [folder] = storage.glob("*/adapters")
        aside = folder.rename(tmp_path / "aside")
        folder.symlink_to(folder)  # which not even root can list
        with Network(checkpoint(), storage=storage, adapters=waiting) as new:
            assert "cannot read the storage" in eventually(lambda: new.describe().storage_error)
            assert "cannot read the storage" in refusal(admin(new, "GET"), 503)
            assert new.name in [each.id for each in new.client.models.list()]
            folder.unlink()
            aside.rename(folder)
            eventually(lambda: versions(new) == {"sql": first} and not new.describe().storage_error)
            second = upload(old, "sql", sample(2)[0]).json()["version"]
            eventually(lambda: versions(new) == {"sql": second})


def test_a_leader_resigns_if_another_takes_the_storage_out_of_turn(tmp_path, monkeypatch):
    async def lead():
        own, late, resigned = Storage(tmp_path, True), Storage(tmp_path, True), asyncio.Event()
        service = SchedulerService("model", SchedulerSettings())
        leader = keeper.AdapterKeeper(AdapterOptions(), ["model"], own, service, 60)
        leader.start(lambda: "0", resigned.set)
        leader.lead(Mock(network=Mock(profile=Mock(adapter_room=0))))
        await own.opened()
        assert not own.is_taken_over()
        late.choose("model-0")
        late.open()
        await asyncio.wait_for(resigned.wait(), 120)
        said = await service.Describe(None, None)
        assert Description.model_validate_json(said.json).storage_error == keeper.LOCKED_OUT
        leader.stop()

    monkeypatch.setattr(keeper, "WATCH_SECONDS", 0.01)
    asyncio.run(lead())


def test_weights_are_known_by_their_values(checkpoint, hub_root, hub):
    folder = hub_root / "org/base"
    shutil.copytree(checkpoint(), folder)
    own = open_checkpoint(str(checkpoint())).identify_weights()
    assert open_checkpoint("org/base").identify_weights() == own
    (folder / "README.md").write_text("a later commit")
    assert open_checkpoint("org/base").identify_weights() == own
    merged = make_adapter(checkpoint(), folder / "unused", target_modules=["v_proj"]).merge_and_unload()
    merged.save_pretrained(folder)
    assert open_checkpoint(str(folder)).identify_weights() != own


def test_without_storage_nothing_is_published_and_a_cascade_keeps_a_declared_one(checkpoint, sample):
    folder, tokens = sample(1)
    told = AdapterOptions(AdapterOrders(adapters=[{"name": "own", "path": str(folder)}]))
    with Cloud() as cloud:
        cascade = {"url": cloud.url, "threshold": 1}
        with Network(checkpoint(), stages=1, adapters=told, cascade=cascade) as network:
            assert "spec.storage" in refusal(upload(network, "other", folder))
            reply = network.client.completions.create(model="own", prompt="t10 t11", max_tokens=2)
            assert (reply.model, cloud.calls) == ("own", [])
            assert answer(network, "own") == tokens


def test_a_manifest_is_followed_unless_it_is_broken_or_for_another_model(
    checkpoint, sample, tmp_path, caplog
):
    def write(name, model):
        spec = {"model": {"path": str(model)}, "adapters": [{"name": name, "path": str(sample(1)[0])}]}
        header = {"apiVersion": API_VERSION, "kind": "InferenceNetwork", "metadata": {"name": "chat"}}
        write_file(manifest, json.dumps(header | {"spec": spec}).encode())

    def names():
        return [each["name"] for each in admin(network, "GET").json()["data"]]

    (manifest := tmp_path / "network.yaml").write_text("half: [written")
    orders = AdapterOrders(adapters=[{"name": "first", "path": str(sample(1)[0])}])
    with Network(checkpoint(), adapters=AdapterOptions(orders, manifest=manifest)) as network:
        assert names() == ["first"]
        write("other", tmp_path)
        eventually(lambda: "another model" in caplog.text)
        assert names() == ["first"]
        write("second", checkpoint())
        eventually(lambda: names() == ["second"])
