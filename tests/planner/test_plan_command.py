"""`din plan` and the lists of machines that it reads."""

import json
import re

import pytest

from din.cli.plan import show_plan
from din.errors import DinError
from din.spec.manifest import load_machines, parse_spec

MACHINES = """\
- name: big
  memory: 12Gi
  speed: {gigabytesPerSecond: 50, teraflops: 1}
- {name: "[small]", memory: 9Gi}
"""
LLAMA_8B = {"model_type": "llama", "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256}


@pytest.fixture
def plan(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))  # and no weights

    def plan(machines, **fields):
        (tmp_path / "machines.yaml").write_bytes(machines)
        show_plan(parse_spec({"model": {"path": str(tmp_path)}, **fields}), tmp_path / "machines.yaml")
        return capsys.readouterr().out

    return plan


def test_the_split_the_memory_and_the_speed_come_from_the_config_alone(plan):
    output = plan(MACHINES.encode())
    stages = re.findall(
        r"^ +\d +(\d+)-(\d+) +cpu +1 +([\d.]+) GiB +([\d.]+) GiB .* (\S+) *$", output, re.MULTILINE
    )
    assert sum(float(weights) for _, _, weights, _, _ in stages) == pytest.approx(14.96, abs=0.02)
    assert {name: float(memory) <= {"big": 12, "[small]": 9}[name] for *_, memory, name in stages} == {
        "big": True,
        "[small]": True,
    }
    assert re.search(r"about 2\.\d tokens a second", output)
    assert "assumes a speed for [small];" in output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_as_windows_saves_it(plan, encoding):
    assert plan(MACHINES.replace("\n", "\r\n").encode(encoding)) == plan(MACHINES.encode())


def test_a_model_that_cannot_fit_gets_the_numbers(plan):
    with pytest.raises(DinError, match=r"14\.96 GiB of float16 weights.*big has 12\.00 GiB"):
        plan(MACHINES.encode(), replicas=2)
    with pytest.raises(DinError, match="no machine has a GPU"):
        plan(MACHINES.encode(), device="cuda")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a", "must be a list of machines"),
        ("- {name: a, memry: 4Gi}", "0.memry: unknown field"),
        ("- {name: a, memory: 4Gi}\n---\n- {name: a, memory: 8Gi}", "2 machines named a"),
    ],
)
def test_a_bad_list(tmp_path, text, message):
    (path := tmp_path / "machines.yaml").write_text(text)
    with pytest.raises(DinError, match=message):
        load_machines(path)


def test_prefill_gets_machines_of_its_own_and_each_role_has_its_range(plan):
    machines = "".join(f"- {{name: m{number}, memory: {30 - number}Gi}}\n" for number in range(4)).encode()
    scaling = {"minReplicas": 0, "maxReplicas": 2, "prefill": {"maxReplicas": 1}}
    decode, prefill = plan(machines, prefill={"stages": 2}, autoscaling=scaling).split("Prefill, for")
    assert [sorted(re.findall(r"\bm\d", part)) for part in (decode, prefill.split("That")[0])] == [
        ["m0", "m1"],
        ["m2", "m3"],
    ]
    assert ("keeps 0 to 2 copies" in decode, "keeps 1 to 1 copies" in prefill) == (True, True)
    with pytest.raises(DinError, match="prefill needs machines of its own"):
        plan(MACHINES.encode(), prefill={})


def test_sites_and_crossings_are_shown(plan):
    machines = b"[{name: office, memory: 10Gi, site: edge}, {name: rack, memory: 60Gi, site: cloud}]"
    output = plan(machines, sites=[{"name": "edge", "trusted": True}])
    assert re.findall(r"\((\w+)\)", output) == ["edge", "cloud", "edge"]
    assert "From the scheduler at edge and back, a token crosses between sites 2 times" in output
