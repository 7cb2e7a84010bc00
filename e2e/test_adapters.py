"""A user serves adapters from a volume and the Hub, and tunes one while pods are lost."""

import json

import pytest
import yaml
from openai import APIError

from e2e.kube import ROOT, eventually, name_of
from e2e.model import TINY
from e2e.network import QUESTION

pytestmark = pytest.mark.long

STEPS = 400


def answer(network, model):
    with network.client() as client:
        reply = client.chat.completions.create(model=model, messages=QUESTION, temperature=0, max_tokens=16)
    assert reply.model == model
    return reply.choices[0].message.content


def follow_spec(network, hub, base, folder, tmp_path):
    from tests.support.adapters import make_adapter  # imports torch

    for seed, place in enumerate((f"{folder}/{network.name}/mine", "e2e/adapter")):
        make_adapter(base, tmp_path / str(seed), seed)
        hub.publish(place, tmp_path / str(seed))
    processes, answers = network.processes(), [answer(network, network.name)]
    for source in ({"path": "/storage/mine"}, {"id": "e2e/adapter"}):
        network.edit(adapters=[{"name": "own", **source}])
        network.wait_until_ready()
        answers.append(answer(network, "own"))
    assert len(set(answers)) == 3

    network.edit(adapters=[{"name": "own", "path": "/etc/din/keys"}])
    assert "must lead into /storage" in network.condition("AdapterUnavailable")
    assert answer(network, "own") == answers[-1]
    network.edit(adapters=[])
    network.wait_until_ready()
    assert network.processes() == processes


def tune_through_the_loss_of(network, victim):
    def progress():
        """The job, and its latest step."""
        try:
            events = client.fine_tuning.jobs.list_events(job.id).data
            now = client.fine_tuning.jobs.retrieve(job.id)
        except APIError as error:  # between two schedulers
            raise AssertionError(error) from None
        if now.status == "failed":
            pytest.fail(now.error.message)
        return now.status, next((each.data["step"] for each in events if each.type == "metrics"), 0)

    line = json.dumps({"messages": [*QUESTION, {"role": "assistant", "content": "t20 t21"}]})
    with network.client() as client:
        file = client.files.create(file=("data.jsonl", f"{line}\n".encode() * 20), purpose="fine-tune")
        recipe = {"batch_size": 1, "n_epochs": STEPS // 20}
        job = client.fine_tuning.jobs.create(
            model=network.name, training_file=file.id, suffix="taught", hyperparameters=recipe
        )
        eventually(lambda: progress()[1])
        assert progress()[0] == "running"
        network.kubectl("delete", "pod", name_of(victim), "--now")
        network.wait_until_replaced(victim)
        eventually(lambda: progress() == ("succeeded", STEPS), timeout=300)


@pytest.mark.timeout(1200)
def test_adapters_change_with_no_restart_and_outlast_every_pod(network_named, hub, checkpoints, tmp_path):
    _, example = yaml.safe_load_all((ROOT / "examples/adapters.yaml").read_bytes())
    network = network_named(example["metadata"]["name"])
    folder = f"storage/{network.kubectl.namespace}"
    with hub.claim(network.kubectl, folder, "din-storage", "ReadWriteOnce") as claim:
        example["spec"]["storage"]["persistentVolumeClaim"]["claimName"] = claim
        network.apply(**example["spec"] | {"model": {"id": TINY}, "stages": 2})
        network.wait_until_ready()
        follow_spec(network, hub, checkpoints[TINY], folder, tmp_path)
        tune_through_the_loss_of(network, network.leader())
        tune_through_the_loss_of(network, network.stage(1))

        taught, pods = answer(network, "taught"), network.pods("scheduler") + network.pods("executor")
        assert taught != answer(network, network.name)
        network.kubectl("delete", "pod", *map(name_of, pods), "--now")
        network.wait_until_replaced(*pods)
        assert answer(network, "taught") == taught
