"""`din doctor` on a machine, a running network and one that is to be joined."""

import json
import shutil
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from din.access.server import HttpOptions
from din.cli.commands import doctor as command
from din.cli.doctor.report import report
from din.cli.main import app
from din.cli.scheduler import Scheduler, SchedulerOptions
from din.doctor import machine
from din.doctor.findings import Finding, Outcome, examine
from din.doctor.models import Hub, Unusable
from din.doctor.opening import download_bytes, open_for_check
from din.doctor.patience import within
from din.spec.machines import MachineSpec
from din.spec.manifest import parse_spec
from din.transport.certificates import new_authority
from din.transport.channels import LOOPBACK, bind, reserve_port
from din.transport.enrolment import Registrar
from din.transport.identity import LIFETIME
from din.transport.tokens import seed_of_token
from tests.support.hubs import bytes_sent, serving, use_hub
from tests.support.network import Network, eventually, on_loop
from tests.support.profiles import profile


def leave(status):
    raise SystemExit(status)


@pytest.fixture
def doctor(monkeypatch):
    """By check, each outcome with its message."""
    monkeypatch.setattr(command, "exit_now", leave)
    monkeypatch.setattr(command, "prepare_imports", lambda: None)

    def run(*arguments, port=0):
        options = ["--json", "--timeout=600", f"--port={port}"]
        result = CliRunner().invoke(app, ["doctor", *map(str, arguments), *options], catch_exceptions=False)
        findings = json.loads(result.stdout)["findings"]
        assert result.exit_code == any(each["outcome"] == "problem" for each in findings)
        assert all(each["advice"] for each in findings if each["outcome"] != "ok")
        return {each["check"]: "{outcome}: {message}".format(**each) for each in findings}

    return run


def test_a_folder_that_is_whole_or_damaged_and_a_port_in_use(doctor, checkpoint, tmp_path):
    with bind(LOOPBACK, 0) as taken:
        found = doctor("--model", checkpoint(), port=taken.getsockname()[1])
    assert found["model"].startswith("ok") and found["memory"].startswith("ok: the model fits")
    assert "the port is in use" in found["port"]
    shutil.copy(checkpoint() / "config.json", tmp_path)
    found = doctor("--model", tmp_path)
    assert "safetensors" in found["model"] and found["memory"].startswith("unchecked")


def test_a_gated_model_and_nothing_is_left_in_the_cache(doctor, checkpoint, tmp_path, monkeypatch):
    shutil.copytree(checkpoint(), tmp_path / "hub/org/gated")
    (tmp_path / "hub/org/gated/.token").write_text("hf_right")
    with serving(tmp_path / "hub") as hub:
        use_hub(monkeypatch, hub.url, tmp_path / "cache")
        monkeypatch.setenv("HF_TOKEN", "hf_wrong")
        assert "gated, and the token's account has not" in doctor("--model=org/gated")["model"]
        assert "was not found" in doctor("--model=org/typo")["model"]
        monkeypatch.setenv("HF_TOKEN", "hf_right")
        assert doctor("--model=org/gated")["model"].startswith("ok: org/gated has 4 layers")

        spec = parse_spec({"model": {"id": "org/gated"}})
        stored = sum(file.stat().st_size for file in checkpoint().glob("*.safetensors"))
        assert download_bytes(spec.model, 600) == stored
        as_a_pod = open_for_check(spec.model, spec, Hub(hub.url, None))  # which has not the user's token
        assert isinstance(as_a_pod, Unusable) and "tokenSecret" in as_a_pod.advice
    assert not (tmp_path / "cache").exists() and bytes_sent(hub) == 0


@pytest.mark.parametrize(
    ("changes", "fields", "check", "outcome", "words"),
    [
        ({"here": MachineSpec(name="m", memory="3Gi")}, {}, "memory", "problem", "too little memory"),
        ({}, {"device": "cuda"}, "gpu", "problem", "no GPU"),
        ({"has_nvidia_device": True}, {}, "gpu", "warning", "torch has no CUDA"),
        ({"has_nvidia_device": True, "torch_has_cuda": True}, {}, "gpu", "warning", "cannot use it"),
        ({"kernel_cache": None}, {}, "kernels", "warning", "nowhere to keep"),
        ({"hub_cache": machine.Folder("cache", 2**30, 2**31)}, {}, "disk", "problem", "yet to be downloaded"),
        ({"hub_cache": machine.Folder("cache", None)}, {}, "disk", "warning", "cannot be written"),
    ],
)
def test_what_a_machine_lacks(changes, fields, check, outcome, words):
    well = machine.Machine(
        MachineSpec(name="m", memory="16Gi"), 4, False, False, "kernels", machine.Folder("cache", 2**40),
        spec=parse_spec({"model": {"id": "org/m"}} | fields), models={"org/m": profile()},
    )  # fmt: skip
    found = next(
        each for each in examine("m", replace(well, **changes), machine.CHECKS) if each.outcome != "ok"
    )
    assert (found.check, found.outcome) == (check, outcome) and words in found.message


def test_a_running_network_that_loses_a_stage(doctor, checkpoint, monkeypatch):
    with Network(checkpoint(), stages=2, key="secret") as network:
        assert "needs a key" in doctor("--url", network.url)["scheduler"]
        monkeypatch.setenv("DIN_API_KEY", "secret")
        found = doctor("--url", network.url)
        assert found["layers"] == "ok: all 4 are served", found
        network.remove("stage1")
        eventually(lambda: doctor("--url", network.url)["layers"].startswith("problem"))
        assert "layers 2-3" in doctor("--url", network.url)["layers"]
    with reserve_port(LOOPBACK) as closed:
        found = doctor("--url", f"{LOOPBACK}:{closed.getsockname()[1]}")
    assert found["scheduler"].startswith("problem: no answer")


def test_a_peer_that_is_away_has_another_token_or_hides_its_scheduler(doctor, monkeypatch):
    async def register(scheduler):
        authority = new_authority("din", datetime.now(UTC), timedelta(days=30))
        return Registrar(authority, "right", LOOPBACK, 0, scheduler)

    with reserve_port(LOOPBACK) as closed:
        nowhere = f"{LOOPBACK}:{closed.getsockname()[1]}"
        monkeypatch.setenv("DIN_TOKEN", "wrong")
        found = doctor("--join", nowhere)
        assert found["peer"].startswith("problem: no network answers") and found["links"].startswith(
            "unchecked"
        )
        registrar = on_loop(register(nowhere)).result()
        running = on_loop(registrar.run())
        try:
            eventually(
                lambda: (
                    "the token and the address" in doctor("--join", f"{LOOPBACK}:{registrar.port}")["peer"]
                )
            )
            monkeypatch.setenv("DIN_TOKEN", "right")
            eventually(
                lambda: f"answers at {nowhere}" in doctor("--join", f"{LOOPBACK}:{registrar.port}")["peer"]
            )
        finally:
            running.cancel()


def test_a_network_that_can_be_joined(doctor, checkpoint, monkeypatch):
    monkeypatch.setenv("DIN_TOKEN", "right")  # the scheduler's authority is made from it too
    spec = parse_spec({"model": {"path": str(checkpoint())}})

    async def start():
        options = SchedulerOptions(
            spec.model.source,
            None,
            spec.dtype,
            spec.quantization,
            None,
            HttpOptions(port=0),
            grpc_port=0,
            network=spec,
        )
        scheduler = Scheduler(options)
        authority = new_authority("din", datetime.now(UTC), LIFETIME, seed_of_token("right"))
        return scheduler, Registrar(authority, "right", LOOPBACK, 0, scheduler.address)

    scheduler, registrar = on_loop(start()).result()
    leading, enrolling = on_loop(scheduler.run()), on_loop(registrar.run())
    try:
        eventually(lambda: scheduler.service.leading)
        found = doctor("--join", f"{LOOPBACK}:{registrar.port}")
    finally:
        enrolling.cancel()
        scheduler.stop()
        leading.result()
    assert found["peer"].startswith("ok") and found["memory"].startswith("ok: one layer needs")
    assert "links" in found  # how slow it is depends on the load


def test_a_call_that_never_returns_is_given_up():
    released = threading.Event()
    assert "no answer in 0.01 s" in str(within(0.01, "it", released.wait))
    released.set()


def test_a_name_cannot_steer_the_terminal(capsys):
    assert report([Finding("a\x1b[2J", "pods", Outcome.PROBLEM, "b\x1b]0;\nc", "Mend\r it.")], False) == 1
    lines = capsys.readouterr().out.splitlines()
    assert all(map(str.isprintable, lines)) and lines[-1].startswith("1 problem(s), 0 warning(s)")
